"""Which rows of its columns a Dataset shows, and in what order."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.shared import shared
from pixfeed._kernels.permutation import Permutation
from pixfeed._util.digest import digest

Index = int | slice | range | list[int] | list[bool] | NDArray[Any]


@dataclass(frozen=True, eq=False)
class Selection:
    """Maps a view's rows to the columns' rows through `steps`."""

    length: int
    steps: tuple[range | Permutation | NDArray[np.int64], ...] = ()

    def __call__(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        for step in self.steps:
            if isinstance(step, range):
                rows = step.start + step.step * rows
            else:
                rows = step(rows) if isinstance(step, Permutation) else step[rows]
        return rows

    def row(self, row: int) -> int:
        """The columns' row for one of the view's."""
        return int(self(np.array([row], np.int64))[0])

    def all_rows(self) -> NDArray[np.int64]:
        """The columns' rows for all of the view's."""
        return self(np.arange(self.length, dtype=np.int64))

    def select(self, index: Index) -> Self:
        every = range(self.length)
        index = every[index] if isinstance(index, slice) else index
        if isinstance(index, range) and (not index or (index[0] in every and index[-1] in every)):
            return type(self)(len(index), (index, *self.steps))
        rows = self.rows_at(index)
        if rows.ndim != 1:
            raise TypeError(f"Select rows with a slice or a flat list, such as [3], not {index!r}.")
        return type(self)(len(rows), (shared(self(rows)),))

    def shuffled(self, key: int) -> Self:
        return type(self)(self.length, (Permutation(key, self.length), *self.steps))

    def rows_at(self, index: Index) -> NDArray[np.int64]:
        """`np.arange(length)[index]`, without making the range."""
        if isinstance(index, slice):
            return np.arange(*index.indices(self.length), dtype=np.int64)
        rows = np.asarray(None if isinstance(index, tuple | bool) else index)
        if rows.dtype == bool:
            if rows.shape != (self.length,):
                raise IndexError(f"A mask needs {self.length} values, one a row, not {rows.shape}.")
            return np.flatnonzero(rows).astype(np.int64)
        if rows.size == 0:
            return rows.astype(np.int64)
        if rows.dtype.kind not in "iu" and type(index) is not int:
            raise TypeError(
                f"Rows are chosen by an integer, a slice, or a list or array of integers or "
                f"booleans, not {index!r}."
            )
        for row in int(rows.min()), int(rows.max()):
            if not -self.length <= row < self.length:
                raise IndexError(f"There is no row {row}: the dataset has {self.length:,} rows.")
        return np.asarray(rows.astype(np.int64) % self.length)

    def fingerprint(self) -> str:
        return digest(*map(_describe, self.steps))


def _describe(step: range | Permutation | NDArray[np.int64]) -> str:
    if isinstance(step, range):
        return digest("range", step.start, step.step, len(step))
    if isinstance(step, Permutation):
        return digest("permutation", step.key, step.size)
    return digest("list", step)
