"""The data of "Progressive Growing of GANs" (Karras et al., 2018)."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pixfeed._catalog.columns import ChannelsColumn, PaddedColumn
from pixfeed._catalog.known import celeba
from pixfeed._catalog.known.card import checked_length, checked_size
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._formats.open import Source
from pixfeed._formats.open import open as open_source
from pixfeed._image.decoding import CHANNELS
from pixfeed._io.chunks import open_hdf5
from pixfeed._io.files import File
from pixfeed._io.listing import natural_key
from pixfeed._loader.plans.progressive import Progressive
from pixfeed._transforms.base import Transform
from pixfeed._transforms.flip import Flip
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.errors import DataError, Message

_MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist"
_CELEBA_HQ_ROWS = 30_000
_CELEBA_HQ_FOLDERS = "data1024x1024", "CelebA-HQ-img", "celeba-hq", "celebahq", "celeba_hq"


def _recipe(
    read: Callable[..., Dataset],
    root: Path | None,
    split: str,
    *,
    mirror: bool = False,
    max_labels: int | Literal["all", "full"] | None = None,
    labels: Source | None = None,
    mode: Literal["RGB", "L"] | None = None,
    size: int | None = None,
    lod: float | Callable[[int], float] | None = None,
    start: int | None = None,
    hold: int | None = None,
    fade: int | None = None,
    batch_sizes: Mapping[int, int] | None = None,
    resolution: int | None = None,
    full_size: bool = True,
    # These two are the Loader's. They are taken here so that they cannot override the above.
    plan: Progressive | None = None,
    transforms: Iterable[Transform] = (),
) -> tuple[Dataset, dict[str, Any]]:
    own_plan = Progressive(
        lod,
        start=start,
        hold=hold,
        fade=fade,
        batch_sizes=batch_sizes,
        resolution=resolution,
        full_size=full_size,
    )
    if plan is not None and own_plan != Progressive(full_size=True):
        raise ValueError(
            Message(
                "",
                "{plan} replaces {lod}, {start}, {hold}, {fade}, {batch_sizes}, {resolution} and "
                "{full_size}. Give those to pf.Progressive instead.",
            )
        )
    if flag("mirror", mirror) and isinstance(transforms, Iterable):  # the Loader refuses others
        transforms = [Flip(), *transforms]
    if isinstance(max_labels, str):  # as the Theano and the TensorFlow branch spell it
        one_of("max_labels", max_labels, ("all", "full"))
        max_labels = None
    elif max_labels is not None:
        max_labels = whole_number("max_labels", max_labels)

    root = originals.required_root(root, "a pyramid, or of the images to make one from")
    own_labels = labels is None and max_labels != 0
    decoded = one_of("mode", "RGB" if mode is None else mode, CHANNELS)
    data = read(root, split, fields=None if own_labels else ["image"], mode=decoded)
    if mode is not None and (channels := data.fields["image"].shape[-1]) != CHANNELS[mode]:
        template = (
            "{mode} converts only encoded images, but {} holds arrays of {} channel(s). Leave it "
            "out."
        )
        raise ValueError(Message("", template, table_of(data).origin.source, channels))
    if size is not None and data.fields["image"].shape[:2] != (whole_number("size", size, 1),) * 2:
        data = data.resize(size)
    if labels is not None:
        data = open_source({"image": data, "label": labels})
    remedy = Message("", "Give others with {labels}, or none with {max_labels}.", max_labels=0)
    vectors = originals.label_vectors(data, remedy, max_labels)
    return originals.with_labels(data, vectors, (data.classes or [])[:max_labels] or None), {
        "batch_size": 16,
        "endless": split == "train",
        "channels_first": True,
        "plan": own_plan if plan is None else plan,
        "transforms": transforms,
    }


def _mnist(root: Path, **options: Any) -> Dataset:
    remedy = f"Download it from {_MNIST_URL}/."
    digits = table_of(originals.mnist(root, "train", remedy, fields=options["fields"]))
    columns = digits.columns | {"image": PaddedColumn(digits.columns["image"], 2)}
    classes = (digits.classes or list("0123456789")) if "label" in columns else None
    return Dataset(digits.replace(columns=columns, classes=classes))


def _mnist_rgb(root: Path, **options: Any) -> Dataset:
    digits = table_of(_mnist(root, fields=["image"]))
    triples = np.random.RandomState(123).randint(len(digits), size=(1_000_000, 3), dtype=np.int32)
    image = ChannelsColumn(digits.columns["image"], triples)
    return Dataset(Table({"image": image}, digits.origin))


def _cifar10(root: Path, **options: Any) -> Dataset:
    return originals.cifar10(root, "train", **options)


def _celeba(root: Path, **options: Any) -> Dataset:
    names = "img_align_celeba_png", "img_align_celeba", "img_align_celeba.zip"
    remedy = "Get the aligned images from mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
    if root.name not in names:
        root = celeba.find_images(root, prefer_png=True) or originals.find(root, names, remedy)
    faces = open_source(root, fields=["image"], mode=options["mode"], plain_convert=True)
    return checked_length(faces, celeba.IMAGES).resize(128, "celeba-progan")


def _lsun(root: Path, split: str, **options: Any) -> Dataset:
    if not root.exists():
        raise DataError(
            f"{root} is missing. Get a folder such as bedroom_train_lmdb from github.com/fyu/lsun."
        )
    return originals.open_split(root, split, **options)


def _celeba_hq(root: Path, split: str, **options: Any) -> Dataset:
    """The finished images. Making them anew needs Pillow 3.1.1 and libjpeg 8d, bit for bit."""
    one_of("split", split, ["train"])
    remedy = "Give the finished CelebA-HQ: its .h5 or TFRecords, or a folder or zip of its images."
    if not root.exists():
        raise DataError(f"{root} is missing. {remedy}")
    if (pyramid := _find_pyramid(root, "celeba[-_]?hq", 1024)) is not None:
        return checked_length(open_source(pyramid, **options), _CELEBA_HQ_ROWS)
    source = next((root / name for name in _CELEBA_HQ_FOLDERS if (root / name).is_dir()), root)
    if any(source.glob("deltas*.zip")):
        raise DataError(f"{source} holds the deltas, which only ProGAN's tool can apply. {remedy}")
    if arrays := sorted(source.glob("imgHQ*.npy")):
        data = open_source(arrays, axes="NCHW", **options)
    else:
        data = open_source(source, layout="plain", plain_convert=True, **options)
        keys = list(map(natural_key, data.names[:].tolist()))
        data = data.select(sorted(range(len(keys)), key=keys.__getitem__))
    height, width, _ = data.fields["image"].shape
    if height is None or height != width:
        raise DataError(f"The images of {source} are not squares of one size. {remedy}")
    return checked_length(data, _CELEBA_HQ_ROWS)


class _Preset(NamedTuple):
    convert: Callable[..., Dataset]  # from the downloads
    stem: str  # a pattern for the name of a pyramid that was converted before
    side: int
    channels: int


def _read_preset(preset: _Preset, root: Path, split: str, **options: Any) -> Dataset:
    one_of("split", split, ["train"])
    pyramid = _find_pyramid(root, preset.stem, preset.side)
    if pyramid is None:
        return preset.convert(root, **options)
    remedy = 'Use "progan/custom" to read it as it is.'
    data = open_source(pyramid, **options)
    return checked_size(data, preset.side, preset.channels, remedy)


def _find_pyramid(root: Path, name: str, side: int) -> Source | None:
    """Finds a pyramid by name, since the folder may hold those of other datasets."""
    if root.suffix in (".h5", ".hdf5", ".tfrecords"):
        return root
    stem = rf"(?i)({name}(?:[-_]?{side}(?:x{side})?)?)"
    for path in sorted(root.glob("*")):
        if re.fullmatch(rf"{stem}\.h(df)?5", path.name):
            with open_hdf5(File.at(path), str(path)) as content:
                if f"data{side}x{side}" in content:
                    return path
        elif match := re.fullmatch(rf"{stem}(-r\d\d\.tfrecords)?", path.name):
            folder = root if match[2] else path
            if levels := sorted(folder.glob(f"{match[1]}-r[0-9][0-9].tfrecords")):
                return levels
    return None


_PRESETS = {
    "mnist": _Preset(_mnist, "mnist", 32, 1),
    "mnist-rgb": _Preset(_mnist_rgb, "mnist[-_]?rgb", 32, 3),
    "cifar10": _Preset(_cifar10, "cifar[-_]?10", 32, 3),
    "celeba": _Preset(_celeba, "celeba", 128, 3),
}
RECIPES = {
    "custom": partial(_recipe, originals.open_split),
    **{name: partial(_recipe, partial(_read_preset, it)) for name, it in _PRESETS.items()},
    "celeba-hq": partial(_recipe, _celeba_hq),
    "lsun": partial(_recipe, _lsun, size=256),
}
