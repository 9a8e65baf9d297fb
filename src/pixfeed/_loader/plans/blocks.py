"""`shuffle="blocks"`: an order in which storage is read in long runs.

The rows are cut into blocks of neighbours, which are shuffled and then served a window at a time.
A window is dealt from its blocks in turn, so neighbouring positions come from different blocks. If
the global batch size divides the number of blocks, each block goes to one rank alone.
"""

from dataclasses import dataclass

import numpy as np

from pixfeed._kernels.permutation import Permutation
from pixfeed._transforms.spec import Rows

# Saved runs depend on these.
_BLOCK = 64  # rows
_BLOCKS = 768  # of a window; a multiple of the usual batch sizes up to 384
_WINDOW = _BLOCK * _BLOCKS
_FEWEST_BLOCKS = 3


def window_at(offset: int, length: int) -> range:
    """The positions of an epoch that are served together with this one. The last takes the rest."""
    last = max((length - _WINDOW // 2) // _WINDOW, 0) * _WINDOW
    start = min(offset - offset % _WINDOW, last)
    return range(start, length if start == last else start + _WINDOW)


@dataclass(frozen=True)
class BlockPermutation:
    """Like a Permutation, a family of permutations of range(size), one for each epoch."""

    key: int
    size: int

    def __call__(self, places: Rows, epoch: int) -> Rows:
        whole = Permutation(self.key, self.size)
        if self.size < _FEWEST_BLOCKS * _BLOCK:
            return whole(places, epoch)
        dealt, last = np.empty_like(places), window_at(self.size - 1, self.size)
        within, is_last = places % _WINDOW, places >= last.start
        dealt[~is_last] = (places - within + _deal(within, _WINDOW))[~is_last]
        dealt[is_last] = last.start + _deal(places[is_last] - last.start, len(last))
        blocks, offsets = np.divmod(dealt, _BLOCK)
        is_full = blocks < self.size // _BLOCK  # the short block stays last
        blocks[is_full] = Permutation(self.key, self.size // _BLOCK)(blocks[is_full], epoch)
        shift = whole(np.zeros(1, np.int64), epoch)  # so that each epoch has other blocks
        return np.asarray((blocks * _BLOCK + offsets + shift) % self.size)


def _deal(places: Rows, length: int) -> Rows:
    """Cuts a window into equal runs, and gives one row of each in turn."""
    count = _BLOCKS
    while count > _FEWEST_BLOCKS and length < count * _BLOCK // 2:
        count //= 2
    short, longer = divmod(length, count)  # the first `longer` runs have one more row
    turns, runs = np.divmod(places, count)
    within = np.where(
        runs < longer,
        _halving_order(short + 1)[turns],
        _halving_order(short).take(turns, mode="clip"),
    )
    return np.asarray(runs * short + np.minimum(runs, longer) + within)


def _halving_order(length: int) -> Rows:
    """The place in a run of the row for each turn: even turns have its first half, and so on.

    A global batch that is larger than the number of runs shares each among 2, 4 or 8 ranks, which
    then still read neighbouring rows.
    """
    reversed_bits = np.packbits(np.unpackbits(np.arange(length, dtype=np.uint8)), bitorder="little")
    return reversed_bits.argsort().argsort()
