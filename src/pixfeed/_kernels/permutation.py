"""A keyed permutation of range(size) that needs no table. Saved runs depend on its every value.

It is a Feistel network over the smallest power of two that holds `size`, applied again to any
result that falls outside the range (cycle walking: Black and Rogaway, 2002).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import helper, kernel, reads, writes
from pixfeed._kernels.philox import words

_ROUNDS = 12
_MIN_BITS = 6  # narrower networks favour some orders


@helper
def _scramble(x: Any) -> Any:
    """MurmurHash3's 32-bit finaliser."""
    x = np.uint32((x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    x = np.uint32((x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return x ^ (x >> np.uint32(16))


@helper
def _permute(key: Any, epoch: Any, size: Any, values: Any) -> None:
    """Replaces each of `values`, all in range(size), by its image under the epoch's permutation."""
    bits = _MIN_BITS
    while (size - 1) >> bits:
        bits += 1
    low_bits = bits // 2
    masks = np.uint32((1 << (bits - low_bits)) - 1), np.uint32((1 << low_bits) - 1)

    count = len(values)
    halves, slots = np.empty((2, count), np.uint32), np.empty(count, np.int64)
    for i in range(count):
        halves[0, i], halves[1, i], slots[i] = values[i] >> low_bits, values[i] & masks[1], i
    round_keys = np.empty(_ROUNDS, np.uint32)
    for turn in range(_ROUNDS):
        round_keys[turn] = words(key, np.uint64(0), epoch, turn)[0]
    while count:
        # A round at a time over all values, which vectorises.
        for turn in range(_ROUNDS):
            round_key = round_keys[turn]
            changed, other, mask = halves[turn & 1], halves[~turn & 1], masks[turn & 1]
            for i in range(count):
                changed[i] = (changed[i] + _scramble(np.uint32(other[i] ^ round_key))) & mask
        outside = 0
        for i in range(count):
            slot, high, low = slots[i], halves[0, i], halves[1, i]
            values[slot] = np.int64(high) << low_bits | low
            halves[0, outside], halves[1, outside], slots[outside] = high, low, slot
            outside += values[slot] >= size
        count = outside


@kernel(np.uint64, np.int64, np.int64, writes(np.int64), hold_gil=True)
def permute(key: Any, epoch: Any, size: Any, values: Any) -> None:
    _permute(key, epoch, size, values)


@kernel(reads(np.uint64), reads(np.int64), reads(np.int64), reads(np.int64), writes(np.int64))
def permute_runs(keys: Any, sizes: Any, counts: Any, epochs: Any, values: Any) -> None:
    """`permute` for `counts[g]` values with `keys[g]` and `sizes[g]`, each in its own epoch."""
    start = 0
    for g in range(len(counts)):
        end = start + counts[g]
        while start < end and sizes[g] > 1:
            stop = start + 1
            while stop < end and epochs[stop] == epochs[start]:
                stop += 1
            _permute(keys[g], epochs[start], sizes[g], values[start:stop])
            start = stop
        start = end


@dataclass(frozen=True)
class Permutation:
    """A family of unrelated permutations of range(size), one for each `turn`."""

    key: int
    size: int

    def __call__(self, places: NDArray[np.int64], turn: int = 0) -> NDArray[np.int64]:
        """The permutation's values at these places, which must be in range(size)."""
        values = places.copy()
        permute(self.key, turn, self.size, values)
        return values
