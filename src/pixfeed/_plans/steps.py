"""Cuts positions into global batches, and gives a rank its slice of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._plans.order import Order


class Step(NamedTuple):
    """One global batch."""

    start: int  # the position of its first sample
    real: int  # its samples on all ranks, without padding
    size: int  # its samples on each rank, with padding
    following: int  # where the next step starts


class Samples(NamedTuple):
    """One rank's slice of a step."""

    rows: NDArray[np.int64]
    positions: NDArray[np.int64]  # what their draws are keyed by
    padding: NDArray[np.bool_]


@dataclass(frozen=True)
class Stepper:
    order: Order
    batch_size: int
    last: str
    endless: bool
    repeats_draws: bool
    rank: int
    world_size: int

    def steps_per_epoch(self) -> int:
        full, rest = divmod(self.order.length, self.batch_size * self.world_size)
        return full + (rest > 0 and self.last != "drop")

    def step(self, start: int) -> Step | None:
        """The step that starts there, or None if only dropped rows are left of its epoch."""
        full = self.batch_size * self.world_size
        if self.endless:
            return Step(start, full, self.batch_size, start + full)
        left = self.order.length - start % self.order.length
        if self.last == "drop":
            if left < full:
                return None
            return Step(start, full, self.batch_size, start + (full if left >= 2 * full else left))
        real = min(full, left)
        size = self.batch_size if self.last == "pad" else -(-real // self.world_size)
        return Step(start, real, size, start + real)

    def steps(self, first: Step) -> Iterator[Step]:
        """This step and all that follow it, through every epoch."""
        step: Step | None = first
        while step is not None:
            yield step
            step = self.step(step.following)

    def samples(self, step: Step) -> Samples:
        first = self.rank * step.size
        real = min(max(step.real - first, 0), step.size)
        rows = self.order.rows(step.start + first, real)
        drawn_from = step.start % self.order.length if self.repeats_draws else step.start
        positions = np.arange(drawn_from + first, drawn_from + first + step.size, dtype=np.int64)
        padding = np.zeros(step.size, bool)
        if real < step.size:
            # Padding repeats the epoch's first rows, with draws that no other sample has.
            numbers = np.arange(first + real, first + step.size) - step.real
            epoch_start = step.start - step.start % self.order.length
            repeated = self.order.rows(epoch_start, min(numbers[-1] + 1, self.order.length))
            rows = np.concatenate([rows, repeated[numbers % len(repeated)]])
            epoch = drawn_from // self.order.length
            positions[real:] = -1 - numbers - epoch * self.batch_size * self.world_size
            padding[real:] = True
        positions.flags.writeable = False
        return Samples(rows, positions, padding)
