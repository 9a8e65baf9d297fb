"""How the axes of a stored array become those of a column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    """Rows lie along `row_axis`. Each is reshaped to `shape`, then transposed by `order`."""

    row_axis: int | None  # None if the whole array is one row
    shape: tuple[int, ...]  # it only adds or splits axes, so it needs no copy
    order: tuple[int, ...]

    @classmethod
    def plain(cls, shape: tuple[int, ...], row_axis: int = 0) -> "Layout":
        """Leaves each row as it is."""
        row = shape[:row_axis] + shape[row_axis + 1 :]
        return cls(row_axis, row, tuple(range(len(row))))

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    def length(self, shape: tuple[int, ...]) -> int:
        """How many rows an array of this shape has."""
        return 1 if self.row_axis is None else shape[self.row_axis]

    def arrange(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view of the stored array that has the column's axes."""
        rows = array[np.newaxis] if self.row_axis is None else np.moveaxis(array, self.row_axis, 0)
        return rows.reshape(len(rows), *self.shape).transpose(0, *(a + 1 for a in self.order))
