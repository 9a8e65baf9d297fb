"""Another column's rows, each prepared once and then mapped from the cache folder."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL
import simplejpeg
from numpy.typing import NDArray

from pixfeed import __version__
from pixfeed._columns.array import ArrayColumn
from pixfeed._columns.column import Column, Rows
from pixfeed._columns.generated import GeneratedColumn
from pixfeed._columns.pyramid import PyramidColumn
from pixfeed._digest import digest
from pixfeed._errors import BadRowError
from pixfeed._storage.cache_folder import unwritable
from pixfeed._storage.row_store import RowStore

_PIECE = 1 << 24  # bytes prepared at a time


def cached(column: Column) -> Column:
    """The column behind a cache, unless it is as quick without one."""
    if isinstance(column, PyramidColumn):
        return PyramidColumn([cached(level) for level in column.levels])
    shape, dtype = column.field
    is_quick = isinstance(column, ArrayColumn | CachedColumn | GeneratedColumn)
    if is_quick or dtype.hasobject or not math.prod(shape):
        return column
    return CachedColumn(column)


def bytes_to_fill(column: Column, rows: int) -> int:
    """At most how much room it takes to read this many rows of the column."""
    if isinstance(column, PyramidColumn):
        return sum(bytes_to_fill(level, rows) for level in column.levels)
    if not isinstance(column, CachedColumn):
        return 0
    absent = len(column) - column.store.count_stored()
    return min(rows * column.inner.rows_per_chunk, absent) * column.row_size


class CachedColumn(Column):
    """Where the cache cannot be written, it warns and goes on from the source."""

    def __init__(self, inner: Column) -> None:
        self.field, self.kind = inner.field, inner.kind
        self.inner = inner
        self.row_size = math.prod(self.field.shape) * self.field.dtype.itemsize

    def __len__(self) -> int:
        return len(self.inner)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.inner,)

    @functools.cached_property
    def store(self) -> RowStore:
        decoders = __version__, PIL.__version__, simplejpeg.__version__
        layout = self.field.shape, self.field.dtype.str
        key = digest(self.fingerprint(), self.stamp(), self.kind, layout, decoders)
        return RowStore(key, len(self), self.row_size)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        array = self.in_memory(rows)
        if array is None:
            self.inner.read_into(rows, out)
        else:
            array.take(rows, 0, out, "clip")

    def in_memory(self, rows: Rows) -> NDArray[Any] | None:
        store = self.store
        while len(missing := store.missing(rows)):
            if not store.writable:
                return None
            self._fill_some(store, missing)
        return store.rows.view(self.field.dtype).reshape(len(self), *self.field.shape)

    def lower_levels(self) -> Sequence[Column]:
        return [cached(level) for level in self.inner.lower_levels()]

    def name(self, row: int) -> str:
        return self.inner.name(row)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def stamp(self) -> str:
        return self.inner.stamp()

    def _fill_some(self, store: RowStore, missing: Rows) -> None:
        together = self.inner.rows_per_chunk
        chunks = np.unique(missing // together)[: max(_PIECE // (together * self.row_size), 1)]
        rows = (chunks[:, None] * together + np.arange(together)).ravel()
        rows = rows[rows < len(self)]
        try:
            values = self._prepare(rows)
        except BadRowError:
            if together == 1:
                raise
            rows = np.intersect1d(rows, missing)  # the bad row may be a mere neighbour
            values = self._prepare(rows)
        try:
            store.put(rows, values.reshape(len(rows), -1).view(np.uint8))
        except OSError as error:
            store.writable = False
            warnings.warn(f"{unwritable(error)} Going on without adding to it.", stacklevel=1)

    def _prepare(self, rows: Rows) -> NDArray[Any]:
        values = np.empty((len(rows), *self.field.shape), self.field.dtype)
        self.inner.read_into(rows, values)
        return values
