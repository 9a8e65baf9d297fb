"""Reads all rows of a dataset on threads, in bounded memory, and goes on past the bad ones."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.progress import progress
from pixfeed._util.threads import thread_pool

Result = TypeVar("Result")

_PIECE = 1 << 22  # bytes that a thread takes on at a time
_CHUNKED_PIECE = 1 << 28  # at most, where smaller pieces would unpack a chunk several times
_MOST_ROWS = 4096
_USUAL_SIDE = 256  # stands in for a side that differs between rows
_MOST_OUTAGES = 100


class Run(NamedTuple):
    """Neighbouring rows of one shape. `values` is only valid until the next run is asked for."""

    start: int
    values: NDArray[Any]


class Fault(NamedTuple):
    row: int
    field: str
    error: str


class Reader:
    """Any number of threads may use it at once."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._outages = itertools.count(1)

    def runs(self, field: str, piece: range) -> Iterator[Run | Fault]:
        """Each row of the piece in order: within a run, or as a fault."""
        done = piece.start
        try:
            for values in self._stacks(field, table_of(self._data).selection(as_rows(piece))):
                yield Run(done, values)
                done += len(values)
            return
        except DataError as error:
            rest, failure = range(done, piece.stop), error
        if len(rest) > 1:  # a read fails as a whole, so the culprit is found by halving
            yield from self.runs(field, rest[: len(rest) // 2])
            yield from self.runs(field, rest[len(rest) // 2 :])
        elif isinstance(failure, BadRowError) or next(self._outages) <= _MOST_OUTAGES:
            yield Fault(done, field, str(failure))
        else:  # the storage is gone, and every further row would wait for it again
            raise DataError(f"Stopped after {_MOST_OUTAGES} errors of this kind: {failure}")

    def map(self, work: Callable[[range], Result], threads: int, title: str) -> Iterator[Result]:
        """`work` of each piece, in order. The pieces do not depend on the number of threads."""
        every, step = range(len(self._data)), self._rows_per_piece()
        pieces = (every[start : start + step] for start in every[::step])
        pending: deque[tuple[range, Future[Result]]] = deque()
        with thread_pool(threads, "scan") as pool, progress(title, len(every)) as advance:
            while True:
                for piece in itertools.islice(pieces, 2 * threads - len(pending)):
                    pending.append((piece, pool.submit(work, piece)))
                if not pending:
                    return
                piece, result = pending.popleft()
                yield result.result()
                advance(len(piece))

    def _stacks(self, field: str, rows: Rows) -> Iterator[NDArray[Any]]:
        column = table_of(self._data).columns[field]
        if None in column.spec.shape:
            yield from (values[np.newaxis] for values in column.each(rows))
        else:
            yield column.read(rows)

    def _rows_per_piece(self) -> int:
        size = 1 + sum(
            math.prod(_USUAL_SIDE if side is None else side for side in shape) * dtype.itemsize
            for shape, dtype in self._data.fields.values()
        )
        chunk = max(column.rows_per_chunk for column in table_of(self._data).columns.values())
        rows = min(_PIECE // size, _MOST_ROWS)
        return max(rows // chunk * chunk or min(chunk, _CHUNKED_PIECE // size), 1)


def as_rows(piece: range) -> Rows:
    return np.arange(piece.start, piece.stop, dtype=np.int64)


def main_field(data: Dataset) -> str:
    """The field that makes a row what it is: its image, or else such as a point or a latent."""
    if "image" in table_of(data).columns:
        return "image"
    return max(
        table_of(data).columns, key=lambda name: (name != "label", len(data.fields[name].shape))
    )


def row_name(data: Dataset, row: int) -> str:
    """Its file, where it has one. Otherwise its number in `data`, not in what that is a view of."""
    stored = int(table_of(data).selection(np.array([row], np.int64))[0])
    name = table_of(data).columns[main_field(data)].name(stored)
    return f"row {row}" if name.removeprefix("row ").isdecimal() else name
