"""Another column's rows, each prepared once and then mapped from the cache folder."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL
import simplejpeg
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column, InMemory, Rows
from pixfeed._dataset.columns.conditioning import ConditioningColumn
from pixfeed._dataset.columns.packed import PackedColumn, UnpackedColumn
from pixfeed._dataset.columns.pyramid import PyramidColumn
from pixfeed._dataset.columns.shelved import ShelvedColumn
from pixfeed._dataset.columns.stored import StoredColumn
from pixfeed._dataset.columns.uncut import UncutColumn
from pixfeed._io.cache_folder import CannotStoreError, note_use, unwritable
from pixfeed._io.row_store import RowStore
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError
from pixfeed._util.lazy import lazy
from pixfeed._util.version import VERSION

_PIECE = 1 << 24  # bytes prepared at a time


def cached(column: Column) -> Column:
    """The column behind a cache, unless it is as quick without one."""
    if isinstance(column, PyramidColumn):
        return PyramidColumn([cached(level) for level in column.levels])
    if (whole := column.uncut()) is not None:
        if isinstance(whole, UnpackedColumn):
            return column
        packed = PackedColumn(whole)
        return UncutColumn(column, UnpackedColumn(packed, CachedBuckets(packed)))
    shape, dtype = column.field
    is_stored = isinstance(column, ArrayColumn | CachedColumn | ShelvedColumn | StoredColumn)
    is_generated = not getattr(column, "worth_caching", True)
    is_quick = is_stored or is_generated or isinstance(column, ConditioningColumn)
    if is_quick or dtype.hasobject or 0 in shape:
        return column
    return CachedBuckets(column) if column.bucketing() else CachedColumn(column)


def caches_of(column: Column, rows: Rows) -> Iterator[tuple["CachedColumn", Rows]]:
    """The caches behind these sorted rows of a column that `cached` gave, each with its rows."""
    if isinstance(column, PyramidColumn):
        for level in column.levels:
            yield from caches_of(level, rows)
    elif isinstance(whole := column.uncut(), UnpackedColumn):
        yield from caches_of(whole.cache, rows)
    elif isinstance(column, CachedBuckets):
        yield from ((column.shelf(number), slots) for number, slots in column.shelves.split(rows))
    elif isinstance(column, CachedColumn):
        yield column, rows


def describe_caches(columns: Mapping[str, Column], source: str) -> None:
    """Tells `pixfeed cache list` what the caches of these columns are for."""
    for name, column in columns.items():
        is_shelved = column.bucketing() or column.uncut()
        rows = np.arange(len(column) if is_shelved else 0, dtype=np.int64)
        for cache, _ in caches_of(column, rows):
            note_use(cache.store.path, source, f"{name} {cache.field.dtype} {cache.field.shape}")


def bytes_to_fill(column: Column, rows: int) -> int:
    """At most how much room it takes to read this many rows of the column."""
    if isinstance(column, PyramidColumn):
        return sum(bytes_to_fill(level, rows) for level in column.levels)
    if isinstance(whole := column.uncut(), UnpackedColumn):
        return bytes_to_fill(whole.cache, rows)
    if isinstance(column, CachedBuckets):
        shelves = list(map(column.shelf, column.shelves.members))
        at_most = rows * max(shelf.row_size for shelf in shelves)
        return min(sum(bytes_to_fill(shelf, rows) for shelf in shelves), at_most)
    if not isinstance(column, CachedColumn):
        return 0
    absent = len(column) - column.store.count_stored()
    return min(rows * column.inner.rows_per_chunk, absent) * column.row_size


class CachedColumn(Column):
    """Where the cache cannot be written, it warns and goes on from the source."""

    def __init__(self, inner: Column, key: str | None = None) -> None:
        self.field, self.kind = inner.field, inner.kind
        self._key = key
        self.inner = inner
        self.row_size = math.prod(self.field.shape) * self.field.dtype.itemsize

    def __len__(self) -> int:
        return len(self.inner)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.inner, self._key)

    @lazy
    def store(self) -> RowStore:
        key = self._key or _key_of(self.inner)
        return RowStore(f"rows/{key}", len(self), self.row_size, salt=int(key[:8], 16))

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if found := self.in_memory(rows):
            found[0].take(rows, 0, out, "clip")
        else:
            self.inner.read_into(rows, out)

    def in_memory(self, rows: Rows) -> InMemory | None:
        store = self.store
        while len(missing := store.missing(rows)):
            if not store.writable:
                return None
            self._fill_some(store, missing)
        return store.rows.view(self.field.dtype).reshape(len(self), *self.field.shape), rows

    def lower_levels(self) -> Sequence[Column]:
        return [cached(level) for level in self.inner.lower_levels()]

    def name(self, row: int) -> str:
        return self.inner.name(row)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def source_version(self) -> str:
        return self.inner.source_version()

    def _fill_some(self, store: RowStore, missing: Rows) -> None:
        try:
            fill_some(self.inner, store, missing)
        except CannotStoreError as error:
            store.writable = False
            warnings.warn(f"{error} Going on without adding to it.", stacklevel=1)


class CachedBuckets(ShelvedColumn):
    """A cache for each bucket."""

    def __init__(self, source: Column) -> None:
        super().__init__(source)
        key, self._caches = _key_of(source), {}
        for number, rows in self.shelves.members.items():
            inner = self.shelves.rows_on(number, source)
            self._caches[number] = CachedColumn(inner, digest(key, inner.field.shape, rows))

    def shelf(self, number: int) -> CachedColumn:
        return self._caches[number]


def fill_some(source: Column, store: RowStore, missing: Rows) -> None:
    """Stores the first of these sorted rows, and any neighbours that are unpacked with them."""
    together, row_size = source.rows_per_chunk, store.rows.shape[1]
    chunks = np.unique(missing // together)[: max(_PIECE // (together * row_size), 1)]
    rows = (chunks[:, None] * together + np.arange(together)).ravel()
    rows = rows[rows < len(source)]
    try:
        values = source.read(rows)
    except BadRowError:
        if together == 1:
            raise
        rows = np.intersect1d(rows, missing)  # the bad row may be a mere neighbour
        values = source.read(rows)
    try:
        store.put(rows, values.reshape(len(rows), -1).view(np.uint8))
    except OSError as error:
        raise unwritable(error) from error


def _key_of(column: Column) -> str:
    decoders = VERSION, PIL.__version__, simplejpeg.__version__
    layout = column.field.shape, column.field.dtype.str
    return digest(column.fingerprint(), column.source_version(), column.kind, layout, decoders)
