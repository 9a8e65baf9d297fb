"""MNIST's IDX files: a big-endian header, then the values."""

import math
import re
import struct
from dataclasses import replace

import numpy as np

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays.entries import Entry
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent, Mapped
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split, split_mentioned
from pixfeed._io.compressed import expanded, head
from pixfeed._io.files import File, FileSet
from pixfeed._util.errors import DataError

NAME = "IDX files"

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def recognises(head: bytes, file: File) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 5


def read(files: FileSet, request: Request) -> Table:
    file = _choose_file(files, request)
    entries = [Entry("image", _array(file))]
    if labels := _labels_of(file):
        entries.append(Entry("label", _array(labels)))
    return read_named(entries, replace(request, split=None))


def _choose_file(files: FileSet, request: Request) -> File:
    images: dict[str, File] = {}
    for name, file in zip(files.names, files, strict=True):
        if len(_array(file).shape) >= 3 or (len(files) == 1 and not request.is_main):
            images[name] = file
    if not images:
        raise DataError(f"{files[0]} holds labels, not images. Give the images file instead.")
    split = choose_split([split_mentioned(name) for name in images], request)
    first, *others = (file for name, file in images.items() if split_mentioned(name) == split)
    if others:
        raise DataError(f"Both {first} and {others[0]} hold images. Give the one that you want.")
    return first


def _labels_of(images: File) -> File | None:
    """The file beside `train-images-idx3-ubyte` that is named as MNIST names its labels."""
    if "images" not in images.name:
        return None
    name = images.name.removesuffix(".gz").replace("images", "labels")
    names = (re.sub(r"idx\d", f"idx{axes}", name) + end for axes in "12" for end in ("", ".gz"))
    return next(filter(None, map(images.beside, names)), None)


def _array(file: File) -> Mapped:
    start = head(file)
    if not recognises(start, file) or len(start) < 4 + 4 * start[3]:
        raise DataError(f"The header of {file} is cut off or damaged. Download or copy it again.")
    shape, dtype = struct.unpack_from(f">{start[3]}I", start, 4), np.dtype(_DTYPES[start[2]])
    header = 4 + 4 * len(shape)
    size = header + math.prod(shape) * dtype.itemsize
    axes = "NHW" if len(shape) == 3 else None
    return Mapped(
        str(file), shape, dtype, lambda: Extent.of(expanded(file, size)), header, axes=axes
    )
