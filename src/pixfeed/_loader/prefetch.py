"""Makes batches ahead of the consumer, on threads.

A batch's Python holds the GIL and runs from cold CPU caches, so it can cost as much as its pixels.
Quick batches are therefore made in bundles: one large batch that is then cut up. A sample is the
same in any batch, so that changes no byte.
"""

import functools
import itertools
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pixfeed._loader.assembly import Assembled, Assembler
from pixfeed._loader.memory import Budget, Reservation
from pixfeed._loader.plans.steps import Batcher, Step
from pixfeed._loader.read_ahead import WindowReader
from pixfeed._transforms.base import Batch
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._util.buffers import BufferPool
from pixfeed._util.threads import OrderedMap

_BUFFERS_PER_BATCH = 8

_MAX_BATCHES = 64  # of a bundle
_USUAL_BYTES = 32 << 20
_USUAL_SECONDS, _MAX_SECONDS = 0.1, 0.4

_IDLE_SECONDS = 0.45  # after that long without a request, bundles are not worth their memory


class BatchFetcher:
    """Gives the batch of any step, and prefetches those that follow it. It has no position."""

    def __init__(
        self,
        assembler: Assembler,
        handoff: Handoff,
        threads: int,
        depth: int,
        bundled: bool,
        memory: float,
        windows: WindowReader | None,
    ) -> None:
        self.waited = 0.0  # seconds spent in `fetch`
        self._assembler = assembler
        self._handoff = handoff
        self._threads = threads
        self._depth = depth
        self._bundled = bundled
        self._memory = memory
        self._windows = windows
        self._queue: _PrefetchQueue | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_queue": None}

    def fetch(self, batcher: Batcher, step: Step, *, prefetch: bool = True) -> Batch:
        started = time.perf_counter()
        try:
            assembled = None
            if self._windows:
                self._windows.move_to(batcher, step)
            if prefetch and self._threads and self._depth:
                assembled = self._queue_at(batcher, step).take()
            if assembled is None:
                self._stop_queue()
                [assembled] = self._assembler.make(batcher, np.empty, [step])
            batch = self._assembler.deliver(assembled)
        except BaseException:  # asking for this step again then makes it anew
            self.stop_prefetch()
            raise
        self.waited += time.perf_counter() - started
        return batch

    def stop_prefetch(self, *, wait: bool = False) -> None:
        """Stops the threads and frees the buffers."""
        self._stop_queue(wait)
        if self._windows:
            self._windows.close()

    def _stop_queue(self, wait: bool = False) -> None:
        queue, self._queue = self._queue, None
        if queue is not None:
            queue.stop(wait=wait)

    def _queue_at(self, batcher: Batcher, step: Step) -> "_PrefetchQueue":
        queue = self._queue
        if queue is None or not (queue.acquire() and queue.is_at(batcher, step)):
            del queue  # its buffers are freed before new ones are made
            self._stop_queue()
            pool = BufferPool(_BUFFERS_PER_BATCH * (self._depth + 2), self._handoff.memory)
            budget = Budget(self._memory, pool)
            max_bytes = self._memory / (self._depth + 2)
            make = functools.partial(_make_bundle, self._assembler, batcher, budget, max_bytes)
            later = batcher.steps(step.next_start)
            later = itertools.takewhile(self._windows.covers, later) if self._windows else later
            tasks = _tasks(itertools.chain([step], later))
            on_idle = functools.partial(_drop_idle_bundles, weakref.ref(self))
            bundles = OrderedMap(make, tasks, self._threads, self._depth, on_idle=on_idle)
            queue = self._queue = _PrefetchQueue(batcher, bundles, budget, self._bundled)
        return queue

    def drop_idle_bundles(self) -> None:
        """Frees the memory of an idle loader, if its batches are quick to make again."""
        if (queue := self._queue) and queue.has_idle_bundles() and queue.acquire():
            self._queue = None  # at worst that is a newer queue, which is then made again
            queue.stop(wait=False)


def _drop_idle_bundles(reference: "weakref.ref[BatchFetcher]") -> None:
    if fetcher := reference():
        fetcher.drop_idle_bundles()


class _Sizes:
    """What is known of the batches of one level and bucket."""

    bundle_rows = 0  # how many rows a bundle may have; with 0 it has one batch
    row_bytes = 0


class _Task(NamedTuple):
    number: int
    steps: list[Step]
    sizes: _Sizes


class _Bundle(NamedTuple):
    task: _Task
    batches: list[Assembled]  # empty if several steps failed together
    rows_that_fit: int  # within the limits of bytes and seconds, judging by this bundle


class _PrefetchQueue:
    """The batches from one step on. Dropping it stops its threads.

    Bundles grow beyond one batch only if `bundled`, and only once the consumer has had to wait.
    """

    def __init__(
        self,
        batcher: Batcher,
        bundles: OrderedMap[_Task, _Bundle],
        budget: Budget,
        bundled: bool,
    ) -> None:
        self._batcher = batcher
        self._bundles = bundles
        self._budget = budget
        self._bundled = bundled
        self._has_bundles = False
        self._is_first = True  # every consumer waits for the first batch
        self._ready: deque[tuple[Step, Assembled]] = deque()
        self._last_taken = 0.0
        self._in_use = threading.Lock()
        self.acquire()

    def acquire(self) -> bool:
        """Gets the right to one `take`. An idle thread takes it for good, to stop the queue."""
        return self._in_use.acquire(blocking=False)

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
            (_, steps, sizes), batches, fit = self._bundles.take()
            self._budget.deliver()
            if not batches:
                return None
            if self._bundled and (waits or fit < sizes.bundle_rows):
                sizes.bundle_rows = 1 << fit.bit_length() >> 1  # a power of two reuses buffers
                self._has_bundles |= sizes.bundle_rows >= 2 * steps[0].size
            self._ready.extend(zip(steps, batches, strict=True))
        assembled = self._ready.popleft()[1]
        self._last_taken = time.perf_counter()
        self._in_use.release()
        return assembled

    def has_idle_bundles(self) -> bool:
        return self._has_bundles and time.perf_counter() - self._last_taken > _IDLE_SECONDS

    def stop(self, *, wait: bool) -> None:
        self._bundles.stop(wait=wait)


def _make_bundle(
    assembler: Assembler, batcher: Batcher, budget: Budget, max_bytes: float, task: _Task
) -> _Bundle:
    number, steps, sizes = task
    rows = sum(step.size for step in steps)
    memory = Reservation(budget, number, lambda: rows * sizes.row_bytes)
    started, cpu_started = time.perf_counter(), time.thread_time()
    try:
        batches = assembler.make(batcher, memory.empty, steps)
    except Exception:
        if len(steps) == 1:
            raise
        return _Bundle(task, [], 0)  # made again singly, so the error comes at its own batch
    seconds, cpu = time.perf_counter() - started, time.thread_time() - cpu_started
    sizes.row_bytes = -(-memory.finish(batches[0][0], len(batches)) // rows)
    return _Bundle(task, batches, int(rows * _growth(memory.requested, seconds, cpu, max_bytes)))


def _growth(size: int, seconds: float, cpu: float, max_bytes: float) -> float:
    """By what factor a bundle of these bytes and times should grow.

    Waits for the GIL take as long for a small bundle as for a large one. So a bundle may pass the
    usual limits until it works for as long as it waits.
    """
    size, seconds, cpu = size + 1, seconds + 1e-6, cpu + 1e-6
    usual = min(_USUAL_BYTES / size, _USUAL_SECONDS / seconds)
    return min(max(usual, (seconds - cpu) / cpu), max_bytes / size, _MAX_SECONDS / seconds)


def _tasks(steps: Iterator[Step]) -> Iterator[_Task]:
    """Groups consecutive steps of one level and bucket, up to the current limit for those."""
    known: defaultdict[tuple[int, int], _Sizes] = defaultdict(_Sizes)
    numbers = itertools.count()
    for (lod, bucket), alike in itertools.groupby(steps, lambda step: (step.lod, step.bucket)):
        sizes, bundle, rows = known[int(lod or 0), bucket], [], 0
        for step in alike:
            bundle.append(step)
            rows += step.size
            if rows + step.size > sizes.bundle_rows or len(bundle) == _MAX_BATCHES:
                yield _Task(next(numbers), bundle, sizes)
                bundle, rows = [], 0
        if bundle:
            yield _Task(next(numbers), bundle, sizes)
