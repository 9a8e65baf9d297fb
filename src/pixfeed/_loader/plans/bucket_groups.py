"""Which rows of a bucketed dataset can share a batch."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._io.shared import shared
from pixfeed._loader.plans.order import sorted_by_group


class BucketGroups:
    """A table's rows, grouped so that the rows of a group have one shape in every field.

    With one bucketed field the groups are its buckets, and the rest of the loader calls them so.
    """

    def __init__(self, numbers: NDArray[np.integer]) -> None:
        self._numbers = shared(numbers)  # of each row's group, with gaps for empty groups
        rows, counts = sorted_by_group(numbers)
        self._present = np.flatnonzero(counts)
        self.members = np.split(shared(rows), np.cumsum(counts[self._present])[:-1])

    @classmethod
    def of(cls, table: Table) -> "BucketGroups | None":
        """None if no field is in buckets."""
        found = [each for column in table.columns.values() if (each := column.buckets)]
        if not found:
            return None
        numbers = found[0].of_row
        for other in found[1:]:
            if not np.array_equal(other.of_row, found[0].of_row):
                pairs = numbers.astype(np.int64) * len(other.sizes) + other.of_row
                numbers = np.unique(pairs, return_inverse=True)[1]
        if table.selection.steps:
            numbers = numbers[table.selection.all_rows()]
        return cls(numbers)

    def number_of(self, row: int) -> int:
        """The index in `members` of this row's group."""
        return int(self._present.searchsorted(self._numbers[row]))
