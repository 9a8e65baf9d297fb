"""The data of "Wasserstein Auto-Encoders" (Tolstikhin et al., 2018)."""

import functools
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.columns import RangeCheckedColumn
from pixfeed._catalog.generated import mixtures
from pixfeed._catalog.generated.perturbed import perturbed_digits
from pixfeed._catalog.generated.stacked import stacked_digits
from pixfeed._catalog.known import celeba, dsprites
from pixfeed._catalog.known.card import checked_length, checked_size
from pixfeed._catalog.known.numbered import open_numbered
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.concatenated import concatenated
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.open import open as open_source
from pixfeed._transforms.normalize import Normalize
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.digest import evenly_spaced
from pixfeed._util.errors import DataError, Message

_Recipe = tuple[Dataset, dict[str, Any]]

_SEED = 123
_BATCH_SIZE = 100
_SPLITS = "train", "test"
_CROPS = {"closecrop": "celeba-close", "resizecrop": "celeba-resize"}


def _mnist(
    name: str, root: Path | None, split: str, *, symmetric: bool = False, held_out: int = 10_000
) -> _Recipe:
    return _scaled(_take_split(_concatenated(*_open_idx(root, name)), split, held_out), symmetric)


def _mnist_mod(
    root: Path | None,
    split: str,
    *,
    symmetric: bool = False,
    rows: int = 10_000,
    data_seed: int = 0,
) -> _Recipe:
    train, test = _open_idx(root)
    digits = _take_split(_concatenated(train, test), split, len(test))
    rows = whole_number("rows", rows, 1)
    data = perturbed_digits(digits, split, rows=10_000 if split == "test" else rows, seed=data_seed)
    return _scaled(data, symmetric)


def _mnist3(
    root: Path | None,
    split: str,
    *,
    symmetric: bool = True,
    rows: int = 160_000,
    data_seed: int = 0,
    side_by_side: bool = True,
) -> _Recipe:
    one_of("split", split, ["train"])
    digits = _concatenated(*_open_idx(root))
    data = stacked_digits(digits, rows=rows, seed=data_seed, side_by_side=side_by_side)
    return _scaled(data, symmetric)


def _dsprites(
    root: Path | None, split: str, *, symmetric: bool = False, held_out: int = 10_000
) -> _Recipe:
    remedy = "Save the .npz file of github.com/deepmind/dsprites-dataset under that name."
    path = originals.find(
        originals.required_root(root, "dSprites"), dsprites.FILE_NAMES[::-1], remedy
    )
    data = checked_length(dsprites.read_sprites(path, ["image"]), dsprites.SPRITES)
    return _scaled(_take_split(data, split, held_out), symmetric)


def _cifar10(
    root: Path | None, split: str, *, symmetric: bool = False, held_out: int = 1_000
) -> _Recipe:
    folder = originals.required_root(root, "CIFAR-10's batches")
    parts = (originals.cifar10(folder, each) for each in _SPLITS)
    return _scaled(_take_split(_concatenated(*parts), split, held_out), symmetric)


def _celeba(
    root: Path | None,
    split: str,
    *,
    symmetric: bool = True,
    held_out: int = 20_000,
    crop: str = "closecrop",
) -> _Recipe:
    one_of("split", split, _SPLITS)
    one_of("crop", crop, _CROPS)
    folder = originals.required_root(root, "img_align_celeba")
    remedy = "Get img_align_celeba from the authors of CelebA, and give it as root."
    path = celeba.find_images(folder) or originals.find(folder, ["000001.jpg"], remedy)
    data, numbers = open_numbered(path, plain_convert=True)
    if len(gaps := np.setdiff1d(np.arange(1, len(data) + 1), numbers)):
        raise DataError(
            f"{path} lacks {gaps[0]:06}.jpg, which would shift the whole shuffle. The files must "
            "be numbered from 1 with no gap."
        )
    table = table_of(data)
    data = Dataset(Table(table.columns | {"file_number": ArrayColumn(numbers)}, table.origin))
    data = checked_length(data, celeba.IMAGES).select(numbers.argsort()).resize(64, _CROPS[crop])
    return _scaled(_take_split(data, split, held_out, _python2_order), symmetric)


def _grassli(
    root: Path | None, split: str, *, symmetric: bool = True, held_out: int = 5_000
) -> _Recipe:
    remedy = "It was never published: save your own (N, 64, 64, 3) array of 0 to 255 there."
    path = originals.find(originals.required_root(root, "grassli"), ["grassli.npy"], remedy)
    data = open_source(path, fields=["image"])
    if (shape := data.fields["image"].shape) != (64, 64, 3):
        raise DataError(f"The images of {path} are {shape}. Give an array of (N, 64, 64, 3).")
    if data[evenly_spaced(len(data), 64)]["image"].max() <= 1:
        raise DataError(f"The pixels of {path} reach only 1. Scale them to run from 0 to 255.")
    if (dtype := data.fields["image"].dtype) != np.uint8:
        target, remedy = (
            np.float32 if dtype.kind == "f" else dtype,
            "Scale the pixels to that range.",
        )
        table = table_of(data)
        image = RangeCheckedColumn(table.columns["image"], target, 255, str(path), remedy)
        data = Dataset(Table({"image": image}, table.origin))
    return _scaled(_take_split(data, split, held_out), symmetric)


def _guitars(root: Path | None, split: str, *, symmetric: bool = True) -> _Recipe:
    one_of("split", split, ["train"])
    remedy = "Put the .jpg files there, at 128x128."
    folder = originals.find(originals.required_root(root, "thomann/"), ["thomann"], remedy)
    paths = sorted(os.fspath(p) for p in folder.glob("[!.]*.jpg"))
    if not paths:
        raise DataError(f"{folder} has no images. {remedy}")
    data = checked_size(open_source(paths, fields=["image"], plain_convert=True), 128)
    return _scaled(_take_split(data, split, held_out=0), symmetric)


def _mixture(
    build: Callable[..., Dataset],
    root: Path | None,
    split: str,
    *,
    symmetric: bool = False,
    rows: int | None = None,
    data_seed: int = 66,
    modes: int = 5,
    dim: int = 2,
    extent: float = 15.0,
) -> _Recipe:
    one_of("split", split, ["train"])
    if flag("symmetric", symmetric):
        raise ValueError(
            Message("Points have no range to make symmetric.", "Leave {symmetric} out.")
        )
    data = build(root, split, rows=rows, seed=data_seed, modes=modes, dim=dim, extent=extent)
    return data, {"batch_size": _BATCH_SIZE}


def _scaled(data: Dataset, symmetric: bool) -> _Recipe:
    scale = Normalize((-1, 1) if flag("symmetric", symmetric) else (0, 1), source_range=(0, 255))
    return data, {"batch_size": _BATCH_SIZE, "transforms": [scale]}


def _open_idx(root: Path | None, name: str = "mnist") -> list[Dataset]:
    """The official train and test rows."""
    folder = originals.required_root(root, "the four IDX files")
    remedy = "Put the four IDX files, plain or gzipped, directly under root."
    return [originals.mnist(folder, split, remedy, name) for split in _SPLITS]


def _concatenated(*parts: Dataset) -> Dataset:
    """Concatenates whole files. No part may be a selection of rows."""
    tables = [table_of(part) for part in parts]
    columns = {
        "image": concatenated([table.columns["image"] for table in tables]),
        "label": ArrayColumn(np.concatenate([table.values("label") for table in tables])),
    }
    sources = " and ".join(dict.fromkeys(table.origin.source for table in tables))
    return Dataset(Table(columns, Origin(sources), tables[0].classes))


def _numpy_order(length: int) -> NDArray[np.int64]:
    return np.random.RandomState(_SEED).permutation(length)


def _python2_order(length: int) -> NDArray[np.int64]:
    """Python 2's `random.shuffle`. Python 3 has the same generator, but uses it differently."""
    draw, order = random.Random(_SEED).random, list(range(length))
    for i in range(length - 1, 0, -1):
        j = int(draw() * (i + 1))
        order[i], order[j] = order[j], order[i]
    return np.array(order, np.int64)


def _take_split(
    data: Dataset,
    split: str,
    held_out: int,
    order: Callable[[int], NDArray[np.int64]] = _numpy_order,
) -> Dataset:
    """The shuffled rows: the last `held_out` for "test", the rest for "train"."""
    one_of("split", split, _SPLITS)
    boundary = len(data) - whole_number("held_out", held_out, int(split == "test"))
    if boundary <= 0:
        source = table_of(data).origin.source
        problem = f"{source} has {len(data):,} rows, too few to hold out {held_out:,}."
        raise DataError(Message(problem, "Give the whole set, or a smaller {held_out}."))
    return data.select(
        order(len(data))[slice(boundary) if split == "train" else slice(boundary, None)]
    )


RECIPES = {
    "mnist": functools.partial(_mnist, "mnist"),
    "zalando": functools.partial(_mnist, "fashion-mnist"),
    "mnist_mod": _mnist_mod,
    "mnist3": _mnist3,
    "dsprites": _dsprites,
    "cifar10": _cifar10,
    "celebA": _celeba,
    "grassli": _grassli,
    "guitars": _guitars,
    "gmm": functools.partial(_mixture, mixtures.gmm),
    "circle_gmm": functools.partial(_mixture, mixtures.circle_gmm, modes=8),
}
