"""The data of Lucas Sloan's keras_diffusion: class-conditional training on the cosine schedule."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.known.card import checked_size
from pixfeed._catalog.known.cifar import CIFAR10_CLASSES
from pixfeed._catalog.recipes import originals
from pixfeed._catalog.recipes.imagenet_names import CLASSES, Names, imagenet_names
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._transforms.diffuse import Diffuse
from pixfeed._transforms.flip import Flip
from pixfeed._transforms.normalize import Normalize
from pixfeed._util.errors import DataError

_FOLDERS = "CIFAR-10 (www.cs.toronto.edu/~kriz/cifar.html) as PNG files in the folders 0 to 9"
_RECORDS = (
    "ImageNet (image-net.org) as TFRecords, with a 64x64 JPEG in 'image_raw' and a 'label' from 1 "
    "to 1000"
)


def _cifar10(root: Path | None, split: str) -> tuple[Dataset, dict[str, Any]]:
    data, labels = _open(root, split, 32, _FOLDERS)
    if data.classes and not all(name.isdigit() for name in data.classes):
        for name in sorted(set(data.classes) - set(CIFAR10_CLASSES)):
            raise DataError(
                f"{root} has the class {name!r}, which is not CIFAR's. Give {_FOLDERS}."
            )
        labels = np.array([CIFAR10_CLASSES.index(name) for name in data.classes], np.int64)[labels]
    _check_range(data, labels, 0, len(CIFAR10_CLASSES) - 1, _FOLDERS)
    return _noised(originals.with_labels(data, ArrayColumn(labels), CIFAR10_CLASSES), split)


def _imagenet64(
    root: Path | None, split: str, *, classes: Names | None = None
) -> tuple[Dataset, dict[str, Any]]:
    names = imagenet_names(classes)
    data, labels = _open(root, split, 64, _RECORDS)
    _check_range(data, labels, 1, CLASSES, _RECORDS)
    return _noised(originals.with_labels(data, ArrayColumn(labels - 1), names), split)


def _open(
    root: Path | None, split: str, side: int, content: str
) -> tuple[Dataset, NDArray[np.int64]]:
    root = originals.required_root(root, content)
    if not os.path.exists(root) and not set(str(root)) & set("*?{"):
        raise DataError(f"{root} is missing. It should hold {content}.")
    data = checked_size(originals.open_split(root, split), side)
    if data.fields.get("label") != ((), np.dtype(np.int64)):
        raise DataError(f"{root} has no class for each image. Give {content}.")
    return data, table_of(data).values("label")


def _check_range(
    data: Dataset, labels: NDArray[np.int64], low: int, high: int, content: str
) -> None:
    for row in np.flatnonzero((labels < low) | (labels > high)).tolist():
        image = table_of(data).columns["image"].name(row)
        raise DataError(
            f"{image} has the label {labels[row]}, but the recipe's labels run from {low} to "
            f"{high}. Give {content}; for other data, use pf.open and pf.Loader."
        )


def _noised(data: Dataset, split: str) -> tuple[Dataset, dict[str, Any]]:
    flips = [Flip()] if split == "train" else []
    return data, {
        "batch_size": 128,
        "transforms": [*flips, Normalize(), Diffuse("cosine", 1000)],
        "last": "drop" if split == "train" else "keep",
    }


RECIPES = {"cifar10": _cifar10, "imagenet64": _imagenet64}
