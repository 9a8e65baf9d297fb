"""Finds and checks the files that a published pipeline reads."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pixfeed._catalog.known import cifar
from pixfeed._catalog.known import mnist as digits
from pixfeed._catalog.known.card import checked_length, checked_size
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._util.errors import DataError, Message, SplitNeededError, warn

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
    """Opens with Pillow's plain `convert`. A source without splits is all "train"."""
    if split == "train":
        with contextlib.suppress(SplitNeededError):
            return open_source(source, plain_convert=True, **options)
    return open_source(source, split, plain_convert=True, **options)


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
