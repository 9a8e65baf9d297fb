"""Reads all rows of a table on threads, a piece at a time, so that memory is bounded."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._transforms.spec import Rows
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

Result = TypeVar("Result")

_PIECE = 1 << 22  # bytes that a thread reads at a time
_CHUNKED_PIECE = 1 << 28  # at most, where smaller pieces would unpack a chunk several times
_MOST_ROWS = 4096
_USUAL_SIDE = 256  # assumed for a side that differs between rows


def map_pieces(
    table: Table, work: Callable[[range], Result], threads: int, title: str
) -> Iterator[Result]:
    """`work` of each piece of rows, in order. The pieces do not depend on the number of threads."""
    rows, step = range(len(table)), _rows_per_piece(table)
    pieces = (rows[start : start + step] for start in rows[::step])
    with progress(title, len(rows)) as advance:
        for count, result in ordered_map(lambda piece: (len(piece), work(piece)), pieces, threads):
            yield result
            advance(count)


def read_stacks(table: Table, field: str, rows: Rows) -> Iterator[NDArray[Any]]:
    """These rows in one array, or one by one if sizes differ. The next may overwrite the last."""
    column, stored = table.columns[field], table.selection(rows)
    if None in column.spec.shape:
        yield from (values[np.newaxis] for values in column.each(stored))
    else:
        yield column.read(stored)


def has_whole_videos(table: Table, field: str, rows: Rows) -> bool:
    """One may be far too large for memory, so such rows are read with `read_frames`."""
    column = table.columns[field]
    return column.spec.is_clip and any(map(column.timeline, table.selection(rows).tolist()))


def read_frames(table: Table, field: str, row: int) -> Iterator[NDArray[Any]]:
    return table.columns[field].each_frame(table.selection.row(row))


def as_rows(piece: range) -> Rows:
    return np.arange(piece.start, piece.stop, dtype=np.int64)


def main_field(table: Table) -> str:
    """The image, or else the field with the most axes, such as a point or a latent."""
    if "image" in table.columns:
        return "image"
    return max(table.columns, key=lambda name: (name != "label", len(table.fields[name].shape)))


def row_name(table: Table, row: int) -> str:
    """Its file, if it has one. Otherwise its number in this view, not in the source."""
    stored = int(table.selection(np.array([row], np.int64))[0])
    name = table.columns[main_field(table)].name(stored)
    if not name.removeprefix("row ").isdecimal():
        return name
    return (table.origin.names and table.origin.names[stored]) or f"row {row}"


def _rows_per_piece(table: Table) -> int:
    size = 1 + sum(
        math.prod(_USUAL_SIDE if side is None else side for side in shape) * dtype.itemsize
        for shape, dtype in table.fields.values()
    )
    chunk = max(column.rows_per_chunk for column in table.columns.values())
    rows = min(_PIECE // size, _MOST_ROWS)
    return max(rows // chunk * chunk or min(chunk, _CHUNKED_PIECE // size), 1)
