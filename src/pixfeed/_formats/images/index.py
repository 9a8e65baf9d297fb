"""Stores the contents of a folder or archive as arrays, and makes a Table of those."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.images.contents import Contents, wants_annotations
from pixfeed._formats.images.moments import MomentsColumn
from pixfeed._formats.splits import choose_split
from pixfeed._io.byte_rows import FileRows
from pixfeed._io.files import FileSet
from pixfeed._io.index import Index
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message

_VERSION = 7  # raise it when the same files would give another index


def index_key(kind: str, files: FileSet, request: Request) -> str:
    """One index serves all splits."""
    options = repr((request.image, request.label, wants_annotations(request)))
    return digest(kind, _VERSION, files.source_version(), options)


def to_index(found: Contents, clutter: int, locate: Callable[[NDArray[np.int64]], Index]) -> Index:
    """`locate` gives the arrays from which the container can find these members again."""
    index: Index = {}
    splits = []
    for number, (name, split) in enumerate(found.splits.items()):
        splits.append({"name": name, "images": list(split.images), "problems": split.problems})
        for field, files in enumerate(split.images.values()):
            index |= _with_prefix(f"{number}/{field}/", locate(files))
        if split.labels is not None:
            index[f"{number}/labels"] = split.labels
        if split.captions is not None:
            index |= _with_prefix(f"{number}/captions/", pack_strings(split.captions))
    summary = {"splits": splits, "classes": found.classes, "ignored": found.unused + clutter}
    return index | {"summary": np.frombuffer(json.dumps(summary).encode(), np.uint8)}


def to_table(index: Index, request: Request, restore: Callable[[Index], FileRows]) -> Table:
    """`restore` makes members of the arrays that `locate` gave."""
    summary = json.loads(index["summary"].tobytes())
    names = [split["name"] for split in summary["splits"]]
    number = names.index(choose_split(names, request))
    split = summary["splits"][number]
    for name, problem in split["problems"].items():
        if request.wants(name):
            raise DataError(Message(problem, "Or leave the field out, as with {}.", ONLY_IMAGES))
    members = [restore(_under_prefix(f"{number}/{i}/", index)) for i in range(len(split["images"]))]
    columns: dict[str, Column] = {}
    for name, each in zip(split["images"], members, strict=True):
        if is_moments(each.names[0]):
            columns[name] = MomentsColumn(each)
        else:
            columns[name] = ImageFileColumn(each, request.decoding, request.kind_of(name))
    if (labels := index.get(f"{number}/labels")) is not None:
        columns["label"] = ArrayColumn(labels)
    if captions := _under_prefix(f"{number}/captions/", index):
        columns["caption"] = TextColumn(unpack_strings(captions))
    origin = Origin(request.source, summary["ignored"], members[0].names)
    return Table(columns, origin, None if labels is None else summary["classes"])


def pack_strings(strings: Strings) -> Index:
    """Paths repeat so much that deflating keeps an index small however deep they are."""
    sizes = np.diff(strings.bounds)
    return {
        "text": np.frombuffer(zlib.compress(strings.buffer.data, 1), np.uint8),
        "sizes": sizes.astype(np.min_scalar_type(sizes.max())),
    }


def unpack_strings(arrays: Index) -> Strings:
    bounds = np.concatenate([np.zeros(1, np.int64), np.cumsum(arrays["sizes"], dtype=np.int64)])
    text = zlib.decompress(arrays["text"].data, bufsize=max(int(bounds[-1]), 1))
    return Strings(np.frombuffer(text, np.uint8), bounds)


def _with_prefix(prefix: str, arrays: Index) -> dict[str, NDArray[Any]]:
    return {prefix + name: array for name, array in arrays.items()}


def _under_prefix(prefix: str, index: Index) -> Index:
    return {name.removeprefix(prefix): index[name] for name in index if name.startswith(prefix)}
