"""The row at each position."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.permutation import Permutation
from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader.plans.blocks import BlockPermutation
from pixfeed._transforms.spec import Rows

Shuffle = bool | Literal["blocks"]
_NAMES = {True: "shuffled", False: "unshuffled", "blocks": "block-shuffled"}  # as in saved states


class Order:
    """Every row once an epoch: in a new permutation, or in the stored order."""

    period = 1  # what the size of each rank's batch must be a multiple of

    def __init__(self, length: int, seed: int, shuffle: Shuffle, purpose: str = "order") -> None:
        self.length = length
        self.seed = seed
        self.shuffled = shuffle
        self.name = _NAMES[shuffle]
        self._purpose = purpose  # part of the random key, so saved runs depend on its text
        permutation = BlockPermutation if shuffle == "blocks" else Permutation
        self._permutation = permutation(derive_key(seed, purpose), length) if shuffle else None

    def rows(self, start: int, count: int) -> Rows:
        """The rows at `count` positions from `start` on, through as many epochs as that takes."""
        epoch, offset = divmod(start, self.length)
        parts = []
        while count:
            offsets = np.arange(offset, min(offset + count, self.length), dtype=np.int64)
            parts.append(self._permutation(offsets, epoch) if self._permutation else offsets)
            epoch, offset, count = epoch + 1, 0, count - len(offsets)
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])

    def draw(self, rng: Rng) -> Rows:
        """An independent row for each sample, weighted by how often it occurs in an epoch."""
        return rng.integers(self.length)

    def per_bucket(self, buckets: list[Rows]) -> dict[int, "Order"]:
        """An order for each bucket that has rows to serve. Together they make an epoch."""
        return {
            i: SubsetOrder(rows, self.seed, self.shuffled, f"lot {i}")
            for i, rows in enumerate(buckets)
        }

    def arrangement(self, rows: Rows) -> Rows:
        """With a `period`, the order in which a rank's batch has these rows."""
        return np.arange(len(rows))

    def substitute_pools(self, row: int, among: Rows | None = None) -> Iterator[Rows | None]:
        """The sets of rows that may replace `row`, best first. None means all rows."""
        yield among


class SubsetOrder(Order):
    """An order of only these rows."""

    def __init__(self, members: Rows, seed: int, shuffle: Shuffle, purpose: str) -> None:
        super().__init__(len(members), seed, shuffle, purpose)
        self.members = members

    def rows(self, start: int, count: int) -> Rows:
        return self.members[super().rows(start, count)]


def sorted_by_group(numbers: NDArray[np.integer]) -> tuple[Rows, Rows]:
    """The rows sorted by their small, non-negative `numbers`, and how many have each number."""
    counts = np.bincount(numbers)
    narrow = numbers.astype(np.min_scalar_type(len(counts)), copy=False)  # for a radix sort
    return narrow.argsort(kind="stable"), counts
