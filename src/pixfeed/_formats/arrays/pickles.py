"""Pickled arrays, such as downsampled ImageNet's batches. Each is expanded into the cache once."""

import functools
import io
import re
from collections.abc import Iterator

import numpy as np
from numpy.lib import format as npy_format

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays import npy
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent
from pixfeed._formats.arrays.unpickler import unpickle_arrays
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.compressed import BLOCK, expanded, store_expansion
from pixfeed._io.files import File, FileSet
from pixfeed._util.digest import digest
from pixfeed._util.progress import progress

NAME = "pickled arrays"

# A protocol and a first opcode; or, in the oldest protocols, the start of a dict or an array.
_START = re.compile(
    rb"(?s)\x80[\x02-\x05](\x95.{8})?[}\](c\x8c][^\0]|\(dp[01]\n|}q[\0\1]|cnumpy\._?core\."
)
_ALIGNMENT = 64


def recognises(head: bytes, file: File) -> bool:
    return _START.match(head) is not None


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, file in in_order(files, request):
        entries += entries_in(Extent.of(expanded(file)), str(file), split_mentioned(name))
    return read_named(entries, request)


def entries_in(extent: Extent, name: str, split: str | None) -> list[Entry]:
    """The arrays of the pickle that fills this extent. `name` is for messages."""
    file = store_expansion(
        digest("pickle", extent.file.source_version(), extent.offset),
        name,
        _expansion(extent, name),
    )
    keys = npy.parse(file.read(0, npy.HEADER_LIMIT), name, functools.partial(Extent, file, 0))
    entries, offset = [], _padded(keys.locate().size)
    for key in keys.strings():
        start = file.read(offset, npy.HEADER_LIMIT)
        array = npy.parse(start, f"{key!r} in {name}", functools.partial(Extent, file, offset))
        entries.append(Entry(key, array, split))
        offset += _padded(array.locate().size)
    return entries


def _expansion(extent: Extent, name: str) -> Iterator[bytes | memoryview]:
    """A series of aligned .npy streams: first the keys, then the array of each."""
    with progress(f"Expanding {name}"):
        arrays = unpickle_arrays(extent.read(extent.size), name)
        for array in np.array(list(arrays), str), *arrays.values():
            header = io.BytesIO()
            npy_format.write_array_header_1_0(
                header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            )
            yield header.getvalue()
            data = array.ravel().view(np.uint8).data
            yield from (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
            size = header.tell() + len(data)
            yield bytes(_padded(size) - size)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
