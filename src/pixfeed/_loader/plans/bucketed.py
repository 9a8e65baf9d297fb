"""Batches of rows that differ in size. Each comes from one bucket.

Every bucket has an order of its own, which is cut into global batches. Only the sequence of those
batches is planned, a few thousand at a time, so no epoch needs a pass over the rows.
"""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader.plans.bucket_groups import BucketGroups
from pixfeed._loader.plans.interleaving import Interleaving, concatenated_ranges, last_not_after
from pixfeed._loader.plans.order import Order
from pixfeed._loader.plans.steps import Batcher, Samples, Step
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest
from pixfeed._util.lazy import lazy

_ROUND = 4096  # batches planned at a time


class _Planned(NamedTuple):
    """The batches of one round, in order."""

    bounds: list[int]  # the position of each, and that of the next round
    buckets: list[int]
    offsets: list[int]  # where each starts in the order of its bucket
    unpadded: list[int]


class BucketSchedule:
    """Which bucket's batch is at each position, for one size of global batch in each."""

    def __init__(
        self, lengths: list[int], sizes: int | list[int], ending: str, seed: int | None
    ) -> None:
        self._lengths = np.array(lengths, np.int64)
        self._sizes = size = np.broadcast_to(sizes, len(lengths)).astype(np.int64)
        self._endless = ending == "endless"
        self._seed = seed
        self._batches = -(-self._lengths // size)
        if ending == "drop":  # a bucket smaller than a batch still gets one
            self._batches = np.maximum(self._lengths // size, 1)
        self.steps = int(self._batches.sum())  # of an epoch
        self._rounds = -(-self.steps // _ROUND)
        key = None if seed is None else derive_key(seed, "turns of buckets")
        if self._endless:  # a batch is due as soon as its first row is
            per = size * self._rounds
            self._interleaving = Interleaving(lengths, per, per - 1, key)
        else:
            self._interleaving = Interleaving(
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
        start, unpadded = planned.bounds[i], planned.unpadded[i]
        if position >= start + unpadded:
            return None
        size = -(-(int(self._sizes[planned.buckets[i]]) if pads else unpadded) // world_size)
        return Step(
            start,
            unpadded,
            size,
            planned.bounds[i + 1],
            None,
            planned.buckets[i],
            planned.offsets[i],
        )

    def start_of_step(self, step: int) -> int:
        """The position of the batch that has so many before it."""

        def steps_before(number: int) -> int:
            return int(self._interleaving.taken(number).sum())

        # An epoch has `_rounds` rounds, and no fewer batches than the largest size would give.
        last = (step + 1) * self._rounds * int(self._sizes.max()) // int(self._lengths.sum())
        number = last_not_after(step, range(last + 2), steps_before)
        return self._plan(number).bounds[step - steps_before(number)]

    def _round_of(self, position: int) -> int:
        length = int(self._lengths.sum())
        if self._endless:
            # A round starts less than a batch of each bucket after its share of the positions.
            ahead = max(position - int(self._sizes.sum()), 0)
            low, high = (each * self._rounds // length for each in (ahead, position))
            return last_not_after(position, range(low, high + 1), self._start_of)
        first = position // length * self._rounds
        return last_not_after(position, range(first, first + self._rounds), self._start_of)

    def _start_of(self, number: int) -> int:
        buckets = np.arange(len(self._lengths))
        return int(self._rows_before(buckets, self._interleaving.taken(number), number).sum())

    def _plan(self, number: int) -> _Planned:
        taken, counts, merge = self._interleaving.round(number)
        buckets = np.arange(len(counts)).repeat(counts)[merge]
        batches = taken[buckets] + concatenated_ranges(counts)[merge]
        offsets = self._rows_before(buckets, batches, number)
        unpadded = self._rows_before(buckets, batches + 1, number) - offsets
        starts = self._start_of(number) + unpadded.cumsum() - unpadded
        bounds = [*starts.tolist(), self._start_of(number + 1)]
        return _Planned(bounds, buckets.tolist(), offsets.tolist(), unpadded.tolist())

    def _rows_before(self, buckets: Rows, batches: Rows, number: int) -> Rows:
        """Where these batches start in the orders of their buckets, as seen from this round."""
        if self._endless:
            return batches * self._sizes[buckets]
        epoch = number // self._rounds
        # A bucket's short batch is a random one of its batches, or all would end the epoch.
        short = self._batches - 1
        if self._seed is not None:
            key = derive_key(self._seed, "short batches", epoch)
            short = Rng(key, np.arange(len(short), dtype=np.int64), {}).integers(self._batches)
        missing = np.maximum(self._batches * self._sizes - self._lengths, 0)
        within = batches - epoch * self._batches[buckets]
        before: Rows = within * self._sizes[buckets] - missing[buckets] * (within > short[buckets])
        return epoch * self._lengths[buckets] + before


@dataclass(frozen=True, kw_only=True)
class BucketBatcher(Batcher):
    """A position in the middle of a batch gives that whole batch."""

    buckets: BucketGroups = field()  # required here
    orders: tuple[Order, ...]  # of the buckets that are served
    batch_sizes: tuple[int, ...]  # of each of those, on a rank; `batch_size` is the largest
    schedules: dict[int, BucketSchedule] = field(default_factory=dict, compare=False)

    @lazy
    def _schedule(self) -> BucketSchedule:
        if self.world_size not in self.schedules:
            sizes = [size * self.world_size for size in self.batch_sizes]
            lengths = [order.length for order in self.orders]
            seed = self.order.seed if self.order.shuffled else None
            self.schedules[self.world_size] = BucketSchedule(lengths, sizes, self._ending, seed)
        return self.schedules[self.world_size]

    @property
    def _ending(self) -> str:
        """Keeping and padding give the same positions."""
        return "endless" if self.endless else "drop" if self.last == "drop" else "keep"

    def check(self) -> None:
        if self.fixed_size is not None and {self.fixed_size} != set(self.batch_sizes):
            planned = " and ".join(map(str, sorted(set(self.batch_sizes))))
            raise ValueError(
                f"Rows in buckets are planned for batches of {planned}, so one of "
                f"{self.fixed_size} is not possible. Leave the size out, or make another Loader."
            )
        for size in set(self.batch_sizes):
            self._check_period(size)

    @property
    def batch_size_varies(self) -> bool:
        return min(self.batch_sizes) != self.batch_size

    def batching(self) -> tuple[int | str, str]:
        largest = self.batch_size * self.world_size
        if not self.batch_size_varies:
            return largest, self._ending
        sizes = digest(np.array(self.batch_sizes, np.int64) * self.world_size)
        return f"up to {largest} by bucket ({sizes[:12]})", self._ending

    def steps_in(self, epoch: int) -> int:
        if self.endless and self.batch_size_varies:
            pairs = zip(self.orders, self.batch_sizes, strict=True)
            return math.ceil(sum(order.length / size for order, size in pairs) / self.world_size)
        if self.endless:
            return max(super().steps_in(epoch), 1)
        return self._schedule.steps

    def trainer_epoch_start(self, epoch: int) -> int:
        if self.endless and self.batch_size_varies:  # `len(loader)` batches differ in their rows
            return self._schedule.start_of_step(epoch * self.steps_in(0))
        return super().trainer_epoch_start(epoch)

    def step(self, start: int) -> Step | None:
        step = self._schedule.step(start, self.world_size, pads=self.last != "keep")
        if step and step.size % self.order.period:
            return step._replace(size=step.size + -step.size % self.order.period)
        return step

    def _slice(self, step: Step, rank: int) -> Samples:
        order, repeats_draws = self.orders[step.bucket], not (self.order.shuffled or self.endless)
        begin = step.bucket_offset % order.length if repeats_draws else step.bucket_offset
        first = rank * step.size
        unpadded = min(max(step.unpadded - first, 0), step.size)
        rows = order.rows(begin + first, unpadded)
        start = step.start % self.order.length if repeats_draws else step.start
        positions = np.arange(start + first, start + first + step.size, dtype=np.int64)
        if unpadded < step.size:
            # Padding repeats the bucket's next rows, with draws that no other sample has.
            numbers = np.arange(first + unpadded, first + step.size)
            rows = np.concatenate([rows, order.rows(begin + first + unpadded, len(numbers))])
            epoch = start // self.order.length
            full = self.batch_size * self.world_size
            positions[unpadded:] = -1 - numbers - (epoch * len(self.orders) + step.bucket) * full
        positions.flags.writeable = False
        return Samples(rows, positions, np.arange(step.size) >= unpadded)

    def substitute_pools(self, row: int) -> Iterator[Rows | None]:
        """First the row's bucket. If all of it is bad, every rank moves to the same other one."""
        members = self.buckets.members
        yield from self.order.substitute_pools(row, members[self.buckets.number_of(row)])
        for rows in sorted(members, key=len, reverse=True):
            yield from self.order.substitute_pools(row, rows)
