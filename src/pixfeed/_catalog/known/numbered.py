"""Images whose file names are their numbers, which decide their split and their labels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._util.errors import DataError, Message


def file_number(name: str) -> int | None:
    """7 for "faces/000007.jpg"."""
    stem = name.rpartition("/")[2].partition(".")[0]
    return int(stem) if stem.isdecimal() and len(stem) < 10 else None


def open_numbered(path: Path, plain_convert: bool = False) -> tuple[Dataset, NDArray[np.int64]]:
    """The images of a folder or an archive, and the number of each."""
    data = open_source(path, fields=["image"], plain_convert=plain_convert)
    names = table_of(data).origin.names
    if names is None:
        raise DataError(f"{path} holds no image files. Check the root.")
    found = [file_number(name) for name in names]
    if None in found:
        raise DataError(
            f"{names[found.index(None)]} in {path} is not named by a number, as the dataset's "
            "own images are. Move it elsewhere, or open these files by their path."
        )
    numbers = np.array(found, np.int64)
    if (duplicates := find_duplicates(numbers)) is not None:
        raise DataError(
            f"{names[duplicates[0]]} and {names[duplicates[1]]} are both in {path}. Remove one."
        )
    return data, numbers


def find_duplicates(numbers: NDArray[np.int64]) -> list[int] | None:
    """Two indices that hold the same number, or None."""
    order = numbers.argsort(kind="stable")
    same = np.flatnonzero(np.diff(numbers[order]) == 0)
    return order[same[0] : same[0] + 2].tolist() if len(same) else None


def select_split(
    data: Dataset, numbers: NDArray[np.int64], chosen: NDArray[np.bool_], split: str
) -> Dataset:
    """The chosen rows, in the order of their numbers."""
    if not chosen.any():
        source = table_of(data).origin.source
        problem = f"None of the {len(data):,} images in {source} belongs to the split {split!r}."
        raise DataError(Message(problem, "Complete the copy, or give {split}.", split="all"))
    order = numbers.argsort()
    return data.select(order[chosen[order]])
