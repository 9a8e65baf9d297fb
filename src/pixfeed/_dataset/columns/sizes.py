"""The size of every image of a column, found once and kept in the cache folder."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Bucketing, Column
from pixfeed._io.index import Index, stored_index
from pixfeed._util.cores import usable_cores
from pixfeed._util.digest import digest
from pixfeed._util.progress import progress
from pixfeed._util.threads import thread_pool

_BATCH = 256  # rows
_MOST_THREADS = 8  # they wait for storage, and check PNGs without the GIL


def sizes_of(column: Column, source: str = "") -> Bucketing:
    """The rows by their own upright size, which is (0, 0) where a header cannot be read.

    If the headers must be scanned, `pixfeed cache list` shows the index under `source`.
    """
    sides = column.field.shape[-3:-1]
    if None not in sides:
        return Bucketing(np.array([sides], np.int64), np.broadcast_to(np.uint8(0), len(column)))
    if bucketing := column.bucketing():
        return bucketing
    key = digest("sizes", column.fingerprint(), column.source_version())
    return Bucketing(**stored_index(key, lambda: _scan(column), source))


def by_size(sizes: NDArray[np.int64]) -> Bucketing:
    """A bucket for each distinct (height, width)."""
    distinct, of_row = np.unique(sizes[:, 0] << 32 | sizes[:, 1], return_inverse=True)
    sides = np.stack(np.divmod(distinct, 1 << 32), axis=1)
    return Bucketing(sides, of_row.astype(np.min_scalar_type(-len(distinct) - 1)))


def _scan(column: Column) -> Index:
    sizes = np.zeros((len(column), 2), np.int64)

    def survey(start: int) -> int:
        rows = np.arange(start, min(start + _BATCH, len(sizes)), dtype=np.int64)
        sizes[rows] = column.survey(rows)
        return len(rows)

    with (
        progress("Reading the images' sizes", len(sizes)) as advance,
        thread_pool(min(usable_cores(), _MOST_THREADS), "sizes") as pool,
    ):
        for count in pool.map(survey, range(0, len(sizes), _BATCH)):
            advance(count)
    return by_size(sizes)._asdict()
