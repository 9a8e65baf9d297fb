"""Picture files in folders."""

import re

import numpy as np

from pixfeed._columns.array import ArrayColumn
from pixfeed._columns.column import Column
from pixfeed._columns.encoded import EncodedColumn
from pixfeed._dataset import Dataset, Origin
from pixfeed._errors import DataError
from pixfeed._formats.format import Request
from pixfeed._formats.pictures.classes import first_branch, number_classes, take_splits
from pixfeed._formats.splits import choose_split
from pixfeed._storage.files import File, FileSet
from pixfeed._storage.members import WholeFiles

NAME = "a folder of pictures"

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_SIGNATURE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|GIF8")


def has_picture_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def recognises(head: bytes, file: File) -> bool:
    return _SIGNATURE.match(head) is not None


def read(files: FileSet, request: Request) -> Dataset:
    if named := [i for i, name in enumerate(files.names) if has_picture_suffix(name)]:
        files = files.take(named)
    parents, parent_of = np.unique([n.rpartition("/")[0] for n in files.names], return_inverse=True)
    folders: list[list[str]] = [parent.split("/") if parent else [] for parent in parents.tolist()]
    splits = take_splits(folders)
    split = choose_split(splits, request)
    rows = np.flatnonzero(np.array([each == split for each in splits])[parent_of])
    pictures = EncodedColumn(WholeFiles(files.take(rows)), request.decoding)
    columns: dict[str, Column] = {"image": pictures}

    depth, classes = first_branch(folders), None
    if depth is not None:
        if loose := [i for i, folder in enumerate(folders) if len(folder) <= depth]:
            example = files[int(np.argmax(parent_of == loose[0]))]
            raise DataError(f"{example} lies beside class folders. Move it into one, or away.")
        labels, classes = number_classes([folder[depth] for folder in folders])
        columns["label"] = ArrayColumn(labels[parent_of[rows]])
    return Dataset(columns, Origin(request.source, names=files.names.take(rows)), classes)
