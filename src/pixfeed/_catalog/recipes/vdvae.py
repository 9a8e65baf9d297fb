"""The data of "Very Deep VAEs" (Child, 2020)."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed._catalog.known import imagenet
from pixfeed._catalog.known.card import checked_length, checked_size
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._transforms.base import Transform
from pixfeed._transforms.bits import BitDepth
from pixfeed._transforms.normalize import Normalize
from pixfeed._util.arguments import one_of
from pixfeed._util.errors import DataError

_FFHQ_256 = "https://openaipublic.blob.core.windows.net/very-deep-vaes-assets/vdvae-assets"


class _Preset(NamedTuple):
    read: Callable[[Path, str, int], Dataset]  # from the root, the split and the side
    side: int
    mean: float
    std: float
    batch_size: int
    bits: int = 8


def _recipe(preset: _Preset, root: Path | None, split: str) -> tuple[Dataset, dict[str, Any]]:
    one_of("split", split, ("train", "valid", "test"))
    data = preset.read(
        originals.required_root(root, "the folder of VDVAE's data"), split, preset.side
    )
    target: list[Transform] = [Normalize(into="target")]
    if preset.bits < 8:
        target = [BitDepth(preset.bits, into="target"), Normalize(field="target")]
    return data, {
        "batch_size": preset.batch_size,
        "transforms": [*target, Normalize(mean=preset.mean, std=preset.std, field="image")],
        "last": "drop" if split == "train" else "keep",
        "channels_first": False,
    }


def _cifar10(root: Path, split: str, side: int) -> Dataset:
    data = originals.cifar10(root, "test" if split == "test" else "train")
    if split == "test":
        return data
    return _take_split(
        data, split, slice(5000), seed=11172018
    )  # as scikit-learn's train_test_split


def _imagenet(root: Path, split: str, side: int) -> Dataset:
    part = "valid" if split == "test" else "train"
    remedy = (
        f"Make it with setup_imagenet.sh of github.com/openai/vdvae, from train_{side}x{side}.tar "
        f"and valid_{side}x{side}.tar of image-net.org."
    )
    data = _images(root, f"imagenet{side}-{part}.npy", side, remedy)
    if len(data) == imagenet.ROWS["chrabaszcz"][part]:
        remedy = f"That is the size of Chrabaszcz's edition, not of van den Oord's. {remedy}"
    checked_length(data, imagenet.ROWS["oord"][part], remedy)
    return data if split == "test" else _take_split(data, split, slice(-5000, None), seed=42)


def _ffhq256(root: Path, split: str, side: int) -> Dataset:
    data = _images(root, "ffhq-256.npy", side, f"Download {_FFHQ_256}/ffhq-256.npy.")
    return _take_split(checked_length(data, 70_000), split, slice(-7000, None), seed=5)


def _ffhq1024(root: Path, split: str, side: int) -> Dataset:
    remedy = (
        "Get images1024x1024 from github.com/NVlabs/ffhq-dataset, and put 00000.png to 64999.png "
        "in ffhq1024/train and the rest in ffhq1024/valid."
    )
    part, rows = ("train", 65_000) if split == "train" else ("valid", 5_000)
    return checked_length(_images(root, f"ffhq1024/{part}", side, remedy), rows, remedy)


def _images(root: Path, name: str, side: int, remedy: str) -> Dataset:
    path = originals.find(root, [name], remedy)
    return checked_size(open_source(path, fields=["image"], plain_convert=True), side)


def _take_split(data: Dataset, split: str, held_out: slice, seed: int) -> Dataset:
    """Shuffles with NumPy's legacy generator. "train" is all but the slice `held_out`."""
    order = np.random.RandomState(seed).permutation(len(data))
    rest = np.delete(order, held_out)
    if not len(rest):
        raise DataError(
            f"{table_of(data).origin.source} has {len(data):,} rows, too few to hold out VDVAE's "
            f"{abs(held_out.start or held_out.stop):,}. Give a larger copy, or the whole set."
        )
    return data.select(rest if split == "train" else order[held_out])


_PRESETS = {
    "cifar10": _Preset(_cifar10, 32, 120.63838, 64.16736, batch_size=16),
    "imagenet32": _Preset(_imagenet, 32, 116.2373, 69.37404, batch_size=8),
    "imagenet64": _Preset(_imagenet, 64, 115.92961967, 69.37404, batch_size=4),
    "ffhq256": _Preset(_ffhq256, 256, 112.8666757481, 69.84780273, batch_size=1, bits=5),
    "ffhq1024": _Preset(_ffhq1024, 1024, 0.4387 * 255, 0.2743 * 255, batch_size=1),
}
RECIPES = {name: functools.partial(_recipe, preset) for name, preset in _PRESETS.items()}
