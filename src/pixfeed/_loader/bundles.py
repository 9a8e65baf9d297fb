"""Makes quick batches several at a time, as one large batch that is then cut up.

A batch's Python holds the GIL and runs from cold CPU caches, so it can cost as much as its pixels.
A sample is the same in any batch, so a bundle of batches needs that Python only once.
"""

import functools
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._loader.assembly import Made
from pixfeed._loader.plans.steps import Step
from pixfeed._loader.prefetch import Prefetcher
from pixfeed._util.buffers import Allocate

Make = Callable[[Allocate, list[Step]], list[Made]]

# A bundle stays within all three.
_MOST_BATCHES = 64
_MOST_BYTES = 32 << 20
_MOST_SECONDS = 0.03


class _Pace:
    """How many rows a bundle may have, at one size of image."""

    rows = 0


class _Task(NamedTuple):
    steps: list[Step]
    pace: _Pace


class _Bundle(NamedTuple):
    made: list[Made]  # none, if several steps failed together
    rows_that_fit: int


class Lookahead:
    """The batches from one step on, made by threads. Dropping it stops them.

    Only if `bundled`, and only once the consumer has had to wait, does a thread make several.
    """

    def __init__(
        self,
        make: Make,
        allocate: Allocate,
        steps: Iterator[Step],
        threads: int,
        depth: int,
        bundled: bool,
    ) -> None:
        bundle = functools.partial(_bundle, make, allocate)
        self._prefetcher: Prefetcher[_Task, _Bundle] = Prefetcher(
            bundle, _tasks(steps), threads, depth
        )
        self._bundled = bundled
        self._is_first = True  # every consumer waits for that one
        self._ready: deque[tuple[Step, Made]] = deque()
        self.stop = self._prefetcher.stop

    def is_at(self, step: Step) -> bool:
        if self._ready:
            return self._ready[0][0] == step
        task = self._prefetcher.next_task()
        return task is not None and task.steps[0] == step

    def take(self) -> Made | None:
        """The next batch, or its error. None if that or a later one in its bundle has failed."""
        if not self._ready:
            waits, self._is_first = not (self._is_first or self._prefetcher.is_done()), False
            (steps, pace), (made, fit) = self._prefetcher.take()
            if not made:
                return None
            if self._bundled and (waits or fit < pace.rows):
                pace.rows = 1 << fit.bit_length() >> 1  # few sizes, so that buffers are reused
            self._ready.extend(zip(steps, made, strict=True))
        return self._ready.popleft()[1]


def _bundle(make: Make, allocate: Allocate, task: _Task) -> _Bundle:
    steps, start, sizes = task.steps, time.perf_counter(), [1]

    def weighing(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        array = allocate(shape, dtype)
        sizes.append(array.nbytes)
        return array

    try:
        made = make(weighing, steps)
    except Exception:
        if len(steps) == 1:
            raise
        return _Bundle([], 0)
    used = max(sum(sizes) / _MOST_BYTES, (time.perf_counter() - start) / _MOST_SECONDS)
    return _Bundle(made, int(sum(step.size for step in steps) / used))


def _tasks(steps: Iterator[Step]) -> Iterator[_Task]:
    paces: defaultdict[tuple[int, int], _Pace] = defaultdict(_Pace)
    for (lod, lot), alike in itertools.groupby(steps, lambda step: (step.lod, step.lot)):
        task, rows = _Task([], paces[int(lod or 0), lot]), 0
        for step in alike:
            task.steps.append(step)
            rows += step.size
            if rows + step.size > task.pace.rows or len(task.steps) == _MOST_BATCHES:
                yield task
                task, rows = _Task([], task.pace), 0
        if task.steps:
            yield task
