"""`data.cache(fill=...)`."""

from collections.abc import Iterable, Iterator

import numpy as np

from pixfeed._dataset.columns.cached import CachedColumn, caches_of, fill_some
from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.pieces import run_pieces, warn_of, without_bad_rows
from pixfeed._dataset.selection import Selection
from pixfeed._io.row_store import RowStore
from pixfeed._util.ranks import cores_of_this_rank

_PIECES = 1024  # of one column, at most
_SMALLEST_PIECE = 64  # rows


def fill_caches(columns: Iterable[Column], view: Selection, place: str, source: str) -> None:
    """Stores every readable row that the view shows."""
    shown = np.unique(view(np.arange(view.length, dtype=np.int64)))
    size = max(_SMALLEST_PIECE, -(-len(shown) // _PIECES))
    job, pieces, total = _Filling(), [], 0
    for column in columns:
        for cache, rows in caches_of(column, shown):
            store, total = cache.store, total + len(rows)
            job.caches[store.path.name] = cache.inner, store
            unfinished = (some for some in _split(cache, rows, size) if store.absent(some).any())
            pieces += [Piece(store.path.name, some) for some in unfinished]
    title = f"Caching {source}"
    warn_of(run_pieces(job, pieces, place, title, total), title)
    for _, store in job.caches.values():
        store.refresh()


def _split(cache: CachedColumn, rows: Rows, size: int) -> Iterator[Rows]:
    """About `size` rows at a time, and never through a chunk, which both sides would unpack."""
    chunks = rows // cache.inner.rows_per_chunk
    yield from np.split(rows, np.unique(chunks.searchsorted(chunks[::size]))[1:])


class _Filling:
    gpus = 0

    def __init__(self) -> None:
        self.threads = cores_of_this_rank()
        self.caches: dict[str, tuple[Column, RowStore]] = {}

    def run(self, piece: Piece) -> Faults:
        source, store = self.caches[piece.key]

        def fill(rows: Rows) -> None:
            while len(rows := store.missing(rows)):
                fill_some(source, store, rows)

        faults: Faults = []
        store.refresh()
        if len(rows := piece.rows[store.absent(piece.rows)]):
            without_bad_rows(fill, rows, faults)
        return faults
