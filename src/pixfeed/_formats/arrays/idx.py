"""MNIST's IDX files: a big-endian header, then the values."""

import os
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.array import ArrayColumn
from pixfeed._columns.column import Column
from pixfeed._dataset import Dataset, Origin
from pixfeed._errors import DataError
from pixfeed._formats.arrays.layout import picture_column
from pixfeed._formats.arrays.mapping import map_array
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split, split_mentioned
from pixfeed._storage.compressed import expanded, head
from pixfeed._storage.files import File, FileSet

NAME = "IDX files"

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def recognises(head: bytes, file: File) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 5


def read(files: FileSet, request: Request) -> Dataset:
    source = _choose_pictures(files, request)
    file = expanded(source)
    axes = request.axes or ("NHW" if head(file)[3] == 3 else None)
    pictures = picture_column(_map(file, str(source)), axes, str(source), file)
    columns: dict[str, Column] = {"image": pictures}
    if label_file := _labels_of(source):
        labels = _map(expanded(label_file), str(label_file))
        if len(labels) != len(pictures):
            raise DataError(
                f"{source} has {len(pictures):,} pictures, but {label_file} has {len(labels):,} "
                "labels. Use the label file that belongs to these pictures."
            )
        columns["label"] = ArrayColumn(labels.astype("f4" if labels.dtype.kind == "f" else "i8"))
    return Dataset(columns, Origin(request.source))


def _choose_pictures(files: FileSet, request: Request) -> File:
    # torchvision keeps each file both packed and unpacked; the unpacked one sorts first.
    unique: dict[str, File] = {}
    for name, file in zip(files.names, files, strict=True):
        if head(file)[3] >= 3:
            unique.setdefault(name.removesuffix(".gz"), file)
    if not unique:
        raise DataError(f"{files[0]} holds labels, not pictures. Give the images file instead.")
    split = choose_split([split_mentioned(name) for name in unique], request)
    first, *others = (file for name, file in unique.items() if split_mentioned(name) == split)
    if others:
        raise DataError(f"Both {first} and {others[0]} hold pictures. Give the one that you want.")
    return first


def _labels_of(pictures: File) -> File | None:
    """The file beside `train-images-idx3-ubyte` that is named as MNIST names its labels."""
    folder, name = os.path.split(pictures.path.removesuffix(".gz"))
    if "images" not in name:
        return None
    for axes in "12":
        path = os.path.join(
            folder, re.sub(r"idx\d", f"idx{axes}", name.replace("images", "labels"))
        )
        for candidate in path, f"{path}.gz":
            if os.path.isfile(candidate):
                return File.at(candidate)
    return None


def _map(file: File, name: str) -> NDArray[Any]:
    start = head(file)
    if not recognises(start, file) or len(start) < 4 + 4 * start[3]:
        raise DataError(f"The header of {name} is cut off or damaged. Download or copy it again.")
    shape = struct.unpack_from(f">{start[3]}I", start, 4)
    return map_array(file, name, 4 + 4 * len(shape), shape, np.dtype(_DTYPES[start[2]]))
