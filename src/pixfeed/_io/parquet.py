"""Parquet and Arrow shards behind one interface. Of a remote one, only what is used is fetched."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.compressed import damaged
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import stored_index
from pixfeed._io.packed import Spans
from pixfeed._io.sparse_copy import Parts, SparseCopy, sparse_copy
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError

_ROWS_AT_ONCE = 128
_USUAL_FOOTER, _USUAL_MESSAGE = 1 << 16, 1 << 12  # bytes; a longer one takes a second request
_CONTINUATION = b"\xff\xff\xff\xff"  # starts each message of an Arrow stream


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
    with file.open() as stream, _reporting_damage(file):
        yield _parquet_file(stream)


class ParquetShard:
    """`copy` is what the `ParquetFile` reads, if the file is remote."""

    def __init__(self, parquet: Any, copy: SparseCopy | None = None) -> None:
        self.schema, self.num_rows = parquet.schema_arrow, parquet.metadata.num_rows
        _check_names(self.schema)
        self._parquet, self._copy = parquet, copy

    @property
    def groups(self) -> list[Any]:
        """The metadata of each row group."""
        return list(map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups)))

    def chunks(self, group: Any, keys: Iterable[str]) -> list[Any]:
        """The metadata of all that a row group stores for these columns."""
        starts = tuple(f"{key}." for key in keys)
        chunks = map(group.column, range(group.num_columns))
        return [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(starts)]

    def read(self, keys: list[str]) -> Any:
        self._fetch(range(self._parquet.num_row_groups), keys, keep=True)
        table = self._parquet.read(keys, use_threads=False)
        for column in table.columns:
            _check_count(len(column), self.num_rows)
        return table

    def pieces(self, key: str, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
        for number in range(self._parquet.num_row_groups):
            yield from self.group_pieces(key, number, rows)

    outlines = pieces

    def group_pieces(self, key: str, number: int, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
        self._fetch([number], [key], keep=False)
        batches = self._parquet.iter_batches(rows, [number], [key], use_threads=False)
        return (batch.column(0) for batch in batches)

    def _fetch(self, numbers: Iterable[int], keys: list[str], keep: bool) -> None:
        if self._copy:
            groups = map(self._parquet.metadata.row_group, numbers)
            chunks = (chunk for group in groups for chunk in self.chunks(group, keys))
            self._copy.fetch(map(_range_of, chunks), keep=keep)


class ArrowShard:
    """A stream or a file of Arrow's IPC format. Its arrays are views of `data`, unless compressed.

    `copy` is where that comes from, if the file is remote.
    """

    def __init__(self, data: NDArray[np.uint8], copy: SparseCopy | None = None) -> None:
        pa = arrow()
        self._buffer, self._copy = pa.py_buffer(data), copy
        if data[:6].tobytes() == b"ARROW1":
            self._table = pa.ipc.open_file(self._buffer).read_all()
        else:
            self._table = pa.ipc.open_stream(self._buffer).read_all()
        self.schema, self.num_rows = self._table.schema, self._table.num_rows
        _check_names(self.schema)

    def read(self, keys: list[str]) -> Any:
        table = self._table.select(keys)
        self._fetch(_buffers(table), keep=True)
        table.validate(full=True)  # Arrow trusts the offsets in a file
        return table

    def pieces(self, key: str, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
        for chunk in self._table.column(key).chunks:
            self._fetch(filter(None, chunk.buffers()), keep=False)
            chunk.validate(full=True)
            yield from (chunk.slice(start, rows) for start in range(0, len(chunk), rows))

    def outlines(self, key: str) -> Iterator[Any]:
        """A column of images in pieces, whose bytes may not have been fetched."""
        table = self._table.select([key])
        skipped = {self.offset_of(_content(chunk)) for chunk in table.column(0).chunks}
        self._fetch((b for b in _buffers(table) if self.offset_of(b) not in skipped), keep=True)
        table.validate(full=True)
        yield from table.column(0).chunks

    def offset_of(self, buffer: Any) -> int | None:
        """Within the file. None if it is empty, or was decompressed."""
        offset = buffer.address - self._buffer.address if buffer else -1
        return offset if 0 <= offset < self._buffer.size else None

    def is_in_place(self) -> bool:
        self._table.validate()
        return None not in map(self.offset_of, _buffers(self._table))

    def _fetch(self, buffers: Iterable[Any], keep: bool) -> None:
        if self._copy:
            self._copy.fetch({(self.offset_of(b) or 0, b.size) for b in buffers}, keep=keep)


Shard = ParquetShard | ArrowShard


@contextlib.contextmanager
def open_shard(file: File) -> Iterator[Shard]:
    """Arrow's errors within the block are reported as damage to the file."""
    if file.is_remote:
        with sparse_copy(file) as copy, _reporting_damage(file):
            yield _remote_arrow(copy) if is_arrow(file) else _remote_parquet(copy)
    elif is_arrow(file):
        with _reporting_damage(file):
            yield ArrowShard(file.mapped)
    else:
        with open_parquet(file) as parquet:
            yield ParquetShard(parquet)


def is_arrow(file: File) -> bool:
    return file.read(0, 4) in (b"ARRO", _CONTINUATION)


def footer(file: File) -> bytes:
    """Of a Parquet file, with its length and the final magic bytes."""
    tail = file.read(max(file.size - _USUAL_FOOTER, 0), _USUAL_FOOTER)
    length = 8 + int.from_bytes(tail[-8:-4], "little")
    if len(tail) < length <= file.size and tail.endswith(b"PAR1"):
        return file.read(file.size - length, length - len(tail)) + tail
    return tail[-length:]


def checked_pieces(pieces: Iterable[Any], rows: int) -> Iterator[Any]:
    found = 0
    for values in pieces:
        found += len(values)
        yield values
    _check_count(found, rows)


def check_column(shard: Shard, key: str, file: File) -> None:
    if key not in shard.schema.names:
        raise DataError(f"{file} has no column {key!r}. Give shards of one dataset.")


def is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def list_lengths(files: FileSet, key: str) -> NDArray[np.int64]:
    """For each row of a column of lists. A null is empty."""

    def count() -> dict[str, NDArray[np.int64]]:
        lengths = [np.empty(0, np.int64)]
        for file in files:
            with open_shard(file) as shard:
                check_column(shard, key, file)
                for values in checked_pieces(shard.outlines(key), shard.num_rows):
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


def _check_names(fields: Any) -> None:
    """They are decoded only when they are asked for, which may fail."""
    for _name, kind in ((field.name, field.type) for field in fields):
        _check_names([kind.field(i) for i in range(kind.num_fields)])


def _check_count(found: int, rows: int) -> None:
    """Arrow ends without an error where some pages are damaged."""
    if found != rows:
        raise ValueError(f"{found:,} of {rows:,} rows can be read")


@contextlib.contextmanager
def _reporting_damage(file: File) -> Iterator[None]:
    pa = arrow()
    try:
        yield
    except (pa.ArrowException, EOFError, OSError, ValueError) as error:
        raise damaged(str(file), error) from error


def _parquet_file(source: Any) -> Any:
    return arrow().parquet.ParquetFile(
        source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _remote_parquet(copy: SparseCopy) -> ParquetShard:
    def read_footer() -> Parts:
        data = footer(copy.file)
        return [(copy.file.size - len(data), data)]

    copy.put(copy.kept("footer", read_footer))
    return ParquetShard(_parquet_file(arrow().BufferReader(copy.data)), copy)


def _range_of(chunk: Any) -> tuple[int, int]:
    """A chunk starts with its dictionary. Writers give 0 for a page that it lacks."""
    starts = chunk.dictionary_page_offset, chunk.data_page_offset
    return min(filter(None, starts), default=0), chunk.total_compressed_size


def _remote_arrow(copy: SparseCopy) -> ArrowShard:
    """The messages' headers tell where each array lies. A compressed file is downloaded whole."""
    with contextlib.suppress(arrow().ArrowException, OSError, ValueError):
        copy.put(copy.kept("messages", functools.partial(_message_headers, copy)))
        if (shard := ArrowShard(copy.data, copy)).is_in_place():
            return shard
    return ArrowShard(copy.file.mapped)


def _message_headers(copy: SparseCopy) -> Parts:
    """All of an Arrow file but the bodies of its record batches. Each takes a request."""
    pa, file = arrow(), copy.file
    position = 8 if (head := file.read(0, 8)).startswith(b"ARROW1") else 0
    yield 0, head
    while (head := file.read(position, _USUAL_MESSAGE)).startswith(_CONTINUATION):
        if not (length := int.from_bytes(head[4:8], "little")):  # the end of the stream
            break
        head = head[: 8 + length] if 8 + length <= len(head) else file.read(position, 8 + length)
        copy.put([(position, head)])
        message = pa.ipc.read_message(reader := pa.BufferReader(copy.data[position:]))
        yield (
            position,
            head if message.type == "record batch" else file.read(position, reader.tell()),
        )
        position += reader.tell()
    yield position, file.read(position, file.size)


def _buffers(table: Any) -> Iterator[Any]:
    """Those that are not empty."""
    return (b for column in table.columns for chunk in column.chunks for b in chunk.buffers() if b)


def _content(values: Any) -> Any:
    """The buffer with the bytes of a column of images, if they can be read in place."""
    values = values.values if is_list(values.type) else values
    values = values.field("bytes") if arrow().types.is_struct(values.type) else values
    return None if arrow().types.is_binary_view(values.type) else values.buffers()[-1]
