"""Cuts positions into global batches, and gives a rank its slice of each."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._loader.plans.bucket_groups import BucketGroups
from pixfeed._loader.plans.order import Order
from pixfeed._loader.plans.progressive import Levels
from pixfeed._util.errors import Message, Option


class Step(NamedTuple):
    """One global batch."""

    start: int  # the position of its first sample
    unpadded: int  # its samples on all ranks, without padding
    size: int  # its samples on each rank, with padding
    next_start: int
    lod: float | None
    bucket: int = 0  # with buckets: which one its rows are from
    bucket_offset: int = 0  # and where they start in that bucket's order


class Samples(NamedTuple):
    """One rank's slice of a step."""

    rows: NDArray[np.int64]
    positions: NDArray[np.int64]  # these key their random draws
    padding: NDArray[np.bool_]

    def take(self, places: NDArray[np.int64]) -> "Samples":
        return Samples(self.rows[places], self.positions[places], self.padding[places])


@dataclass(frozen=True)
class Batcher:
    """Gives the step at any position, and the samples of a step, as pure functions."""

    order: Order
    batch_size: int
    last: str
    endless: bool
    levels: Levels | None
    buckets: BucketGroups | None = None
    ranks: tuple[int, ...] = (0,)  # whose slices this process reads
    world_size: int = 1
    fixed_size: int | None = None  # these three override the plan
    fixed_lod: float | None = None
    full_size: bool | None = None

    def batching(self) -> tuple[int | str, str] | None:
        """The global batch size and how epochs end, if the rows at a position depend on them."""
        return None

    def substitute_pools(self, row: int) -> Iterator[NDArray[np.int64] | None]:
        return self.order.substitute_pools(row)

    @property
    def batch_size_varies(self) -> bool:
        """Whether levels of detail, or buckets, have batch sizes of their own."""
        return bool(self.levels and self.levels.batch_sizes)

    def check(self) -> None:
        self._check_period(self.fixed_size or self.batch_size)
        planned = self.levels.batch_sizes.values() if self.levels else ()
        largest = (self.fixed_size or max([self.batch_size, *planned])) * self.world_size
        if self.last == "drop" and not self.endless and largest > self.order.length:
            raise ValueError(
                Message(
                    "",
                    "{} leaves no batch: there are {} rows, and a batch on {} rank(s) takes {}. "
                    "Use {last} or a smaller one.",
                    Option("last", "drop"),
                    f"{self.order.length:,}",
                    self.world_size,
                    f"{largest:,}",
                    last="pad",
                )
            )

    def steps_in(self, epoch: int) -> int:
        length = self.order.length
        if self.batch_size_varies:
            steps = self.steps(epoch * length)
            return sum(1 for _ in itertools.takewhile(lambda s: s.start // length == epoch, steps))
        full, rest = divmod(length, self.batch_size * self.world_size)
        return full + (rest > 0 and self.last != "drop")

    def trainer_epoch_start(self, epoch: int) -> int:
        """A trainer's epoch is `len(loader)` batches, all full if the loader is endless."""
        if self.endless and not self.batch_size_varies:
            return epoch * max(self.steps_in(0), 1) * self.batch_size * self.world_size
        return epoch * self.order.length

    def end_of_epoch(self, position: int) -> int:
        return (position // self.order.length + 1) * self.order.length

    def step(self, start: int) -> Step | None:
        """The step that starts there, or None if only dropped rows are left of its epoch."""
        size, lod = self._size_and_lod(start)
        full = size * self.world_size
        if self.endless:
            return Step(start, full, size, start + full, lod)
        left = self.end_of_epoch(start) - start
        if self.last == "drop":
            if left < full:
                return None
            more = (
                left > full and left - full >= self._size_and_lod(start + full)[0] * self.world_size
            )
            return Step(start, full, size, start + (full if more else left), lod)
        unpadded = min(full, left)
        size = size if self.last == "pad" else -(-unpadded // self.world_size)
        return Step(start, unpadded, size + -size % self.order.period, start + unpadded, lod)

    def steps(self, start: int) -> Iterator[Step]:
        """The steps from there on, through every epoch, until one cannot be computed."""
        with contextlib.suppress(Exception):  # a user's `lod` raises again at that batch
            while step := self.step(start):
                yield step
                start = step.next_start

    def samples(self, *steps: Step) -> Samples:
        """This process's samples of these steps, end to end."""
        if len(steps) > 1 and self._are_contiguous(steps):
            count = sum(step.size for step in steps)
            steps = (steps[0]._replace(unpadded=count, size=count),)
        slices = [self._slice(step, rank) for step in steps for rank in self.ranks]
        if self.order.period > 1:
            slices = [each.take(self.order.arrangement(each.rows)) for each in slices]
        elif len(slices) == 1:
            return slices[0]
        samples = Samples(*map(np.concatenate, zip(*slices, strict=True)))
        samples.positions.flags.writeable = False
        return samples

    def _check_period(self, size: int) -> None:
        if size % (period := self.order.period):
            raise ValueError(
                f"With per_batch=True, these weights need a batch size that is a multiple of "
                f"{period} on each rank, not {size}. Change the one or the other."
            )

    def _are_contiguous(self, steps: tuple[Step, ...]) -> bool:
        """Whether this process takes them whole, and they lie in one epoch with no gap."""
        start, end = steps[0].start, steps[-1].start + steps[-1].unpadded
        if self.world_size > 1 or self.buckets or self.order.period > 1:
            return False
        if end > self.end_of_epoch(start):
            return False
        return (
            end - start == sum(step.unpadded for step in steps) == sum(step.size for step in steps)
        )

    def _slice(self, step: Step, rank: int) -> Samples:
        first = rank * step.size
        unpadded = min(max(step.unpadded - first, 0), step.size)
        repeats_draws = not (self.order.shuffled or self.endless)
        drawn_from = step.start % self.order.length if repeats_draws else step.start
        rows = self.order.rows(drawn_from + first, unpadded)
        positions = np.arange(drawn_from + first, drawn_from + first + step.size, dtype=np.int64)
        padding = np.zeros(step.size, bool)
        if unpadded < step.size:
            # Padding repeats the epoch's first rows, with draws that no other sample has.
            numbers = np.arange(first + unpadded, first + step.size) - step.unpadded
            epoch_start = drawn_from - drawn_from % self.order.length
            repeated = self.order.rows(epoch_start, min(int(numbers[-1]) + 1, self.order.length))
            rows = np.concatenate([rows, repeated[numbers % len(repeated)]])
            epoch = drawn_from // self.order.length
            positions[unpadded:] = -1 - numbers - epoch * step.size * self.world_size
            padding[unpadded:] = True
        positions.flags.writeable = False
        return Samples(rows, positions, padding)

    def _size_and_lod(self, position: int) -> tuple[int, float | None]:
        if self.levels is None:
            return self.fixed_size or self.batch_size, None
        lod = self.levels.lod(position) if self.fixed_lod is None else self.fixed_lod
        return self.fixed_size or self.levels.batch_sizes.get(math.floor(lod), self.batch_size), lod
