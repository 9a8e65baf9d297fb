"""What the recipes share: finding and checking an original's files, and its rows and labels."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed._catalog.columns import OneHotColumn
from pixfeed._catalog.known import cifar
from pixfeed._catalog.known import mnist as digits
from pixfeed._catalog.known.card import checked_length, checked_size
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._transforms.base import Transform
from pixfeed._transforms.flip import Flip
from pixfeed._transforms.normalize import Normalize
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import flag, whole_number
from pixfeed._util.errors import DataError, Message, SplitNeededError, warn

Built = tuple[Dataset, dict[str, Any]]  # what a recipe returns: the data, and the Loader's options

_MAX_CLASSES = 1 << 16  # larger numbers are dates or serial numbers
_IDX_FOLDERS = {
    "mnist": ("", "mnist/", "MNIST/raw/"),
    "fashion-mnist": ("", "fashion-mnist/", "FashionMNIST/raw/"),
}
_CIFAR_ARCHIVE = "cifar-10-python.tar.gz"
_CIFAR_REMEDY = f"Download and unpack https://www.cs.toronto.edu/~kriz/{_CIFAR_ARCHIVE}."


def required_root(root: Path | None, content: str) -> Path:
    if root is None:
        raise ValueError(Message("", "This recipe needs {root}, the path of {}.", content))
    return root


def find(root: Path, names: Sequence[str], remedy: str) -> Path:
    """The first of these that exists under `root`, or is `root`."""
    for name in names:
        if os.path.exists(root / name):
            return root / name
    if os.path.exists(root) and any(map(root.match, names)):
        return root
    if os.path.isfile(root):
        raise DataError(f"{root} is a file. Give the folder that holds {names[0]} as root.")
    raise DataError(f"{root / names[0]} is missing. {remedy}")


def open_split(source: Path, split: str, **options: Any) -> Dataset:
    """By default with Pillow's plain `convert`. A source without splits is all "train"."""
    options = {"plain_convert": True} | options
    if split == "train":
        with contextlib.suppress(SplitNeededError):
            return open_source(source, **options)
    return open_source(source, split, **options)


def split_folder(root: Path, split: str) -> Path:
    """The folder of this split, for an original that is given just that. It may be `root`."""
    folders = [path for path in root.glob("[!.]*/") if path.is_dir()]
    splits = {name: path for path in folders if (name := split_named(path.name))}
    if len(splits) < min(len(folders), 2):  # "train" is also a class, of CIFAR-100 for one
        splits = {}
    if split in splits:
        return splits[split]
    if not splits and len(folders) > 1 and all(split_mentioned(it.name) for it in folders):
        raise DataError(
            f"The folders in {root}, such as {min(folders).name}, seem to be splits. Give the one "
            "that you want as root."
        )
    if split == split_named(root.name) or (split == "train" and not splits):
        return root
    raise DataError(
        f"{root} has no folder for the split {split!r}. Give the folder that holds train/ and val/."
    )


def cifar10(root: Path, split: str, **options: Any) -> Dataset:
    """The official "train" or "test" rows of CIFAR-10."""
    files = [root] if root.name == _CIFAR_ARCHIVE else cifar.find_cifar10(root, split)
    if not files:
        raise DataError(
            f"{root / 'cifar-10-batches-py'} is missing, or has no {split} batch. {_CIFAR_REMEDY}"
        )
    if files[0].stem == "data_batch_1" and len(files) < 5:  # it would open, with other splits
        missing = files[0].with_stem(f"data_batch_{len(files) + 1}")
        raise DataError(f"{missing} is missing. {_CIFAR_REMEDY}")
    return checked_length(checked_size(open_source(files, split, **options), 32), cifar.ROWS[split])


def mnist(
    root: Path, split: str, remedy: str, name: str = "mnist", fields: Sequence[str] | None = None
) -> Dataset:
    """The IDX files of MNIST or Fashion-MNIST, or of any set that borrows their names."""
    stem, folders = "t10k" if split == "test" else split, _IDX_FOLDERS[name]

    def names(kind: str) -> list[str]:
        return [f"{stem}-{kind}-ubyte{suffix}" for suffix in (".gz", "")]

    images = find(root, [f + file for f in folders for file in names("images-idx3")], remedy)
    if fields is None:
        find(images.parent, names("labels-idx1"), remedy)
    data = checked_length(
        checked_size(open_source(images, fields=fields), 28, 1), digits.ROWS[split]
    )
    if "label" not in data.fields or (found := digits.identify(data, split)) is None:
        return data
    if found.card.name != name:  # the originals read either, and some runs rely on that
        warn(
            f"{images} is {found.card.name}, but the recipe is meant for {name}: their files "
            "have the same names. Check the root."
        )
    return Dataset(table_of(data).replace(classes=found.classes))


def with_labels(data: Dataset, labels: Column, classes: Sequence[str] | None) -> Dataset:
    """Only the images of `data`, with `labels`, which has a row for each of the image column."""
    table = table_of(data)
    columns = {"image": table.columns["image"], "label": labels}
    return Dataset(table.replace(columns=columns, classes=classes, cached=False))


def label_vectors(data: Dataset, remedy: Message, max_labels: int | None = None) -> Column:
    """The first columns of the labels as float32; class numbers count as one-hot."""
    table = table_of(data)
    if "label" not in table.columns or max_labels == 0:
        return ArrayColumn(np.zeros((len(table), 0), np.float32))
    values, source = table.values("label"), table.origin.source
    if values.dtype.kind not in "biuf" or values.ndim > 2:
        problem = f"The labels of {source} are not a number or a vector for each row."
        raise DataError(Message(problem, "{}", remedy))
    if values.ndim == 2 or values.dtype.kind == "f":
        vectors = values.reshape(len(data), -1)[:, :max_labels]
        return ArrayColumn(np.ascontiguousarray(vectors, np.float32))
    low, high = int(values.min()), int(values.max())
    if low < 0 or high >= _MAX_CLASSES:
        problem = f"The labels of {source} run {low}..{high}, so cannot be one-hot."
        raise DataError(Message(problem, "{}", remedy))
    width = max(len(data.classes or ()), high + 1)
    return OneHotColumn(values.astype(np.int64), min(width, max_labels or width))


def first_rows(data: Dataset, limit: int | None, split: str) -> Dataset:
    if limit is None or whole_number("limit", limit) == 0:
        return data
    if limit > len(data):
        rows = f"{len(data):,} {split} rows of {table_of(data).origin.source}"
        template = "{limit} is more than the {}. Give at most that, or None for all."
        raise ValueError(Message("", template, rows, limit=limit))
    return data.select(slice(limit))


def in_pairs(first: int, second: int) -> Rows:
    """Rows of a concat of two parts of these lengths, in turns. The shorter part is repeated."""
    numbers = np.arange(max(first, second), dtype=np.int64)
    return np.stack([numbers % first, first + numbers % second], axis=1).ravel()


def flips(random_flip: bool, split: str) -> list[Transform]:
    """Only "train" is augmented."""
    return [Flip()] if flag("random_flip", random_flip) and split == "train" else []


def to_floats(field: str | None = None) -> Normalize:
    """`x / 127.5 - 1`. torchvision's `ToTensor` and `Normalize(0.5, 0.5)` give the same floats."""
    return Normalize(field=field, divide_first=True)
