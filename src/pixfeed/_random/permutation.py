"""Shuffled orders that cost no memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.permutation import permute


@dataclass(frozen=True)
class Permutation:
    """A family of unrelated permutations of range(size), one for each `turn`."""

    key: int
    size: int

    def __call__(self, places: NDArray[np.int64], turn: int = 0) -> NDArray[np.int64]:
        """What stands at these places, which must lie in range(size)."""
        values = places.copy()
        permute(self.key, turn, self.size, values)
        return values
