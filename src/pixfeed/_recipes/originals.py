"""Finds and checks the files that a published pipeline reads."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.column import Column
from pixfeed._dataset import Dataset
from pixfeed._errors import DataError, SplitNeededError
from pixfeed._formats.open import open as open_source

_CIFAR_ARCHIVE = "cifar-10-python.tar.gz"
_CIFAR_REMEDY = f"Download and unpack https://www.cs.toronto.edu/~kriz/{_CIFAR_ARCHIVE}."
_SIZE_REMEDY = "Check root. For other data, use pf.open, resize and pf.Loader."


def given_root(root: Path | None, content: str) -> Path:
    if root is None:
        raise ValueError(f"This recipe needs root=, the path of {content}.")
    return root


def find(root: Path, names: Sequence[str], remedy: str) -> Path:
    """The first of these that exists under `root`."""
    for name in names:
        if os.path.exists(root / name):
            return root / name
    if os.path.isfile(root):
        raise DataError(f"{root} is a file. Give the folder that holds {names[0]} as root.")
    raise DataError(f"{root / names[0]} is missing. {remedy}")


def open_split(source: Path, split: str, **options: Any) -> Dataset:
    """Opens with Pillow's plain `convert`. A source that is not divided is all "train"."""
    if split == "train":
        with contextlib.suppress(SplitNeededError):
            return open_source(source, plain_convert=True, **options)
    return open_source(source, split, plain_convert=True, **options)


def cifar10(root: Path, split: str, **options: Any) -> Dataset:
    """The official "train" or "test" rows of CIFAR-10's Python version."""
    source = root
    if root.name != _CIFAR_ARCHIVE and not os.path.exists(root / "data_batch_1"):
        source = find(root, ["cifar-10-batches-py", _CIFAR_ARCHIVE], _CIFAR_REMEDY)
    if source.is_dir():  # without one of its batches, it would still open
        names = [f"data_batch_{i}" for i in range(1, 6)] if split == "train" else ["test_batch"]
        return open_source([find(source, [name], _CIFAR_REMEDY) for name in names], **options)
    return open_source(source, split, **options)


def checked_size(
    data: Dataset, side: int, channels: int = 3, remedy: str = _SIZE_REMEDY
) -> Dataset:
    shape, dtype = data.fields["image"]
    if shape != (side, side, channels) or dtype != np.uint8:
        found = "differ in size" if None in shape else f"are {dtype} {shape}"
        raise DataError(
            f"The pictures of {data._origin.source} {found}, but the recipe's are uint8 "
            f"{(side, side, channels)}. {remedy}"
        )
    return data


def all_labels(data: Dataset) -> NDArray[Any]:
    return np.asarray(data._read(np.arange(len(data), dtype=np.int64), ["label"])["label"])


def with_labels(data: Dataset, labels: Column, classes: Sequence[str] | None) -> Dataset:
    """The pictures of `data` and nothing else of it, with a label for each row of their column."""
    columns = {"image": data._columns["image"], "label": labels}
    return Dataset(columns, data._origin, classes, data._selection, data._caches)
