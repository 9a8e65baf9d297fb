"""Class numbers as vectors, made as they are read: ImageNet's would take 5 GB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import FieldSpec, Rows
from pixfeed._dataset.columns.generated import Draws, GeneratedColumn


class OneHotColumn(GeneratedColumn):
    """No number is negative. One of `width` or more gives a vector of zeros."""

    def __init__(self, numbers: NDArray[np.int64], width: int) -> None:
        spec, unused = FieldSpec((width,), np.dtype(np.float32)), Draws(0, len(numbers))
        super().__init__(spec, unused, "one-hot", [ArrayColumn(numbers)])
        self._numbers = numbers

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        numbers = self._numbers[rows]
        shown = np.flatnonzero(numbers < out.shape[1])
        out.fill(0)
        out[shown, numbers[shown]] = 1
