"""Makes batches ahead of the consumer, on threads.

A batch's Python holds the GIL and runs from cold CPU caches, so it can cost as much as its pixels.
Quick batches are therefore made in bundles: one large batch that is then cut up. A sample is the
same in any batch, so that changes no byte.
"""

import functools
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._loader.assembly import Assembled, Assembler
from pixfeed._loader.plans.steps import Batcher, Step
from pixfeed._transforms.base import Batch
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._util.buffers import Allocate, BufferPool
from pixfeed._util.threads import OrderedMap

_BUFFERS_PER_BATCH = 8

# A bundle stays within all three.
_MAX_BATCHES = 64
_MAX_BYTES = 32 << 20
_MAX_SECONDS = 0.03


class BatchFetcher:
    """Gives the batch of any step, and prefetches those that follow it. It has no position."""

    def __init__(
        self, assembler: Assembler, handoff: Handoff, threads: int, depth: int, bundled: bool
    ) -> None:
        self.waited = 0.0  # seconds spent in `fetch`
        self._assembler = assembler
        self._handoff = handoff
        self._threads = threads
        self._depth = depth
        self._bundled = bundled
        self._queue: _PrefetchQueue | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_queue": None}

    def fetch(self, batcher: Batcher, step: Step, *, prefetch: bool = True) -> Batch:
        started = time.perf_counter()
        try:
            assembled = None
            if prefetch and self._threads and self._depth:
                assembled = self._queue_at(batcher, step).take()
            if assembled is None:
                self.stop_prefetch()
                [assembled] = self._assembler.make(batcher, np.empty, [step])
            batch = self._assembler.deliver(assembled)
        except BaseException:  # asking for this step again then makes it anew
            self.stop_prefetch()
            raise
        self.waited += time.perf_counter() - started
        return batch

    def stop_prefetch(self, *, wait: bool = False) -> None:
        """Stops the threads and frees the buffers."""
        queue, self._queue = self._queue, None
        if queue is not None:
            queue.stop(wait=wait)

    def _queue_at(self, batcher: Batcher, step: Step) -> "_PrefetchQueue":
        queue = self._queue
        if queue is None or not queue.is_at(batcher, step):
            self.stop_prefetch()
            pool = BufferPool(_BUFFERS_PER_BATCH * (self._depth + 2), self._handoff.memory)
            make = functools.partial(_make_bundle, self._assembler, batcher, pool.empty)
            tasks = _tasks(itertools.chain([step], batcher.steps(step.next_start)))
            bundles = OrderedMap(make, tasks, self._threads, self._depth)
            queue = self._queue = _PrefetchQueue(batcher, bundles, self._bundled)
        return queue


class _BundleLimit:
    """How many rows a bundle may have, at one size of image. With 0 it has one batch."""

    rows = 0


class _Task(NamedTuple):
    steps: list[Step]
    limit: _BundleLimit


class _Bundle(NamedTuple):
    task: _Task
    batches: list[Assembled]  # empty if several steps failed together
    rows_that_fit: int  # within the limits of bytes and seconds, judging by this bundle


class _PrefetchQueue:
    """The batches from one step on. Dropping it stops its threads.

    Bundles grow beyond one batch only if `bundled`, and only once the consumer has had to wait.
    """

    def __init__(
        self, batcher: Batcher, bundles: OrderedMap[_Task, _Bundle], bundled: bool
    ) -> None:
        self._batcher = batcher
        self._bundles = bundles
        self._bundled = bundled
        self._is_first = True  # every consumer waits for the first batch
        self._ready: deque[tuple[Step, Assembled]] = deque()

    def is_at(self, batcher: Batcher, step: Step) -> bool:
        """Whether `take` would give the batch of this step."""
        if batcher is not self._batcher and batcher != self._batcher:
            return False
        if self._ready:
            return self._ready[0][0] == step
        task = self._bundles.next_item()
        return task is not None and task.steps[0] == step

    def take(self) -> Assembled | None:
        """The next batch, or its error. None if it is in a bundle of which some batch failed."""
        if not self._ready:
            waits, self._is_first = not (self._is_first or self._bundles.is_ready()), False
            (steps, limit), batches, fit = self._bundles.take()
            if not batches:
                return None
            if self._bundled and (waits or fit < limit.rows):
                limit.rows = 1 << fit.bit_length() >> 1  # a power of two, so buffers are reused
            self._ready.extend(zip(steps, batches, strict=True))
        return self._ready.popleft()[1]

    def stop(self, *, wait: bool) -> None:
        self._bundles.stop(wait=wait)


def _make_bundle(
    assembler: Assembler, batcher: Batcher, allocate: Allocate, task: _Task
) -> _Bundle:
    steps, started, sizes = task.steps, time.perf_counter(), [1]

    def allocate_and_count(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        array = allocate(shape, dtype)
        sizes.append(array.nbytes)
        return array

    try:
        batches = assembler.make(batcher, allocate_and_count, steps)
    except Exception:
        if len(steps) == 1:
            raise
        return _Bundle(task, [], 0)  # made again singly, so the error comes at its own batch
    used = max(sum(sizes) / _MAX_BYTES, (time.perf_counter() - started) / _MAX_SECONDS)
    return _Bundle(task, batches, int(sum(step.size for step in steps) / used))


def _tasks(steps: Iterator[Step]) -> Iterator[_Task]:
    """Groups consecutive steps of one level and bucket, up to the current limit for those."""
    limits: defaultdict[tuple[int, int], _BundleLimit] = defaultdict(_BundleLimit)
    for (lod, bucket), alike in itertools.groupby(steps, lambda step: (step.lod, step.bucket)):
        task, rows = _Task([], limits[int(lod or 0), bucket]), 0
        for step in alike:
            task.steps.append(step)
            rows += step.size
            if rows + step.size > task.limit.rows or len(task.steps) == _MAX_BATCHES:
                yield task
                task, rows = _Task([], task.limit), 0
        if task.steps:
            yield task
