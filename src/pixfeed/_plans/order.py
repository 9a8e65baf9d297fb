"""The row at each position."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._random.keys import derive_key
from pixfeed._random.permutation import Permutation


class Order:
    """Every row once an epoch: in a fresh permutation, or as they lie."""

    def __init__(self, length: int, seed: int, shuffle: bool) -> None:
        self.length = length
        self.shuffled = shuffle
        self.name = "shuffled" if shuffle else "unshuffled"  # as a saved state has it
        self._permutation = Permutation(derive_key(seed, "order"), length) if shuffle else None

    def rows(self, start: int, count: int) -> NDArray[np.int64]:
        """The rows at `count` positions from `start` on, through as many epochs as that takes."""
        epoch, offset = divmod(start, self.length)
        parts = []
        while count:
            places = np.arange(offset, min(offset + count, self.length), dtype=np.int64)
            parts.append(self._permutation(places, epoch) if self._permutation else places)
            epoch, offset, count = epoch + 1, 0, count - len(places)
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])
