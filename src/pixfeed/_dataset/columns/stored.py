"""Rows that are mapped from the cache folder: cached pixels, and encoders' outputs."""

from abc import abstractmethod
from collections.abc import Iterator

from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.selection import Selection
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import interleave
from pixfeed._transforms.spec import Rows


class StoredColumn(WrapperColumn):
    """Has the rows and the buckets of `inner`, and reads each bucket from a RowStore.

    A column without buckets has the one bucket 0, in which a row's slot is its number.
    """

    worth_caching = False

    def fetch(self, rows: Rows) -> LazyBatch:
        if self.buckets is None:
            return self._fetch_slots(0, rows)
        split = self.buckets.split(rows)
        parts = [(places, self._fetch_slots(bucket, slots)) for bucket, places, slots in split]
        if len(parts) == 1:
            return parts[0][1]
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return []  # the store is mapped

    @abstractmethod
    def _fetch_slots(self, bucket: int, slots: Rows) -> LazyBatch: ...


def bucket_columns(column: Column) -> dict[int, Column]:
    """The rows of each bucket, by slot."""
    if column.buckets is None:
        return {0: column}
    members = column.buckets.members.items()
    return {n: SelectedColumn(column, Selection(len(rows), (rows,))) for n, rows in members}


def bucket_slots(column: Column, rows: Rows) -> Iterator[tuple[int, Rows]]:
    """Each bucket that has any of these rows, and their slots."""
    if column.buckets is None:
        return iter([(0, rows)])
    return ((bucket, slots) for bucket, _, slots in column.buckets.split(rows))
