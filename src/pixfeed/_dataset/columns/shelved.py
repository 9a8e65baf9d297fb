"""Bucketed rows that are stored a bucket at a time, since a store has rows of one size."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.bucketed import check_bucket
from pixfeed._dataset.columns.column import Bucketing, Column, InMemory, Rows
from pixfeed._dataset.columns.concatenated import grouped
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.selection import Selection
from pixfeed._util.lazy import lazy


class Shelves:
    """Each row's shelf, which is its bucket, and its slot there. Slots follow the rows' order."""

    def __init__(self, bucketing: Bucketing) -> None:
        self.bucketing = bucketing
        self.members = dict(grouped(bucketing.of_row.astype(np.int64)))
        self.slots = np.empty(len(bucketing.of_row), np.int64)
        for rows in self.members.values():
            self.slots[rows] = np.arange(len(rows))

    def rows_on(self, shelf: int, column: Column) -> Column:
        """The rows of a column with these buckets that lie on one shelf, by slot."""
        rows = self.members[shelf]
        return SelectedColumn(column.sized_like(int(rows[0])), Selection(len(rows), (rows,)))

    def split(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Each shelf that has any of these rows, and their slots."""
        for shelf, places in grouped(self.bucketing.of_row[rows].astype(np.int64)):
            yield shelf, self.slots[rows[places]]


class ShelvedColumn(Column):
    """Has the buckets of `source`, and reads each from a column of its own."""

    def __init__(self, source: Column) -> None:
        self.field, self.kind = source.field, source.kind
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    @abstractmethod
    def shelf(self, number: int) -> Column:
        """The rows of one bucket, by slot."""

    @lazy
    def shelves(self) -> Shelves:
        bucketing = self.source.bucketing()
        assert bucketing is not None
        return Shelves(bucketing)

    def bucketing(self) -> Bucketing:
        return self.shelves.bucketing

    def sized_like(self, row: int) -> Column:
        return _OneShelf(self, row)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if len(rows):
            self.sized_like(int(rows[0])).read_into(rows, out)

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        for i, row in enumerate(rows.tolist()):
            yield from self.sized_like(row).each(rows[i : i + 1])

    def name(self, row: int) -> str:
        return self.source.name(row)

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def source_version(self) -> str:
        return self.source.source_version()


class _OneShelf(Column):
    def __init__(self, whole: ShelvedColumn, model: int) -> None:
        self._shelf = whole.shelf(int(whole.bucketing().of_row[model]))
        self.field, self.kind = self._shelf.field, whole.kind
        self._whole = whole
        self._model = model

    def __len__(self) -> int:
        return len(self._whole)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        check_bucket(self, self._whole.bucketing(), self._model, rows)
        self._shelf.read_into(self._whole.shelves.slots[rows], out)

    def in_memory(self, rows: Rows) -> InMemory | None:
        check_bucket(self, self._whole.bucketing(), self._model, rows)
        return self._shelf.in_memory(self._whole.shelves.slots[rows])

    def name(self, row: int) -> str:
        return self._whole.name(row)

    def fingerprint(self) -> str:
        return self._whole.fingerprint()

    def source_version(self) -> str:
        return self._whole.source_version()
