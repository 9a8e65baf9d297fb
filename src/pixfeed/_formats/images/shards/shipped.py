"""Shards' indexes in a folder of the user's, from which another machine takes them.

A copy of a shard has another path and time, so its index is found by the shard's name, its size
and samples of its bytes. A file is the index's arrays, and then their CRC-32.
"""

import io
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed._formats.images.shards.scan import DETAILS, MAX_KEPT, VERSION, ShardIndex
from pixfeed._io.archives import PLACE
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, pack_json, read_arrays, unpack_json, write_arrays
from pixfeed._io.sources import list_source
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.errors import DataError

_SAMPLES, _SAMPLE_BYTES = 4, 1 << 14
_TAR_HEADER = 512
# NumPy parses the text of a dtype as Python.
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    RecursionError,
    SyntaxError,
    zlib.error,
)
_BYTES = np.dtype(np.uint8)
_DTYPES = {"text": _BYTES, "bounds": np.dtype("<i8"), "places": PLACE, "details": DETAILS}
_DTYPES |= {"kept": _BYTES, "summary": _BYTES, "origin": _BYTES}


def ship(shard: File, index: ShardIndex, folder: Path) -> int:
    """Writes the index, and returns its size."""
    origin = pack_json([digest(shard.path), shard.modified, _sampled_texts(shard, index)])
    write_arrays(out := io.BytesIO(), index.arrays | {"origin": origin})
    out.write(zlib.crc32(out.getvalue()).to_bytes(4, "little"))
    path = folder / _name(shard)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(out.getvalue())
    partial.replace(path)
    return out.tell()


class Shipped:
    """A folder of indexes. It can be pickled."""

    def __init__(self, folder: str, storage_options: Mapping[str, Any]) -> None:
        self._files = list_source([folder], storage_options).files
        self._numbers = {name.rpartition("/")[2]: i for i, name in enumerate(self._files.names)}

    def find(self, shard: File) -> Index | None:
        if (number := self._numbers.get(_name(shard))) is None:
            return None
        file = self._files[number]
        index, path, modified, texts = parse(file.read(0, file.size), str(file))
        if path == digest(shard.path) and shard.modified >= 0:
            return index if shard.modified == modified else None
        return index if _sampled_texts(shard, ShardIndex(index)) == texts else None


def parse(data: bytes, name: str) -> tuple[Index, str, int, str]:
    """The index; and of its shard, a digest of the path, the version and `_sampled_texts`."""
    try:
        if zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
            raise ValueError("its checksum is wrong")
        index = read_arrays(np.frombuffer(data, np.uint8)[:-4])
        if {key: (a.dtype, a.ndim) for key, a in index.items()} != {
            key: (dtype, 1) for key, dtype in _DTYPES.items()
        } or not _is_sound(ShardIndex(index)):
            raise ValueError("its arrays do not fit together")
        path, modified, texts = unpack_json(index.pop("origin"))
    except _PARSE_ERRORS as error:
        raise DataError(
            f"The index {name} is damaged ({error}). Copy it again, or delete it."
        ) from error
    return index, path, modified, texts


def _is_sound(index: ShardIndex) -> bool:
    names, details, summary = index.names, index.arrays["details"], index.summary
    count = len(index.places)
    return bool(
        len(names) == len(details) == count
        and (names.bounds[0], names.bounds[-1]) == (0, len(names.buffer))
        and (names.bounds[1:] > names.bounds[:-1]).all()
        and (details["start"] <= details["stop"]).all()
        and details["stop"].max(initial=0) <= MAX_KEPT
        and details["stop"].max(initial=0) <= len(index.kept().buffer)
        and type(summary["clutter"]) is int
        and summary["damage"] is None
        and all(
            (type(tar), type(start), type(stop)) == (str, int, int) and 0 <= start <= stop <= count
            for tar, start, stop in summary["inner_tars"]
        )
    )


def _sampled_texts(shard: File, index: ShardIndex) -> str:
    """A digest of a few sidecars with their headers. New captions seldom change a tar's size."""
    details, places = index.arrays["details"], index.places
    starts, sizes = places["offset"].astype(np.int64), places["size"].astype(np.int64)
    is_kept = (details["stop"] - details["start"] == sizes) & (sizes > 0)
    texts = np.flatnonzero(is_kept & (starts >= _TAR_HEADER) & (starts <= shard.size - sizes))
    if not len(texts):
        return ""
    # Neighbours are taken too, since a sample may have several kinds of sidecar.
    chosen = np.add.outer(evenly_spaced(len(texts), _SAMPLES), np.arange(-1, 2))
    texts = texts[np.unique(chosen.clip(0, len(texts) - 1))]
    offsets, lengths = starts[texts] - _TAR_HEADER, sizes[texts] + _TAR_HEADER
    return digest(FileSet.of([shard]).read(texts * 0, offsets, lengths).buffer)


def _name(shard: File) -> str:
    size = min(shard.size, _SAMPLE_BYTES)
    offsets = evenly_spaced(shard.size - size + 1, _SAMPLES)
    sample = FileSet.of([shard]).read(offsets * 0, offsets, offsets * 0 + size)
    return f"{shard.name[:200]}.{digest(VERSION, shard.size, sample.buffer)[:16]}.index"
