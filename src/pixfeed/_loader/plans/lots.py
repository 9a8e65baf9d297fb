"""Which rows of a bucketed dataset can share a batch."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._loader.plans.order import rows_by_number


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
        found = [each for column in table_of(data).columns.values() if (each := column.buckets)]
        if not found:
            return None
        numbers = found[0].of_row
        for other in found[1:]:
            if not np.array_equal(other.of_row, found[0].of_row):
                pairs = numbers.astype(np.int64) * len(other.sizes) + other.of_row
                numbers = np.unique(pairs, return_inverse=True)[1]
        if table_of(data).selection.steps:
            numbers = numbers[table_of(data).selection.all_rows()]
        return cls(data, numbers)

    def number_of(self, row: int) -> int:
        return int(self._present.searchsorted(self._numbers[row]))

    def columns_like(self, row: int) -> dict[str, Column]:
        """The dataset's columns, held to the shapes of this row's lot."""
        number = self.number_of(row)
        if number not in self._columns:
            data = self._data
            model = table_of(data).selection.row(self.members[number][0])
            made = {
                name: column.sized_like(model)
                if column.buckets
                else table_of(data).uniform_columns[name]
                for name, column in table_of(data).columns.items()
            }
            self._columns.setdefault(number, made)
        return self._columns[number]
