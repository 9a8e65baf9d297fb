"""Another column's rows, in another order."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Bucketing, Column, InMemory, Rows
from pixfeed._dataset.selection import Selection
from pixfeed._util.digest import digest
from pixfeed._util.lazy import lazy


class SelectedColumn(Column):
    """Lines a column up with others. A view of a whole Dataset needs none."""

    def __init__(self, inner: Column, selection: Selection) -> None:
        self.field, self.kind = inner.field, inner.kind
        self._inner = inner
        self._selection = selection

    def __len__(self) -> int:
        return self._selection.length

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        self._inner.read_into(self._selection(rows), out)

    def in_memory(self, rows: Rows) -> InMemory | None:
        return self._inner.in_memory(self._selection(rows))

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        return self._inner.each(self._selection(rows))

    def stacks(self, rows: Rows) -> Iterator[NDArray[Any]]:
        return self._inner.stacks(self._selection(rows))

    def name(self, row: int) -> str:
        return self._inner.name(self._selection.row(row))

    def lower_levels(self) -> Sequence[Column]:
        return [SelectedColumn(level, self._selection) for level in self._inner.lower_levels()]

    def sized_like(self, row: int) -> Column:
        return SelectedColumn(self._inner.sized_like(self._selection.row(row)), self._selection)

    def bucketing(self) -> Bucketing | None:
        return self._bucketing

    def uncut(self) -> Column | None:
        inner = self._inner.uncut()
        return None if inner is None else SelectedColumn(inner, self._selection)

    def survey(self, rows: Rows) -> NDArray[np.int64]:
        return self._inner.survey(self._selection(rows))

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), self._selection.fingerprint())

    def source_version(self) -> str:
        return self._inner.source_version()

    @lazy
    def _bucketing(self) -> Bucketing | None:
        inner = self._inner.bucketing()
        return inner and inner.take(self._selection.all_rows())


def selected(column: Column, selection: Selection) -> Column:
    return SelectedColumn(column, selection) if selection.steps else column


def unselected(column: Column) -> Column:
    return unselected(column._inner) if isinstance(column, SelectedColumn) else column
