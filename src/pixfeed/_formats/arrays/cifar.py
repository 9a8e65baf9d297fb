"""CIFAR-10 and CIFAR-100: the Python and binary versions, packed or unpacked.

The binary files have no header, so this is the one format that is also known by its names.
"""

import contextlib
import io
import itertools
import posixpath
import re
import tarfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays import pickles
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent, InMemory
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split
from pixfeed._io import compressed
from pixfeed._io.archive_entries import Place
from pixfeed._io.files import File, FileSet
from pixfeed._io.listing import natural_key
from pixfeed._io.tar import is_tar, tar_entries
from pixfeed._util.errors import DataError

NAME = "CIFAR's batches"

_PIXELS = 3 * 32 * 32
_LONGEST_NAMES = 1 << 20  # bytes
_TOP_FOLDER = re.compile(r"(\./)?cifar-10(-batches-py|-batches-bin|0-python|0-binary)/")


class _Version(NamedTuple):
    batches: str  # a pattern for their names
    names: dict[str, str]  # the files that name the classes, with the key that a text file gets
    labels: tuple[str, ...] = ()  # the bytes that start a binary record


_VERSIONS = (
    _Version(r"data_batch_\d+|test_batch", {"batches.meta": ""}),
    _Version(r"train|test", {"meta": ""}),
    _Version(r"(data_batch_\d+|test_batch)\.bin", {"batches.meta.txt": "label_names"}, ("labels",)),
    _Version(
        r"(train|test)\.bin",
        {f"{key}.txt": key for key in ("fine_label_names", "coarse_label_names")},
        ("coarse_labels", "fine_labels"),
    ),
)


class _Piece(NamedTuple):
    """One of CIFAR's files, unpacked or in its archive."""

    base: str
    name: str  # for messages
    extent: Extent


def recognises(head: bytes, file: File) -> bool:
    if is_tar(head):
        return _is_cifar_archive(file)
    if pickles.recognises(head, file) and not file.name.endswith(".bin"):
        is_ten = re.fullmatch(rf"{_VERSIONS[0].batches}|batches\.meta", file.name)
        is_hundred = file.name in ("train", "test", "meta") and file.beside("meta")
        return bool(is_ten or is_hundred)
    if re.fullmatch(_VERSIONS[3].batches, file.name):  # a common name for other things
        has_whole_records = file.size > 0 and file.size % (2 + _PIXELS) == 0
        return has_whole_records or file.beside("fine_label_names.txt") is not None
    return re.fullmatch(_VERSIONS[2].batches, file.name) is not None


def read(files: FileSet, request: Request) -> Table:
    ordered = [file for _, file in in_order(files, request)]
    archives = [file for file in ordered if is_tar(compressed.head(file))]
    loose = [file for file in ordered if file not in archives]
    pieces = [_loose(file) for file in loose] or [p for each in archives for p in _members(each)]
    version, batches = _batches(pieces, request)
    if loose:  # torchvision keeps the archive as well, and then it is not needed
        beside = map(batches[0].extent.file.beside, version.names)
        pieces = [_loose(file) for file in beside if file]

    split = choose_split([_split_of(batch) for batch in batches], request)
    entries: list[Entry] = []
    for piece in (each for each in batches if _split_of(each) == split):
        if version.labels:
            entries += _records(piece, version.labels, split)
        else:
            entries += pickles.entries_in(piece.extent, piece.name, split)
    for piece in (each for each in pieces if each.base in version.names):
        if version.labels:
            entries.append(Entry(version.names[piece.base], _class_names(piece), split))
        else:
            entries += pickles.entries_in(piece.extent, piece.name, split)
    if "filenames" not in (request.fields or ()):  # the binary version has none
        entries = [entry for entry in entries if entry.key != "filenames"]
    return read_named(entries, request)


def _batches(pieces: list[_Piece], request: Request) -> tuple[_Version, list[_Piece]]:
    found = [
        (v, piece) for piece in pieces for v in _VERSIONS if re.fullmatch(v.batches, piece.base)
    ]
    if not found:
        raise DataError(f"{request.source} has no batches of CIFAR. Give the folder that has them.")
    version, first = found[0]
    for other, piece in found:
        if other is not version or posixpath.dirname(piece.name) != posixpath.dirname(first.name):
            raise DataError(
                f"{request.source} holds more than one CIFAR ({first.name} and {piece.name}). Give "
                "the folder or the archive that you want."
            )
    return version, [piece for _, piece in found]


def _split_of(batch: _Piece) -> str:
    return "test" if batch.base.startswith("test") else "train"


def _loose(file: File) -> _Piece:
    return _Piece(file.name, str(file), Extent.of(file))


def _is_cifar_archive(file: File) -> bool:
    """Goes by the first file, since archives of image files use the same folder names."""
    start = io.BytesIO(compressed.head(file, 1 << 14))
    errors = tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError
    with contextlib.suppress(*errors), tarfile.open(None, "r:", start) as tar:
        for member in itertools.islice(tar, 32):  # a negative size makes `tarfile` loop for ever
            base = posixpath.basename(member.name)
            if member.isfile() and not base.startswith("."):
                if re.fullmatch(r"(data_batch_\d+|test_batch)(\.bin)?|batches\.meta(\.txt)?", base):
                    return True
                is_own = base in ("readme.html", "file.txt~") or any(
                    base in each.names or re.fullmatch(each.batches, base) for each in _VERSIONS
                )
                return is_own and _TOP_FOLDER.match(member.name) is not None
    return False


def _members(archive: File) -> list[_Piece]:
    file = compressed.expanded(archive)
    with file.open() as stream:
        entries = list(tar_entries(stream, 0, file.size, str(archive)))
    pieces = [
        _Piece(posixpath.basename(name), f"{archive}/{name}", Extent(file, at.offset, at.size))
        for name, at in entries
        if isinstance(at, Place)
    ]
    return sorted(pieces, key=lambda piece: natural_key(piece.name))


def _class_names(piece: _Piece) -> InMemory:
    if piece.extent.size > _LONGEST_NAMES:
        raise compressed.damaged(piece.name, ValueError("it is too long for the names of classes"))
    lines = map(bytes.strip, piece.extent.read(_LONGEST_NAMES).splitlines())
    names = np.array(list(filter(None, lines)), object)  # objects, to avoid padding to the longest
    return InMemory(piece.name, names.shape, np.dtype(bytes), names)


def _records(piece: _Piece, labels: tuple[str, ...], split: str | None) -> Iterator[Entry]:
    extent, length = piece.extent, len(labels) + _PIXELS
    if extent.size == 0 or extent.size % length:
        problem = f"{extent.size:,} bytes are no whole number of records of {length:,}"
        raise compressed.damaged(piece.name, ValueError(problem))
    records = extent.file.mapped[extent.offset :][: extent.size].reshape(-1, length)
    pixels = records[:, len(labels) :]
    yield Entry(
        "data", InMemory(piece.name, pixels.shape, pixels.dtype, pixels, extent.file), split
    )
    for i, key in enumerate(labels):
        values = records[:, i].astype(np.int64)
        yield Entry(key, InMemory(piece.name, values.shape, values.dtype, values), split)
