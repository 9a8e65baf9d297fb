"""Looks through the columns that only pass on the rows of others."""

from collections.abc import Callable, Iterator

import numpy as np

from pixfeed._dataset.cache import CachedColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.concatenated import ConcatenatedColumn, PartsColumn
from pixfeed._dataset.columns.levels import PyramidColumn
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.columns.sizes import SameSizeColumn
from pixfeed._transforms.lazy.sources import grouped, locate
from pixfeed._transforms.spec import Rows


def underlying(
    column: Column, rows: Rows, stops_at: Callable[[Column, Rows], bool] | None = None
) -> Iterator[tuple[Column, Rows, Rows]]:
    """Each column that has any of these rows, their places in `rows`, and its own numbers.

    Only these very classes count, since a subclass may change the values.
    """
    if stops_at and stops_at(column, rows):
        yield column, np.arange(len(rows), dtype=np.int64), rows
    elif type(column) is SelectedColumn:
        yield from underlying(column.inner, column.selection(rows), stops_at)
    elif type(column) in (CachedColumn, SameSizeColumn, PyramidColumn):
        yield from underlying(column.children[0], rows, stops_at)
    elif type(column) is ConcatenatedColumn or type(column) is PartsColumn:
        numbers, within = locate(column.starts, rows)
        for number, places in grouped(numbers):
            child = column.children[number]
            for found, inner_places, own in underlying(child, within[places], stops_at):
                yield found, places[inner_places], own
    else:
        yield column, np.arange(len(rows), dtype=np.int64), rows
