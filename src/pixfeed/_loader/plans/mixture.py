"""The row at each position, where groups of rows are served at different rates."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.shared import shared
from pixfeed._kernels.permutation import permute_runs
from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader.plans.blocks import BlockPermutation
from pixfeed._loader.plans.interleaving import Interleaving
from pixfeed._loader.plans.order import Order, Shuffle, sorted_by_group
from pixfeed._transforms.spec import Rows
from pixfeed._util.lazy import lazy

_UNIT = 1 << 20  # a group's rows an epoch are counted in these fractions
_ROUND = 1 << 14  # positions planned at a time, at least
_ROUND_PER_GROUP = 128  # and at least so many for each group


class _Groups(NamedTuple):
    """The groups that are served. Each runs through one shuffle of its rows after another."""

    numbers: Rows
    members: Rows  # of all groups, one group after another
    starts: Rows  # of each group among those
    lengths: Rows
    keys: NDArray[np.uint64] | None  # of their shuffles, if any
    in_blocks: bool

    def rows(self, offsets: Rows, counts: Rows) -> Rows:
        """Group after group, `counts[g]` rows from `offsets[g]` on."""
        firsts = (offsets - counts.cumsum() + counts).repeat(counts)
        epochs, places = np.divmod(firsts + np.arange(len(firsts)), self.lengths.repeat(counts))
        if self.keys is not None and not self.in_blocks:
            permute_runs(self.keys, self.lengths, counts, epochs, places)
        elif self.keys is not None:
            groups = np.arange(len(counts)).repeat(counts)
            starts = np.flatnonzero(np.diff(groups, prepend=-1) | np.diff(epochs, prepend=-1))
            for start, stop in itertools.pairwise([*starts.tolist(), len(places)]):
                group = groups[start]
                permutation = BlockPermutation(int(self.keys[group]), int(self.lengths[group]))
                places[start:stop] = permutation(places[start:stop], int(epochs[start]))
        return self.members.take(self.starts.repeat(counts) + places)


class Mixture(Order):
    """Interleaves the groups evenly.

    `groups` has the number of each row's group, and `repeats` says for each number how often such
    a row is served in an epoch. `among` limits the mixture to some rows.
    """

    def __init__(
        self,
        groups: NDArray[np.integer],
        repeats: NDArray[np.float64],
        length: int,
        seed: int,
        shuffle: Shuffle,
        purpose: str = "order",
        among: Rows | None = None,
    ) -> None:
        super().__init__(length, seed, shuffle, purpose)
        self.groups = shared(groups)
        self._repeats = repeats
        self._among = among
        self._recent: tuple[tuple[int, Rows], ...] = ()  # two rounds: first position, and rows

    def rows(self, start: int, count: int) -> Rows:
        parts = [np.empty(0, np.int64)]
        while count:
            first, rows = self._round_at(start)
            parts.append(rows[start - first :][:count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def draw(self, rng: Rng) -> Rows:
        served, bounds = self._served, np.cumsum(self._rates)
        chosen = bounds.searchsorted(rng.integers(bounds[-1]), "right")
        return served.members.take(served.starts[chosen] + rng.integers(served.lengths[chosen]))

    def per_bucket(self, buckets: list[Rows]) -> dict[int, Order]:
        """Each bucket's share of an epoch is rounded to whole rows, and is at least one."""
        shares = [rows_in_epoch(self.groups[rows], self._repeats) for rows in buckets]
        lengths = np.diff(np.rint([0, *itertools.accumulate(shares)])).astype(np.int64).tolist()
        common = self.groups, self._repeats
        return {
            i: Mixture(*common, max(lengths[i], 1), self.seed, self.shuffled, f"lot {i}", rows)
            for i, rows in enumerate(buckets)
            if shares[i]
        }

    def substitute_pools(self, row: int, among: Rows | None = None) -> Iterator[Rows]:
        """First the row's own group, so that the weights hold."""
        if among is None:
            served = self._served
            group = served.numbers.searchsorted(self.groups[row])
            yield served.members[served.starts[group] :][: served.lengths[group]]
        else:
            yield among[self.groups[among] == self.groups[row]]
        rows = np.arange(len(self.groups), dtype=np.int64) if among is None else among
        yield rows[self._repeats[self.groups[rows]] > 0]

    @lazy
    def _served(self) -> _Groups:
        among = self._among
        members, lengths = sorted_by_group(self.groups if among is None else self.groups[among])
        numbers = np.flatnonzero((lengths > 0) & (self._repeats[: len(lengths)] > 0))
        purposes = (f"{self._purpose} of group {number}" for number in numbers.tolist())
        keys = (derive_key(self.seed, purpose) for purpose in purposes)
        return _Groups(
            numbers,
            shared(members if among is None else among[members]),
            (lengths.cumsum() - lengths)[numbers],
            lengths[numbers],
            np.fromiter(keys, np.uint64) if self.shuffled else None,
            self.shuffled == "blocks",
        )

    @lazy
    def _rates(self) -> list[int]:
        rows = self._repeats[self._served.numbers] * self._served.lengths
        return list(np.maximum(np.rint(rows * _UNIT), 1).astype(np.int64).tolist())

    @lazy
    def _interleaving(self) -> Interleaving:
        count = len(self._rates)
        per = _UNIT * max(self.length // max(_ROUND, _ROUND_PER_GROUP * count), 1)
        if not self.shuffled:
            return Interleaving(self._rates, per, [per // 2] * count, None)
        key = derive_key(self.seed, f"{self._purpose} leads")
        head_starts = Rng(key, np.arange(count, dtype=np.int64), {}).integers(per).tolist()
        return Interleaving(
            self._rates, per, head_starts, derive_key(self.seed, f"{self._purpose} turns")
        )

    def _round_at(self, position: int) -> tuple[int, Rows]:
        recent = self._recent
        for first, rows in recent:
            if first <= position < first + len(rows):
                return first, rows
        offsets, counts, merge = self._interleaving.round(self._interleaving.round_of(position))
        rows = self._served.rows(offsets, counts).astype(np.min_scalar_type(-len(self.groups)))
        made = int(offsets.sum()), rows[merge]
        self._recent = made, *recent[:1]
        return made


class Cycle(Mixture):
    """Any `period` positions in a row hold exactly `shares[g]` rows of each group g."""

    def __init__(
        self,
        groups: NDArray[np.integer],
        shares: Rows,
        rows: int,
        seed: int,
        shuffle: Shuffle,
        purpose: str = "order",
        among: Rows | None = None,
    ) -> None:
        self.period, self._shares = int(shares.sum()), shares
        length = rows + -rows % self.period
        super().__init__(groups, shares.astype(np.float64), length, seed, shuffle, purpose, among)

    def rows(self, start: int, count: int) -> Rows:
        shares = self._shares[self._served.numbers]
        first, skipped = divmod(start, self.period)
        cycles = -(-(skipped + count) // self.period)
        rows = self._served.rows(first * shares, cycles * shares)
        cycle_of_row = np.concatenate([np.arange(cycles).repeat(share) for share in shares])
        return rows[cycle_of_row.argsort(kind="stable")[skipped : skipped + count]]

    def per_bucket(self, buckets: list[Rows]) -> dict[int, Order]:
        common = self.seed, self.shuffled
        return {
            i: Cycle(self.groups, self._shares, len(rows), *common, f"bucket {i}", rows)
            for i, rows in enumerate(buckets)
            if self._shares[self.groups[rows]].any()
        }

    def arrangement(self, rows: Rows) -> Rows:
        return self.groups[rows].argsort(kind="stable")

    def absent_groups(self, among: Rows) -> Rows:
        """The groups with a share that have none of these rows."""
        return np.setdiff1d(np.flatnonzero(self._shares), self.groups[among])

    @lazy
    def _rates(self) -> list[int]:
        return list(self._shares[self._served.numbers].tolist())


def rows_in_epoch(groups: NDArray[np.integer], repeats: NDArray[np.float64]) -> float:
    return math.fsum(np.bincount(groups, minlength=len(repeats)) * repeats)
