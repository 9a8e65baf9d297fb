"""Keeps the batches under way within a number of bytes.

A task reserves what it is expected to take before it starts, and more if it outgrows that. Either
may have to wait until the consumer has taken earlier batches. The oldest task never waits.
"""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms.base import Batch
from pixfeed._transforms.frameworks.handoff import is_torch
from pixfeed._util.buffers import BufferPool
from pixfeed._util.threads import check_wanted

DEFAULT_MEMORY = 1 << 30
_FIRST_GUESS = 128 << 20  # bytes of a task, until one has been measured
_POLL_SECONDS = 0.1  # how soon a waiting task notices that it is cancelled


class Budget:
    """The bytes that tasks have reserved. Tasks are numbered in the order of delivery."""

    def __init__(self, limit: float, pool: BufferPool) -> None:
        self.limit = limit
        self.pool = pool
        self.largest = 0  # of the tasks that have finished
        self._reserved: dict[int, int] = {}
        self._waiting: set[int] = set()
        self._oldest = 0  # the task that is delivered next
        self._changed = threading.Condition(threading.Lock())
        pool.max_bytes = limit

    def reserve(self, task: int, size: Callable[[], int]) -> int:
        """Waits until the task may have `size()` bytes in all, and returns that number."""
        with self._changed:
            self._waiting.add(task)
            while task != self._oldest and not self._fits(task, size()):
                self._changed.wait(_POLL_SECONDS)
                check_wanted()
            self._waiting.remove(task)
            return self._set(task, size())

    def finish(self, task: int, size: int) -> None:
        with self._changed:
            self.largest = max(self.largest, size)
            # A `for` loop still holds its last batch while it takes the next.
            self.pool.max_bytes = max(self.limit, 2 * self.largest) + self.largest
            self._set(task, size)

    def deliver(self) -> None:
        """The consumer takes the oldest task, which counts until it takes another."""
        with self._changed:
            self._reserved.pop(self._oldest - 1, None)
            self._oldest += 1
            self._changed.notify_all()

    def _fits(self, task: int, size: int) -> bool:
        others = sum(self._reserved.values()) - self._reserved.get(task, 0)
        return others + size <= self.limit and task == min(self._waiting)

    def _set(self, task: int, size: int) -> int:
        self._reserved[task] = size
        if self._waiting:
            self._changed.notify_all()
        return size


class Reservation:
    """One task's share of a Budget. `expected` gives its bytes, or 0 while they are unknown."""

    def __init__(self, budget: Budget, task: int, expected: Callable[[], int]) -> None:
        self.requested = 0  # bytes of its arrays, which their buffers may exceed
        self._budget = budget
        self._task = task
        self._taken = 0
        self._lent: list[tuple[weakref.ref[Any], int]] = []
        self._reserved = budget.reserve(task, lambda: expected() or budget.largest or _FIRST_GUESS)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if (needed := self._taken + size) > self._reserved:
            self._reserved = self._budget.reserve(self._task, lambda: needed)
        array, taken = self._budget.pool.lend(shape, dtype)
        self.requested += size
        self._taken += taken
        self._lent.append((weakref.ref(array if array.base is None else array.base), size))
        return array

    def finish(self, batch: Batch, count: int) -> int:
        """The bytes that `count` such batches took, with any arrays that a transform made."""
        distinct = {v.data_ptr() if is_torch(v) else id(v): v for v in batch.values()}
        held = count * sum(map(_bytes_of, distinct.values()))
        from_pool = sum(size for array, size in self._lent if array() is not None)
        size = self._taken + max(held - from_pool, 0)
        self._budget.finish(self._task, size)
        return size


def _bytes_of(value: Any) -> int:
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return sum(map(_bytes_of, value))
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    is_tensorflow = hasattr(value, "backing_device")
    return int(math.prod(value.shape) * value.dtype.size) if is_tensorflow else 0
