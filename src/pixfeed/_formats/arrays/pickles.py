"""Pickled arrays, such as downsampled ImageNet's batches. Each is expanded into the cache once."""

import re

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.expansion import expanded_arrays
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent
from pixfeed._formats.arrays.unpickler import unpickle_arrays
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.compressed import expanded
from pixfeed._io.files import File, FileSet
from pixfeed._util.digest import digest

NAME = "pickled arrays"

# A protocol and a first opcode. Protocols 0 and 1 have no mark: they open some lists and tuples,
# and then a dict or an array.
_START = re.compile(
    rb"(?s)\x80[\x02-\x05](\x95.{8})?[}\](c\x8c][^\0]"
    rb"|(\(|lp\d\n|\]q.){0,8}(\(dp\d\n|}q[\0-\x08]|cnumpy\._?core\.|ccollections\nOrderedDict\n)"
)


def recognises(head: bytes, file: File) -> bool:
    return _START.match(head) is not None


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, file in in_order(files, request):
        entries += entries_in(Extent.of(expanded(file)), str(file), split_mentioned(name))
    return read_named(entries, request)


def entries_in(extent: Extent, name: str, split: str | None) -> list[Entry]:
    """The arrays of the pickle that fills this extent. `name` is for messages."""
    arrays = expanded_arrays(
        digest("pickle", extent.file.source_version(), extent.offset),
        name,
        lambda: unpickle_arrays(extent.read(extent.size), name),
    )
    return [Entry(key, array, split) for key, array in arrays.items()]
