"""Batches of rows that differ in size. Each comes from one bucket.

Every bucket has an order of its own, which is cut into global batches. Only the turns of those
batches are planned, a few thousand at a time, so no epoch needs a pass over the rows.
"""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader.plans.interleaving import Interleaving, last_not_after, places_within
from pixfeed._loader.plans.lots import Lots
from pixfeed._loader.plans.order import Order
from pixfeed._loader.plans.steps import Samples, Step, Stepper
from pixfeed._transforms.spec import Rows
from pixfeed._util.lazy import lazy

_ROUND = 4096  # batches planned at a time


class _Planned(NamedTuple):
    """The batches of one round, in turn."""

    bounds: list[int]  # the position of each, and that of the next round
    lots: list[int]
    firsts: list[int]  # where each starts in the order of its lot
    reals: list[int]


class Timetable:
    """Which lot has its turn at each position, for one size of global batch."""

    def __init__(self, lengths: list[int], size: int, ending: str, seed: int | None) -> None:
        self._lengths = np.array(lengths, np.int64)
        self._size = size
        self._endless = ending == "endless"
        self._seed = seed
        self._batches = -(-self._lengths // size)
        if ending == "drop":  # but never a whole lot
            self._batches = np.maximum(self._lengths // size, 1)
        self.steps = int(self._batches.sum())  # of an epoch
        self._rounds = -(-self.steps // _ROUND)
        key = None if seed is None else derive_key(seed, "turns of buckets")
        if self._endless:  # a batch is due as soon as its first row is
            per = size * self._rounds
            self._turns = Interleaving(lengths, per, [per - 1] * len(lengths), key)
        else:
            self._turns = Interleaving(
                self._batches.tolist(), self._rounds, [0] * len(lengths), key
            )
        self._recent: tuple[_Planned, ...] = ()  # prefetching runs ahead of delivery

    def step(self, position: int, world_size: int, pads: bool) -> Step | None:
        """The step that holds this position, or None if its row is dropped."""
        recent = self._recent
        planned = next((p for p in recent if p.bounds[0] <= position < p.bounds[-1]), None)
        if planned is None:
            planned = self._plan(self._round_of(position))
            self._recent = planned, *recent[:1]
        i = bisect.bisect_right(planned.bounds, position) - 1
        start, real = planned.bounds[i], planned.reals[i]
        if position >= start + real:
            return None
        size = -(-(self._size if pads else real) // world_size)
        return Step(
            start, real, size, planned.bounds[i + 1], None, planned.lots[i], planned.firsts[i]
        )

    def _round_of(self, position: int) -> int:
        if self._endless:
            return self._turns.round_of(position // self._size)
        first = position // int(self._lengths.sum()) * self._rounds
        return last_not_after(position, range(first, first + self._rounds), self._start_of)

    def _start_of(self, number: int) -> int:
        lots = np.arange(len(self._lengths))
        return int(self._rows_before(lots, self._turns.taken(number), number).sum())

    def _plan(self, number: int) -> _Planned:
        taken, counts, turns = self._turns.round(number)
        lots = np.arange(len(counts)).repeat(counts)[turns]
        batches = taken[lots] + places_within(counts)[turns]
        firsts = self._rows_before(lots, batches, number)
        reals = self._rows_before(lots, batches + 1, number) - firsts
        starts = self._start_of(number) + reals.cumsum() - reals
        bounds = [*starts.tolist(), self._start_of(number + 1)]
        return _Planned(bounds, lots.tolist(), firsts.tolist(), reals.tolist())

    def _rows_before(self, lots: Rows, batches: Rows, number: int) -> Rows:
        """Where these batches start in the orders of their lots, as seen from this round."""
        if self._endless:
            return batches * self._size
        epoch = number // self._rounds
        # The short batches take random turns, or else they would all crowd the epoch's end.
        short = self._batches - 1
        if self._seed is not None:
            key = derive_key(self._seed, "short batches", epoch)
            short = Rng(key, np.arange(len(short), dtype=np.int64), {}).integers(self._batches)
        lack = np.maximum(self._batches * self._size - self._lengths, 0)
        within = batches - epoch * self._batches[lots]
        before: Rows = within * self._size - lack[lots] * (within > short[lots])
        return epoch * self._lengths[lots] + before


@dataclass(frozen=True, kw_only=True)
class BucketStepper(Stepper):
    """A position within a batch stands for that batch."""

    lots: Lots = field()  # required here
    orders: tuple[Order, ...]  # of the lots that are served
    timetables: dict[int, Timetable] = field(default_factory=dict, compare=False)

    @lazy
    def _timetable(self) -> Timetable:
        size = self.batch_size * self.world_size
        if size not in self.timetables:
            lengths = [order.length for order in self.orders]
            seed = self.order.seed if self.order.shuffled else None
            self.timetables[size] = Timetable(lengths, size, self._ending, seed)
        return self.timetables[size]

    @property
    def _ending(self) -> str:
        """Keeping and padding give the same positions."""
        return "endless" if self.endless else "drop" if self.last == "drop" else "keep"

    def check(self) -> None:
        if self.fixed_size not in (None, self.batch_size):
            raise ValueError(
                f"Rows in buckets are planned for batches of {self.batch_size}, so one of "
                f"{self.fixed_size} cannot be had. Leave the size out, or make another Loader."
            )

    def batching(self) -> tuple[int, str]:
        return self.batch_size * self.world_size, self._ending

    def steps_in(self, epoch: int) -> int:
        if self.endless:
            return max(super().steps_in(epoch), 1)
        return self._timetable.steps

    def step(self, start: int) -> Step | None:
        return self._timetable.step(start, self.world_size, pads=self.last != "keep")

    def _slice(self, step: Step, rank: int) -> Samples:
        order, repeats_draws = self.orders[step.lot], not (self.order.shuffled or self.endless)
        begin = step.first % order.length if repeats_draws else step.first
        first = rank * step.size
        real = min(max(step.real - first, 0), step.size)
        rows = order.rows(begin + first, real)
        start = step.start % self.order.length if repeats_draws else step.start
        positions = np.arange(start + first, start + first + step.size, dtype=np.int64)
        if real < step.size:
            # Padding repeats the rows that follow in the lot, with draws that no other sample has.
            numbers = np.arange(first + real, first + step.size)
            rows = np.concatenate([rows, order.rows(begin + first + real, len(numbers))])
            epoch = start // self.order.length
            full = self.batch_size * self.world_size
            positions[real:] = -1 - numbers - (epoch * len(self.orders) + step.lot) * full
        positions.flags.writeable = False
        return Samples(rows, positions, np.arange(step.size) >= real)

    def stand_ins(self, row: int) -> Iterator[Rows | None]:
        """If a whole lot is bad, all ranks find that, and move on to the same other lot."""
        members = self.lots.members
        yield from self.order.stand_ins(row, members[self.lots.number_of(row)])
        for rows in sorted(members, key=len, reverse=True):
            yield from self.order.stand_ins(row, rows)
