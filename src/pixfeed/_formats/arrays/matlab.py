"""MATLAB's .mat files up to version 7, such as SVHN's. Each is expanded into the cache once."""

import functools
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays.axes import ambiguous_shape
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.expansion import expanded_arrays
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import InMemory, StoredArray
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._image.axes import MAX_CHANNELS
from pixfeed._io.compressed import damaged, expanded
from pixfeed._io.files import File, FileSet
from pixfeed._io.matlab import variables
from pixfeed._util.digest import digest
from pixfeed._util.extras import needs
from pixfeed._util.isolated import ChildError, isolated

NAME = ".mat files"

_SVHN = re.compile(r"(train|test|extra)_32x32\.mat")


def recognises(head: bytes, file: File) -> bool:
    return head.startswith(b"MATLAB 5.0 MAT-file")


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, file in in_order(files, request):
        load = functools.partial(_load, file)
        arrays = expanded_arrays(digest("mat", file.source_version()), str(file), load, "F")
        split = split_mentioned(name)
        if (svhn := _SVHN.fullmatch(file.name)) and "y" in arrays:
            split, digits = svhn[1], arrays["y"].values().astype(np.int64) % 10  # its 0 is 10
            arrays["y"] = InMemory(arrays["y"].name, digits.shape, digits.dtype, digits)
        lengths = {array.shape[0] for array in arrays.values() if len(array.shape) == 1}
        for key, array in arrays.items():
            axes = None if request.axes else _axes(array, lengths)
            entries.append(Entry(key, replace(array, axes=axes), split))
    return read_named(entries, request)


def _axes(array: StoredArray, lengths: set[int]) -> str | None:
    """MATLAB's users put the rows last, and Python's first. `lengths` are those of the vectors."""
    shape = array.shape
    if len(shape) not in (3, 4):
        return None
    if (shape[0] in lengths) != (shape[-1] in lengths):
        return None if shape[0] in lengths else "HWN" if len(shape) == 3 else "HWCN"
    if len(shape) == 3:
        raise ambiguous_shape(shape, array.name, ["HWN", "NHW"])
    return "HWCN" if shape[2] <= MAX_CHANNELS < min(shape[:2]) else None


def _load(file: File) -> dict[str, NDArray[Any]]:
    with needs("scipy", "Reading .mat files"):
        import scipy  # noqa: F401

    content = expanded(file)
    try:
        return dict(isolated(variables, content.local().path))
    except ChildError as error:
        raise damaged(str(file), error) from error
