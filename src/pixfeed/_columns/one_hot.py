"""Class numbers as vectors, made as they are read: ImageNet's would take 5 GB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.array import ArrayColumn
from pixfeed._columns.column import Column, Field, Rows
from pixfeed._digest import digest


class OneHotColumn(Column):
    """No number is negative. One of `width` or more gives a vector of zeros."""

    kind = "plain"

    def __init__(self, numbers: NDArray[np.int64], width: int) -> None:
        self.field = Field((width,), np.dtype(np.float32))
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        numbers = self._numbers[rows]
        shown = np.flatnonzero(numbers < out.shape[1])
        out.fill(0)
        out[shown, numbers[shown]] = 1

    def fingerprint(self) -> str:
        return digest(ArrayColumn(self._numbers).fingerprint(), "one-hot", self.field.shape)

    def stamp(self) -> str:
        return digest(self._numbers)
