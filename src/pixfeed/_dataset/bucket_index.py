"""Rows grouped by their size, and clips also by their length."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.shared import shared
from pixfeed._transforms.lazy.sources import Sizes, grouped
from pixfeed._transforms.spec import Rows
from pixfeed._util.lazy import lazy


class BucketIndex:
    """Each row's bucket, and its slot there. A bad row has them too."""

    def __init__(
        self, sizes: Sizes, of_row: NDArray[np.integer], lengths: Rows | None = None
    ) -> None:
        self.sizes = sizes  # of the buckets; two of one size differ in length
        self.lengths = lengths  # in frames, if the buckets are by length too
        self.of_row = shared(of_row)

    @classmethod
    def by_size(cls, sizes: Sizes) -> "BucketIndex":
        """A bucket for each distinct (height, width)."""
        distinct, of_row = np.unique(sizes[:, 0] << 32 | sizes[:, 1], return_inverse=True)
        sides = np.stack(np.divmod(distinct, 1 << 32), axis=1)
        return cls(sides, of_row.astype(np.min_scalar_type(-len(distinct) - 1)))

    def by_length(self, lengths: Rows) -> "BucketIndex":
        """These buckets, divided by each row's number of frames."""
        by_size = BucketIndex.by_size(self.sizes).take(self.of_row)
        pairs = BucketIndex.by_size(np.stack([lengths, by_size.of_row], axis=1))
        return BucketIndex(by_size.sizes[pairs.sizes[:, 1]], pairs.of_row, pairs.sizes[:, 0])

    def take(self, rows: NDArray[np.integer]) -> "BucketIndex":
        """For a column of these rows. Some buckets may then be empty."""
        return BucketIndex(self.sizes, self.of_row[rows], self.lengths)

    def arrays(self) -> dict[str, NDArray[np.integer]]:
        """The constructor's arguments."""
        lengths = {} if self.lengths is None else {"lengths": self.lengths}
        return {"sizes": self.sizes, "of_row": self.of_row, **lengths}

    def size_of(self, row: int) -> list[int]:
        return list(self.sizes[self.of_row[row]].tolist())

    @lazy
    def members(self) -> dict[int, Rows]:
        """The rows of each bucket that has any. A row's place there is its slot."""
        counts = np.bincount(self.of_row)
        parts = np.split(shared(self.of_row.argsort(kind="stable")), counts.cumsum()[:-1])
        return {bucket: rows for bucket, rows in enumerate(parts) if len(rows)}

    def split(self, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Each bucket that has any of these rows, their places in `rows`, and their slots."""
        for bucket, places in grouped(self.of_row[rows].astype(np.int64)):
            yield bucket, places, self._slots[rows[places]]

    @lazy
    def _slots(self) -> Rows:
        slots = np.empty(len(self.of_row), np.int64)
        for rows in self.members.values():
            slots[rows] = np.arange(len(rows))
        return shared(slots)
