"""The encoded images in a column of Parquet shards.

To read one row, Parquet must decompress its whole row group. So each shard's images are copied
once into the cache folder, end to end and followed by a table of their sizes.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.compressed import damaged, store_expansion
from pixfeed._io.files import File, FileSet
from pixfeed._io.packed import Spans
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.progress import progress

_VERSION = 1
_BYTES, _PATH, _NULL = range(3)  # what is stored for a row
_ROWS_AT_ONCE = 128


def arrow() -> Any:
    """The pyarrow module, which is an optional dependency and slow to import."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError as error:
        raise DataError("Reading Parquet needs pyarrow. Run: pip install pyarrow") from error
    return pyarrow


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[Any]:
    """A `ParquetFile`. Arrow's errors within the block are reported as damage to the file."""
    pa = arrow()
    with file.open() as stream:
        try:
            yield pa.parquet.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(str(file), error) from error


def binary_spans(values: Any) -> Spans:
    """A copy of an Arrow array of strings or bytes, end to end. A null becomes empty."""
    values = values.cast(arrow().large_binary()).fill_null(b"")
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    buffer = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].copy()
    return Spans(buffer, bounds[:-1] - bounds[0], bounds[1:] - bounds[0])


class ParquetImages(ByteRows):
    """A column of bytes, or of structs that have `bytes` or else the `path` of a file."""

    def __init__(self, sources: FileSet, key: str) -> None:
        self._sources = sources
        self._key = key
        with progress(f"Expanding {key!r} in {sources.root}", int(sources.sizes.sum())) as advance:
            copies = []
            for source in sources:
                copies.append(_copy(source, key))
                advance(source.size)
        self._copies = FileSet.of(copies)
        tables = [_table(copy) for copy in copies]
        self._first_rows = np.cumsum([0, *(len(sizes) for sizes, _ in tables)])
        self._offsets = np.concatenate([np.cumsum(sizes) - sizes for sizes, _ in tables])
        self._sizes, self._kinds = map(np.concatenate, zip(*tables, strict=True))

    def __len__(self) -> int:
        return len(self._sizes)

    def read(self, rows: NDArray[np.int64]) -> Spans:
        spans, kinds = self._stored(rows), self._kinds[rows]
        if not kinds.any():
            return spans
        return Spans.of(
            bytes(data) if kind == _BYTES else self._read_linked(row, data)
            for row, kind, data in zip(rows.tolist(), kinds.tolist(), spans, strict=True)
        )

    def name(self, row: int) -> str:
        number = self._shard_of(row)
        return f"{self._key!r} in row {row - self._first_rows[number]} of {self._sources[number]}"

    def fingerprint(self) -> str:
        rows = evenly_spaced(len(self), 16)
        sample = (bytes(data[len(data) // 2 :][:4096]) for data in self._stored(rows))
        return digest(self._key, self._sizes, *sample)

    def source_version(self) -> str:
        rows, versions = np.flatnonzero(self._kinds == _PATH), []
        for row, path in zip(rows.tolist(), self._stored(rows), strict=True):
            with contextlib.suppress(BadRowError):  # reported when the row is asked for
                versions.append(self._linked_file(row, path).source_version())
        return digest(self._sources.source_version(), *versions)

    def _shard_of(self, rows: Any) -> Any:
        return np.searchsorted(self._first_rows, rows, "right") - 1

    def _stored(self, rows: NDArray[np.int64]) -> Spans:
        return self._copies.read(self._shard_of(rows), self._offsets[rows], self._sizes[rows])

    def _read_linked(self, row: int, path: memoryview) -> bytes:
        if self._kinds[row] == _NULL:
            raise BadRowError(f"{self.name(row)} is null. Remove that row.")
        file = self._linked_file(row, path)
        return file.read(0, file.size)

    def _linked_file(self, row: int, stored_path: memoryview) -> File:
        """The file at a path that is relative to the shard's folder or to the dataset's."""
        path, root = str(stored_path, "utf-8", "replace"), os.path.join(self._sources.root, "")
        folders = os.path.dirname(self._sources.names[self._shard_of(row)]), ""
        base = os.path.join(os.path.normpath(root), "")
        places = [os.path.normpath(os.path.join(base, folder, path)) for folder in folders]
        inside = [place[len(base) :] for place in places if place.startswith(base)]
        if found := next(filter(None, map(self._sources.find, inside)), None):
            return found
        raise BadRowError(
            f"{self.name(row)} has no bytes, and its path {path!r} "
            f"{'names no file in' if inside else 'leads outside'} {root}. Put the file there, or "
            "write the Parquet files with the images embedded."
        )


def _copy(source: File, key: str) -> File:
    def blocks() -> Iterator[bytes | memoryview]:
        sizes, kinds = [np.empty(0, np.int64)], [np.empty(0, np.uint8)]
        for spans, batch_kinds in _cells(source, key):
            yield spans.buffer.data
            sizes.append(spans.stops - spans.starts)
            kinds.append(batch_kinds)
        for table in np.concatenate(sizes), np.concatenate(kinds), np.int64(sum(map(len, kinds))):
            yield table.tobytes()

    return store_expansion(digest(_VERSION, source.source_version(), key), str(source), blocks())


def _cells(source: File, key: str) -> Iterator[tuple[Spans, NDArray[np.uint8]]]:
    pa, rows = arrow(), 0
    with open_parquet(source) as parquet:
        if key not in parquet.schema_arrow.names:
            raise DataError(f"{source} has no column {key!r}. Give shards of one dataset.")
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[key], use_threads=False):
            values = batch.column(0)
            parts = [values]
            if pa.types.is_struct(values.type):
                parts = [pa.compute.struct_field(values, name) for name in ("bytes", "path")]
            present = [part.is_valid().to_numpy(zero_copy_only=False) for part in parts]
            kinds = np.select(present, [_BYTES, _PATH][: len(parts)], _NULL).astype(np.uint8)
            merged = pa.compute.coalesce(*(part.cast(pa.large_binary()) for part in parts))
            rows += len(kinds)
            yield binary_spans(merged), kinds
        if rows != parquet.metadata.num_rows:
            raise ValueError(f"{rows:,} of its {parquet.metadata.num_rows:,} rows can be read")


def _table(copy: File) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Each row's size, and what is stored for it."""
    rows = int(np.frombuffer(copy.read(max(copy.size - 8, 0), 8).ljust(8), np.int64)[0])
    start = copy.size - 8 - 9 * rows
    if 0 <= start < copy.size:
        table = copy.read(start, 9 * rows)
        sizes = np.frombuffer(table, np.int64, rows)
        if sizes.sum() == start and sizes.min(initial=0) == 0:
            return sizes, np.frombuffer(table[8 * rows :], np.uint8)
    raise DataError(f"{copy}, in the cache folder, is damaged. Delete it: it will be made again.")
