"""Merges endless streams evenly, so that any stretch of the result can be computed alone."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.spec import Rows


class Round(NamedTuple):
    """A stretch of the merged stream that is computed at once."""

    offsets: NDArray[np.int64]  # by stream: how many of its items came before
    counts: NDArray[np.int64]  # by stream: how many come now
    merge: NDArray[np.int64]  # sorts those items, listed stream by stream, into the merged order


class Interleaving:
    """Stream i gives `rates[i] / per` items a round, and starts `head_starts[i] / per` ahead.

    Fractions carry over exactly. A stream with n items in a round has one in each n-th of it: at a
    random place or, without a key, in the middle. Saved runs depend on all of this.
    """

    def __init__(
        self,
        rates: Sequence[int],
        per: int | Rows,
        head_starts: Sequence[int] | Rows,
        key: int | None,
    ) -> None:
        self._rates = np.array(rates, np.int64)
        self._head_starts = np.array(head_starts, np.int64)
        self._per = np.array(per, np.int64)  # one number, or one for each stream
        self._key = key
        self._last_narrow_round = 2**62 // max(rates)

    def taken(self, number: int) -> NDArray[np.int64]:
        """How many items each stream gives before this round."""
        rates = self._rates if number <= self._last_narrow_round else self._rates.astype(object)
        return np.array((rates * number + self._head_starts) // self._per, np.int64)

    def round_of(self, item: int) -> int:
        """The round that holds this item of the merged stream, if all streams share one `per`."""
        slack, rate = len(self._rates), int(self._rates.sum(dtype=np.uint64))
        low, high = (max(item + each, 0) * int(self._per) // rate for each in (-slack, slack))
        return last_not_after(item, range(low, high + 1), lambda n: int(self.taken(n).sum()))

    def round(self, number: int) -> Round:
        offsets = self.taken(number)
        counts = self.taken(number + 1) - offsets
        times = concatenated_ranges(counts).astype(np.float64)
        if self._key is None:
            times += 0.5
        else:
            times += Rng(self._key, np.array([number], np.int64), {}).uniform(len(times))[0]
        times /= counts.repeat(counts)
        return Round(offsets, counts, times.argsort(kind="stable"))


def last_not_after(place: int, rounds: range, start: Callable[[int], int]) -> int:
    """The last of these rounds that starts at or before `place`. The first one must do so."""
    return rounds[bisect.bisect_right(rounds, place, lo=1, key=start) - 1]


def concatenated_ranges(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """range(count) for each count, end to end."""
    starts: NDArray[np.int64] = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(starts), dtype=np.int64) - starts
