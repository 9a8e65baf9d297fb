"""The row at each position, where groups of rows come up at different rates."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader.plans.interleaving import Interleaving
from pixfeed._loader.plans.order import Order, SubsetOrder, group_rows
from pixfeed._transforms.spec import Rows
from pixfeed._util.lazy import lazy

_UNIT = 1 << 20  # the denominator of a group's fractional number of rows an epoch
_ROUND = 1 << 14  # positions planned at a time, at least
_ROUND_PER_GROUP = 128  # and at least this many a group, to amortize the call for each


class Mixture(Order):
    """Interleaves the groups, each of which is an endless series of shuffles of its rows.

    `groups` has the number of each row's group, and `repeats` says for each number how often such
    a row comes up in an epoch. `among` limits the mixture to some rows.
    """

    def __init__(
        self,
        groups: NDArray[np.integer],
        repeats: NDArray[np.float64],
        length: int,
        seed: int,
        shuffle: bool,
        purpose: str = "order",
        among: Rows | None = None,
    ) -> None:
        super().__init__(length, seed, shuffle, purpose)
        self._groups = groups
        self._repeats = repeats
        self._among = among
        self._recent: tuple[tuple[int, Rows], ...] = ()  # a few rounds: first position, and rows

    def rows(self, start: int, count: int) -> Rows:
        parts = [np.empty(0, np.int64)]
        while count:
            first, rows = self._round_at(start)
            parts.append(rows[start - first :][:count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def draw(self, rng: Rng) -> Rows:
        orders = list(self._orders.values())
        bounds = np.cumsum(self._rates)
        chosen = bounds.searchsorted(rng.integers(bounds[-1]), "right")
        places = rng.integers(np.array([order.length for order in orders])[chosen])
        rows = [orders[i].members[place] for i, place in zip(chosen, places, strict=True)]
        return np.array(rows, np.int64)

    def per_bucket(self, buckets: list[Rows]) -> list[Order]:
        """Each bucket's share of an epoch is rounded to whole rows, and is at least one."""
        shares = [rows_in_epoch(self._groups[rows], self._repeats) for rows in buckets]
        lengths = np.diff(np.rint([0, *itertools.accumulate(shares)])).astype(np.int64).tolist()
        common = self._groups, self._repeats
        return [
            Mixture(*common, max(lengths[i], 1), self.seed, self.shuffled, f"lot {i}", rows)
            for i, rows in enumerate(buckets)
            if shares[i]
        ]

    def substitute_pools(self, row: int, among: Rows | None = None) -> Iterator[Rows]:
        """First the row's own group, so that the weights hold."""
        group = int(self._groups[row])
        yield self._orders[group].members if among is None else among[self._groups[among] == group]
        rows = np.arange(len(self._groups), dtype=np.int64) if among is None else among
        yield rows[self._repeats[self._groups[rows]] > 0]

    @lazy
    def _orders(self) -> dict[int, SubsetOrder]:
        """By group, for those that are served."""
        among = self._among
        numbers, members = group_rows(self._groups if among is None else self._groups[among])
        return {
            number: SubsetOrder(
                rows if among is None else among[rows],
                self.seed,
                self.shuffled,
                f"{self._purpose} of group {number}",
            )
            for number, rows in zip(numbers.tolist(), members, strict=True)
            if self._repeats[number] > 0
        }

    @lazy
    def _rates(self) -> list[int]:
        return [
            max(round(float(self._repeats[number]) * order.length * _UNIT), 1)
            for number, order in self._orders.items()
        ]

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
        runs = zip(self._orders.values(), offsets.tolist(), counts.tolist(), strict=True)
        rows = np.concatenate([order.rows(first, count) for order, first, count in runs if count])
        self._recent = (made := (int(offsets.sum()), rows[merge])), *recent[:2]
        return made


def rows_in_epoch(groups: NDArray[np.integer], repeats: NDArray[np.float64]) -> float:
    return math.fsum(np.bincount(groups, minlength=len(repeats)) * repeats)
