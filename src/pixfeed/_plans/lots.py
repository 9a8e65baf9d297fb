"""Which rows of a bucketed dataset can share a batch."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.column import Column
from pixfeed._dataset import Dataset
from pixfeed._plans.order import rows_by_number


class Lots:
    """A dataset's rows, sorted into lots that have one shape in every field."""

    def __init__(self, data: Dataset, numbers: NDArray[np.integer]) -> None:
        self._data = data
        self._numbers = numbers
        self._present, self.members = rows_by_number(numbers)
        self._columns: dict[int, dict[str, Column]] = {}

    @classmethod
    def of(cls, data: Dataset) -> "Lots | None":
        """None if no field is in buckets."""
        found = [each for column in data._columns.values() if (each := column.bucketing())]
        if not found:
            return None
        numbers = found[0].of_row
        for other in found[1:]:
            if not np.array_equal(other.of_row, found[0].of_row):
                pairs = numbers.astype(np.int64) * len(other.sizes) + other.of_row
                numbers = np.unique(pairs, return_inverse=True)[1]
        if data._selection.steps:
            numbers = numbers[data._selection.all_rows()]
        return cls(data, numbers)

    def number_of(self, row: int) -> int:
        return int(self._present.searchsorted(self._numbers[row]))

    def columns_like(self, row: int) -> dict[str, Column]:
        """The dataset's columns, held to the shapes of this row's lot."""
        number = self.number_of(row)
        if number not in self._columns:
            data = self._data
            model = data._selection.row(self.members[number][0])
            made = {
                name: column.sized_like(model) if column.bucketing() else data._sized_columns[name]
                for name, column in data._columns.items()
            }
            self._columns.setdefault(number, made)
        return self._columns[number]
