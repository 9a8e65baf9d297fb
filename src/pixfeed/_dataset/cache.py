"""`data.cache`: each row is prepared once, and then mapped from the cache folder."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import PIL
import simplejpeg

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.levels import PyramidColumn
from pixfeed._dataset.columns.stored import StoredColumn, bucket_columns, bucket_slots
from pixfeed._dataset.columns.text_slots import SlottedText, TextSlots
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import good_runs, run_pieces, warn_of_bad_rows
from pixfeed._dataset.items import sharing_items
from pixfeed._dataset.table import Table
from pixfeed._io.cache_folder import CannotStoreError, check_room, note_use, unwritable
from pixfeed._io.files import ByteRanges
from pixfeed._io.row_store import RowStore, StoreRemovedError
from pixfeed._io.shared import shared
from pixfeed._transforms.lazy.batch import LazyBatch, Reference
from pixfeed._transforms.lazy.executor import compute, each, interleave
from pixfeed._transforms.lazy.sources import ArrayRows, RaggedArrays
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, Message, warn
from pixfeed._util.lazy import lazy
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.version import VERSION

_FILLED_AT_ONCE = 1 << 24  # bytes
_MAX_PIECES = 1024  # of one column
_MIN_PIECE = 64  # rows
_SOME_ROWS = "keep fewer rows with cache(max_size=bytes)"


def cached_table(table: Table, fill: str | None, max_size: float | None) -> Table:
    """The table behind a cache, which is filled now if `fill` says where."""
    source = table.origin.source
    columns = {name: cached(table.storable_column(name, "cache")) for name in table.columns}
    if max_size is None:
        check_room(bytes_to_fill(columns.values(), len(table)), source, _SOME_ROWS)
    else:
        fresh = [column for name, column in columns.items() if column is not table.columns[name]]
        check_room(_limit(list(_cached_columns(fresh)), table, max_size), source, _SOME_ROWS)
    for name, column in columns.items():
        for cache in _all_caches(column):
            note_use(cache.store.path, source, f"{name} {column.spec.dtype} {cache.shape}")
    table = table.replace(columns=columns, cached=max_size is None)
    if fill is not None:
        _fill(table, fill)
    return table


def cached(column: Column) -> Column:
    """The column behind a cache, unless it is as quick without one."""
    if isinstance(column, PyramidColumn):
        return PyramidColumn([cached(level) for level in column.children])
    spec = column.spec
    is_stored = spec.kind == Kind.LATENT and spec.varies  # only encode makes such a column
    if is_stored or not column.worth_caching or 0 in spec.shape:
        return column
    if spec.dtype.hasobject:
        is_slow = column.runs_user_code
        return SlottedText(column, CachedColumn(TextSlots(column))) if is_slow else column
    return CachedColumn(column)


def _limit(columns: list["CachedColumn"], table: Table, max_size: float) -> int:
    """Has the columns keep the first rows that fit. Returns the bytes that are yet to be stored.

    Each row is read once an epoch, so to replace some by others would gain nothing.
    """
    rows = np.unique(table.selection.all_rows())
    if any(column.inner.rows_per_chunk > 1 for column in columns):  # neighbours are stored too
        rows = np.arange(rows[-1] + 1)
    sizes, absent = np.zeros((2, len(rows)), np.int64)
    for column in columns:
        split = column.buckets.split(rows) if column.buckets else [(0, np.arange(len(rows)), rows)]
        for bucket, places, slots in split:
            store = column.caches[bucket].store
            sizes[places] += store.row_sizes(slots)
            absent[places] += store.row_sizes(slots) * store.absent(slots)
    count = sizes.cumsum().searchsorted(max_size, "right")
    for column in columns:
        column.kept = int(rows[count - 1]) + 1 if count else 0
    return int(absent[:count].sum())


class CachedColumn(StoredColumn):
    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.rows_per_chunk = 1
        self.kept = len(inner)  # the rows from this one on are always read from `inner`

    def fetch(self, rows: Rows) -> LazyBatch:
        if self.kept == len(self) or (is_kept := rows < self.kept).all():
            return super().fetch(rows)
        kept, others = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        if not len(kept):
            return self.inner.fetch(rows)
        parts = [(kept, super().fetch(rows[kept])), (others, self.inner.fetch(rows[others]))]
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    @lazy
    def caches(self) -> dict[int, "BucketCache"]:
        spec, decoders = self.spec, (VERSION, PIL.__version__, simplejpeg.__version__)
        layout = spec.shape, spec.dtype.str
        key = digest(self.fingerprint(), self.source_version(), spec.kind, layout, decoders)
        members = self.buckets.members if self.buckets else {}
        return {
            bucket: BucketCache(rows, digest(key, members[bucket]) if members else key)
            for bucket, rows in bucket_columns(self.inner).items()
        }

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        """Those of the rows that are not cached yet."""
        ranges = self.inner.byte_ranges(rows[rows >= self.kept]) if self.kept < len(self) else []
        for bucket, slots in self.kept_slots(rows):
            cache = self.caches[bucket]
            ranges += cache.column.byte_ranges(slots[cache.store.absent(slots)])
        return ranges

    def kept_slots(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Each bucket that keeps any of these rows, and their slots."""
        rows = rows[rows < self.kept]
        return bucket_slots(self, rows) if len(rows) else iter(())

    def lower_levels(self) -> Sequence[Column]:
        levels = self.inner.lower_levels()
        return levels if self.kept < len(self) else [cached(level) for level in levels]

    def _fetch_slots(self, bucket: int, slots: Rows) -> LazyBatch:
        return self.caches[bucket].fetch(slots)


class BucketCache:
    """The rows of one bucket. Where they cannot be written, it warns and goes on without."""

    def __init__(self, column: Column, key: str) -> None:
        self.column = column
        self._key = key
        spec, rows = column.spec, np.arange(len(column), dtype=np.int64)
        if column.has_length_buckets:
            spec = spec.with_length(int(column.lengths(rows[:1])[0]))
        sides = [column.lengths(rows)] if spec.length_varies else []
        if spec.uncropped:  # the rows are stored whole, each at its own size
            sides.append(column.sizes(rows))
            spec = spec.with_size(None, None)
        elif spec.varies:
            spec = spec.with_size(*column.sizes(rows[:1])[0].tolist())
        self._sizes = shared(np.column_stack(sides)) if sides else None  # the sides that vary
        self.shape = spec.shape

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "store"}

    @lazy
    def store(self) -> RowStore:
        size = math.prod(filter(None, self.shape)) * self.column.spec.dtype.itemsize
        sizes = size if self._sizes is None else size * self._sizes.prod(axis=1)
        return RowStore(f"rows/{self._key}", len(self.column), sizes, int(self._key[:8], 16))

    def fetch(self, slots: Rows) -> LazyBatch:
        while len(missing := (store := self.store).missing(slots)):
            if not store.writable:
                return self.column.fetch(slots)
            try:
                self.fill_some(missing)
            except CannotStoreError as error:
                store.writable = False
                warn(Message(error, "Going on without adding to it."))
        dtype, name = self.column.spec.dtype, self.column.name
        if self._sizes is None:
            array = store.data.view(dtype).reshape(len(self.column), *self.shape)
            return LazyBatch(ArrayRows([array], name), slots)
        shapes = np.tile([side or 0 for side in self.shape], (len(slots), 1))
        shapes[:, [side is None for side in self.shape]] = self._sizes[slots]
        arrays = [
            row.view(dtype).reshape(shape)
            for row, shape in zip(store.rows(slots), shapes.tolist(), strict=True)
        ]
        source = RaggedArrays(arrays, lambda place: name(int(slots[place])))
        return LazyBatch(source, np.arange(len(slots), dtype=np.int64))

    def fill_some(self, missing: Rows) -> None:
        """Stores the first of these sorted slots, and the neighbours in their chunks."""
        store, together = self.store, self.column.rows_per_chunk
        count = max(_FILLED_AT_ONCE // (together * int(store.row_sizes(missing).max())), 1)
        chunks = np.unique(missing // together)[:count]
        slots = (chunks[:, None] * together + np.arange(together)).ravel()
        slots = slots[slots < len(self.column)]
        try:
            data = self._prepared(slots)
        except BadRowError:
            if together == 1:
                raise
            slots = np.intersect1d(slots, missing)  # the bad row may be a mere neighbour
            data = self._prepared(slots)
        try:
            store.put(slots, data)
        except StoreRemovedError:
            vars(self).pop("store", None)  # its next use makes it again
        except OSError as error:
            raise unwritable(error) from error

    def _prepared(self, slots: Rows) -> Any:
        batch = self.column.fetch(slots)
        if self._sizes is None:
            if self.column.runs_user_code and None in batch.shape:  # it may give any size
                size = self.shape[-3], self.shape[-2]
                batch = batch._replace(reference=Reference(self.column.name(0), size))
            return compute(batch).reshape(-1).view(np.uint8)
        return np.frombuffer(b"".join(row.tobytes() for row in each(batch)), np.uint8)


def caches_of(table: Table) -> Iterator[tuple[BucketCache, Rows]]:
    """The caches behind a table that `cached_table` gave, each with the sorted slots it shows."""
    rows = np.unique(table.selection.all_rows())
    for column in _cached_columns(table.columns.values()):
        yield from ((column.caches[n], slots) for n, slots in column.kept_slots(rows))


def bytes_to_fill(columns: Iterable[Column], rows: int) -> int:
    """At most how much room it takes to read this many rows of these columns."""
    total = 0
    for column in _cached_columns(columns):
        stores = [cache.store for cache in column.caches.values()]
        at_most = rows * column.inner.rows_per_chunk * max(store.largest_row for store in stores)
        total += min(sum(store.absent_bytes() for store in stores), at_most)
    return total


def _cached_columns(columns: Iterable[Column]) -> Iterator[CachedColumn]:
    for column in columns:
        if isinstance(column, PyramidColumn):
            yield from _cached_columns(column.children)
        elif isinstance(column, SlottedText):
            yield from _cached_columns([column.slots])
        elif isinstance(column, CachedColumn):
            yield column


def _all_caches(column: Column) -> Iterator[BucketCache]:
    return (cache for part in _cached_columns([column]) for cache in part.caches.values())


def _fill(table: Table, place: str) -> None:
    """Stores every readable row that the table shows."""
    job, pieces, total = _FillJob(), [], 0
    size = max(_MIN_PIECE, -(-len(table) // _MAX_PIECES))
    is_incomplete = False  # whether rows that the user's code makes are missing
    for cache, slots in caches_of(table):
        job.caches[key := cache.store.path.name] = cache
        if cache.column.runs_user_code:
            is_incomplete |= bool(cache.store.absent(slots).any())
            continue
        total += len(slots)
        chunks = slots // cache.column.rows_per_chunk  # two pieces would both unpack a shared one
        runs = np.split(slots, np.unique(chunks.searchsorted(chunks[::size]))[1:])
        pieces += [Piece(key, run) for run in runs if cache.store.absent(run).any()]
    if is_incomplete:
        job.together = [c for c in _cached_columns(table.columns.values()) if c.runs_user_code]
        key, rows = digest(*job.caches), np.unique(table.selection.all_rows())
        rows = rows[rows < max(column.kept for column in job.together)]
        pieces += [Piece(key, rows[start : start + size]) for start in range(0, len(rows), size)]
        total += len(rows)
    title = f"Caching {table.origin.source}"
    warn_of_bad_rows(run_pieces(job, pieces, place, title, total), title)
    for cache in job.caches.values():
        cache.store.refresh()


class _FillJob:
    gpus = 0

    def __init__(self) -> None:
        self.threads = cores_of_this_rank()
        self.caches: dict[str, BucketCache] = {}
        self.together: list[CachedColumn] = []  # filled side by side, to make each item once

    def run(self, piece: Piece) -> Faults:
        if piece.key not in self.caches:
            return self._run_together(piece.rows)
        cache, faults = self.caches[piece.key], Faults()

        def fill(slots: Rows) -> None:
            while len(slots := cache.store.missing(slots)):
                cache.fill_some(slots)

        cache.store.refresh()
        if len(slots := piece.rows[cache.store.absent(piece.rows)]):
            good_runs(fill, slots, faults)
        return faults

    def _run_together(self, rows: Rows) -> Faults:
        def fill(some: Rows) -> None:
            for column in self.together:
                column.fetch(some)

        faults = Faults()
        for cache in self.caches.values():
            cache.store.refresh()
        for start in range(0, len(rows), _MIN_PIECE):
            with sharing_items():
                good_runs(fill, rows[start : start + _MIN_PIECE], faults)
        return faults
