"""Writes rows of some columns into shards, each of which has rows of one shape."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.items import sharing_items
from pixfeed._dataset.save.layout import MARK
from pixfeed._io.safetensors import SUFFIX, Tensor, laid_out
from pixfeed._io.shards import Items, as_bytes
from pixfeed._transforms.lazy.sources import Array, grouped
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

SHARD_BYTES = 1 << 30
_PIECE_BYTES, _PIECE_ROWS = 1 << 24, 256  # at most, for a thread at a time


class ShardWriter:
    """`index` gets the arrays that lead to the rows, and `finished` is called for each file."""

    def __init__(
        self, folder: Path, index: dict[str, Array], finished: Callable[[Path], None], threads: int
    ) -> None:
        self._folder, self._index, self._finished, self._threads = folder, index, finished, threads

    def write(self, stem: str, columns: Mapping[str, Column], rows: Rows) -> list[dict[str, Any]]:
        """Returns each shard's entry for the manifest."""
        entries: list[dict[str, Any]] = []
        with progress("Saving", len(rows)) as advance, _with_remedy():
            for places in _by_shard(columns, rows):
                name = f"{stem}-{len(entries):05}{SUFFIX}"
                self._index[f"{name}/rows"] = places
                entries.append(self._write_shard(name, columns, rows[places], advance))
                self._finished(self._folder / name)
        return entries

    def _write_shard(
        self, name: str, columns: Mapping[str, Column], rows: Rows, advance: Callable[[int], None]
    ) -> dict[str, Any]:
        step = min(max(_PIECE_BYTES // _row_bytes(columns, rows[0]), 1), _PIECE_ROWS)
        pieces = np.split(rows, range(step, len(rows), step))
        tensors, lengths = {}, {}
        for field, column in columns.items():
            shape = len(rows), *column.row_shape(int(rows[0]))
            if column.spec.padded:
                lengths[field] = np.concatenate([_lengths(column.read(some)) for some in pieces])
                tensors[f"{field}.lengths"] = Tensor((len(rows),), lengths[field].dtype)
                shape = int(lengths[field].sum()), *shape[2:]
            tensors[field] = Tensor(shape, column.spec.dtype)
        header, tensors = laid_out(tensors, MARK)

        @sharing_items()
        def read(some: Rows) -> dict[str, tuple[Array, Array]]:
            found = {f: _items(column, some, tensors[f]) for f, column in columns.items()}
            return {field: (items.array, items.checksums()) for field, items in found.items()}

        ends = {field: tensors[field].offset for field in columns}
        sums: dict[str, list[Array]] = {field: [] for field in columns}
        with (self._folder / name).open("wb") as out:
            out.write(header)
            for field, values in lengths.items():
                out.seek(tensors[f"{field}.lengths"].offset)
                out.write(values.data)
                self._index[f"{name}/lengths/{field}"] = values
            for some, piece in zip(pieces, ordered_map(read, pieces, self._threads), strict=True):
                for field, (values, checksums) in piece.items():
                    out.seek(ends[field])
                    ends[field] += out.write(as_bytes(values).reshape(-1).data)
                    sums[field].append(checksums)
                advance(len(some))
            out.flush()
            os.fsync(out.fileno())
        self._index |= {f"{name}/crc32/{f}": np.concatenate(each) for f, each in sums.items()}
        arrays = {f: {"shape": tensors[f].shape, "offset": tensors[f].offset} for f in columns}
        size = len(header) + sum(each.size for each in tensors.values())
        return {"file": name, "bytes": size, "fields": arrays}


@contextlib.contextmanager
def _with_remedy() -> Iterator[None]:
    try:
        yield
    except BadRowError as error:
        error.add_note(
            "A saved dataset has no bad rows. Mend it, or leave it out with data.select."
        )
        raise


def _row_bytes(columns: Mapping[str, Column], row: int) -> int:
    sizes = (math.prod(c.row_shape(int(row))) * c.spec.dtype.itemsize for c in columns.values())
    return max(sum(sizes), 1)


def _by_shard(columns: Mapping[str, Column], rows: Rows) -> Iterator[Rows]:
    """The places in `rows` of each shard's rows."""
    groups = np.zeros(len(rows), np.int64)
    for buckets in filter(None, (column.buckets for column in columns.values())):
        pairs = groups * len(buckets.sizes) + buckets.of_row[rows]
        groups = np.unique(pairs, return_inverse=True)[1]
    for _, places in grouped(groups) if columns else ():
        step = max(SHARD_BYTES // _row_bytes(columns, rows[places[0]]), 1)
        yield from np.split(places, range(step, len(places), step))


def _items(column: Column, rows: Rows, tensor: Tensor) -> Items:
    values = column.read(rows)
    if column.spec.padded:
        lengths = _lengths(values)
        return Items.packed(values[np.arange(values.shape[1]) < lengths[:, np.newaxis]], lengths)
    if values.shape[1:] != tensor.shape[1:]:
        raise DataError(
            f"{column.name(int(rows[0]))} is {values.shape[1:]}, but other rows are "
            f"{tensor.shape[1:]}. Give them one shape, or buckets, before save."
        )
    return Items.packed(values)


def _lengths(padded: Array) -> Rows:
    """Up to the last token that has any bit set."""
    used = as_bytes(padded).reshape(*padded.shape[:2], -1).any(axis=2)
    return np.asarray((used * np.arange(1, used.shape[1] + 1)).max(axis=1), np.int64)
