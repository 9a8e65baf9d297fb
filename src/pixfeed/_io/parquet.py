"""Parquet and Arrow shards, and the encoded images in one of their columns.

To read one row, Parquet must decompress its whole row group. So each shard's images are copied
once into the cache folder, end to end and followed by a table of their sizes. Those of a local,
uncompressed Arrow file are read where they lie.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.compressed import damaged, store_expansion
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import stored_index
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
        import pyarrow.ipc
        import pyarrow.parquet
    except ImportError as error:
        raise DataError(
            "Reading Parquet or Arrow needs pyarrow. Run: pip install pyarrow"
        ) from error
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


class ParquetShard:
    def __init__(self, parquet: Any) -> None:
        self.schema, self.num_rows = parquet.schema_arrow, parquet.metadata.num_rows
        self._parquet = parquet

    def read(self, keys: list[str]) -> Any:
        return self._parquet.read(keys, use_threads=False)

    def pieces(self, key: str, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
        batches = self._parquet.iter_batches(rows, columns=[key], use_threads=False)
        return (batch.column(0) for batch in batches)


class ArrowShard:
    """A stream or a file of Arrow's IPC format. Its arrays are views of the mapped file."""

    def __init__(self, file: File) -> None:
        pa = arrow()
        self.buffer = pa.py_buffer(file.mapped)
        is_file = file.read(0, 6) == b"ARROW1"
        self._table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(self.buffer).read_all()
        self.schema, self.num_rows = self._table.schema, self._table.num_rows

    def read(self, keys: list[str]) -> Any:
        table = self._table.select(keys)
        table.validate(full=True)  # Arrow trusts the offsets in a file
        return table

    def pieces(self, key: str, rows: int = 1 << 16) -> Iterator[Any]:
        return (batch.column(0) for batch in self.read([key]).to_batches(rows))


@contextlib.contextmanager
def open_shard(file: File) -> Iterator[ParquetShard | ArrowShard]:
    """Arrow's errors within the block are reported as damage to the file."""
    if not _is_arrow(file):
        with open_parquet(file) as parquet:
            yield ParquetShard(parquet)
        return
    pa = arrow()
    try:
        yield ArrowShard(file)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged(str(file), error) from error


def _is_arrow(file: File) -> bool:
    return file.read(0, 4) in (b"ARRO", b"\xff\xff\xff\xff")


def is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def list_lengths(files: FileSet, key: str) -> NDArray[np.int64]:
    """For each row of a column of lists. A null is empty."""

    def count() -> dict[str, NDArray[np.int64]]:
        lengths = [np.empty(0, np.int64)]
        for file in files:
            with open_shard(file) as shard:
                for values in _pieces(shard, key, file):
                    if not is_list(values.type):
                        raise DataError(f"{key!r} in {file} holds no lists, unlike in {files[0]}.")
                    lengths.append(values.value_lengths().fill_null(0).to_numpy())
        return {"lengths": np.concatenate(lengths)}

    return stored_index(digest("lists", files.source_version(), key), count, files.root)["lengths"]


def binary_spans(values: Any) -> Spans:
    """A copy of an Arrow array of strings or bytes, end to end. A null becomes empty."""
    values = values.cast(arrow().large_binary()).fill_null(b"")
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    buffer = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].copy()
    return Spans(buffer, bounds[:-1] - bounds[0], bounds[1:] - bounds[0])


class _Cells(NamedTuple):
    """Where the images of one shard lie."""

    file: File
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    kinds: NDArray[np.uint8]


class ParquetImages(ByteRows):
    """A column of bytes, or of structs that have `bytes` or else the `path` of a file.

    In a column of lists of those, each item is a row.
    """

    def __init__(self, sources: FileSet, key: str, are_lists: bool = False) -> None:
        self._sources = sources
        self._key = key
        self._noun = "item" if are_lists else "row"
        with progress(f"Expanding {key!r} in {sources.root}", int(sources.sizes.sum())) as advance:
            shards = []
            for source in sources:
                shards.append(_in_place(source, key) or _table(_copy(source, key)))
                advance(source.size)
        files, *tables = zip(*shards, strict=True)
        self._copies = FileSet.of(files)
        self._first_rows = np.cumsum([0, *(len(shard.sizes) for shard in shards)])
        self._offsets, self._sizes, self._kinds = map(np.concatenate, tables)

    @property
    def is_null(self) -> NDArray[np.bool_]:
        return np.asarray(self._kinds == _NULL)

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
        place = f"{self._noun} {row - self._first_rows[number]}"
        return f"{self._key!r} in {place} of {self._sources[number]}"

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


def _pieces(shard: ParquetShard | ArrowShard, key: str, source: File) -> Iterator[Any]:
    if key not in shard.schema.names:
        raise DataError(f"{source} has no column {key!r}. Give shards of one dataset.")
    rows = 0
    for values in shard.pieces(key):
        rows += len(values)
        yield values
    if rows != shard.num_rows:
        raise ValueError(f"{rows:,} of its {shard.num_rows:,} rows can be read")


def _parts(values: Any) -> tuple[list[Any], NDArray[np.uint8]]:
    """The arrays of the bytes and perhaps the paths, and which of them each image has."""
    pa = arrow()
    parts = [values := values.flatten() if is_list(values.type) else values]
    if pa.types.is_struct(values.type):
        parts = [pa.compute.struct_field(values, name) for name in ("bytes", "path")]
    present = [part.is_valid().to_numpy(zero_copy_only=False) for part in parts]
    return parts, np.select(present, [_BYTES, _PATH][: len(parts)], _NULL).astype(np.uint8)


def _cells(source: File, key: str) -> Iterator[tuple[Spans, NDArray[np.uint8]]]:
    pa = arrow()
    with open_shard(source) as shard:
        for parts, kinds in map(_parts, _pieces(shard, key, source)):
            merged = pa.compute.coalesce(*(part.cast(pa.large_binary()) for part in parts))
            yield binary_spans(merged), kinds


def _in_place(source: File, key: str) -> _Cells | None:
    """None unless all bytes lie in the file as they are."""
    if source.is_remote or not _is_arrow(source):
        return None
    pa, found = arrow(), [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint8))]
    with open_shard(source) as shard:
        assert isinstance(shard, ArrowShard)
        for (values, *_), kinds in map(_parts, _pieces(shard, key, source)):
            width = {pa.binary(): np.int32, pa.large_binary(): np.int64}.get(values.type)
            if width is None or _PATH in kinds or not len(values):
                return None
            _, offsets, data = values.buffers()
            start = data.address - shard.buffer.address if data else 0
            if not 0 <= start <= source.size:  # it was decompressed
                return None
            bounds = np.frombuffer(offsets, width, values.offset + len(values) + 1)[values.offset :]
            bounds = start + bounds.astype(np.int64)
            found.append((bounds[:-1], np.diff(bounds) * (kinds == _BYTES), kinds))
    return _Cells(source, *map(np.concatenate, zip(*found, strict=True)))


def _table(copy: File) -> _Cells:
    rows = int(np.frombuffer(copy.read(max(copy.size - 8, 0), 8).ljust(8), np.int64)[0])
    start = copy.size - 8 - 9 * rows
    if 0 <= start < copy.size:
        table = copy.read(start, 9 * rows)
        sizes = np.frombuffer(table, np.int64, rows)
        if sizes.sum() == start and sizes.min(initial=0) == 0:
            kinds = np.frombuffer(table[8 * rows :], np.uint8)
            return _Cells(copy, np.cumsum(sizes) - sizes, sizes, kinds)
    raise DataError(f"{copy}, in the cache folder, is damaged. Delete it: it will be made again.")
