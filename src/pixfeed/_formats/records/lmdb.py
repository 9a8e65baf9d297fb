"""LMDB databases of encoded images, such as LSUN's and BasicSR's. Rows are in the keys' order."""

import re
from dataclasses import replace

import numpy as np

from pixfeed._dataset.columns.concatenated import concatenated
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import is_image
from pixfeed._formats.keys import OWN_READER, Key, no_keys, requested_key
from pixfeed._formats.splits import choose_split, split_mentioned
from pixfeed._io.files import File, FileSet
from pixfeed._io.lmdb import LmdbValues
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError, Message

NAME = "LMDB databases"

_MAGIC = (0xBEEFC0DE).to_bytes(4, "little")
_BOOKKEEPING = re.compile(r"__\w+__|length|num[-_]samples")
_SIDED = re.compile(r"\d{1,5}-\d{5,}")  # a resolution, and the number of an image


def recognises(head: bytes, file: File) -> bool:
    return _MAGIC in (head[16:20], head[24:28]) or _is_lock(file.name)  # in LMDB 0.9 and 1.0


def read(files: FileSet, request: Request) -> Table:
    splits = {i: split_mentioned(name) for i, name in enumerate(files.names) if not _is_lock(name)}
    if not splits:
        raise DataError(f"{request.source} has only LMDB's lock file. Copy data.mdb beside it.")
    split = choose_split(splits.values(), request)
    files = files.take([i for i, its in splits.items() if its == split])
    if len(files) > 1 and request.is_folder:
        raise DataError(
            f"{request.source} holds several databases ({files.names[0]} and {files.names[1]}). "
            "Give the folder of one, or a list of folders to join them end to end."
        )
    parts = [LmdbValues(file, is_image) for file in files]
    for file, part in zip(files, parts, strict=True):
        if not len(part):
            raise DataError(f"No value in {file} is an encoded image. {OWN_READER}")
    warnings = []
    others = [key for part in parts for key in part.other_keys if not _BOOKKEEPING.fullmatch(key)]
    if others and request.fields is None:
        problem = f"{len(others):,} of its values are no images, such as {others[0]!r}."
        warnings.append(Message(problem, "{}", OWN_READER))
    kind = request.kind_of("image")
    column = concatenated([ImageFileColumn(part, request.decoding, kind) for part in parts])
    lengths = np.concatenate([[0], *(np.diff(part.keys.bounds) for part in parts)])
    names = Strings(np.concatenate([part.keys.buffer for part in parts]), np.cumsum(lengths))
    table = Table({"image": column}, Origin(request.source, names=names, warnings=tuple(warnings)))
    if all("length" in part.other_keys for part in parts) and all(map(_SIDED.fullmatch, names)):
        return _one_resolution(table, names, request)
    no_keys(request, NAME)
    return table


def _one_resolution(table: Table, names: Strings, request: Request) -> Table:
    """StyleGAN's ports store each image at several sizes. The default is the largest."""
    no_keys(replace(request, image=None), NAME)
    sides = np.array([name.partition("-")[0] for name in names])
    keys = [Key(side) for side in sorted(set(sides.tolist()), key=int, reverse=True)]
    return table.select(sides == (requested_key("image", keys, request) or keys[0]).key)


def _is_lock(name: str) -> bool:
    return name.endswith(("lock.mdb", "mdb-lock"))
