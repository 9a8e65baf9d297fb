"""A loader's position, and the iterators that move it."""

import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from pixfeed._loader.assembly import Assembler
from pixfeed._loader.bundles import Lookahead
from pixfeed._loader.plans.steps import Step, Stepper
from pixfeed._transforms.base import Batch
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._util.buffers import BufferPool
from pixfeed._util.threads import StoppedError

MAX_POSITION = 2**62 - 1

_BUFFERS_PER_BATCH = 8

_cursors: "weakref.WeakSet[Cursor]" = weakref.WeakSet()


def _unlock_all() -> None:
    for cursor in _cursors:
        cursor.lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a thread that was taking a batch is not in the child
    os.register_at_fork(after_in_child=_unlock_all)


class Cursor:
    """Delivers the batch at the position, and keeps those after it under way."""

    def __init__(
        self, assembler: Assembler, handoff: Handoff, threads: int, prefetch: int, bundled: bool
    ) -> None:
        self.position = 0
        self.placed = True  # the next pass starts at the position, even within an epoch
        self.asked_epoch: int | None = None  # the next pass runs it anew, if it was abandoned
        self.waited = 0.0  # seconds spent in `deliver`
        self.passes = 0  # how many have started; only the latest may go on
        self.lock = threading.RLock()  # threads that share an iterator take turns
        self._assembler = assembler
        self._handoff = handoff
        self._threads = threads
        self._prefetch = prefetch
        self._bundled = bundled
        self._lookahead: Lookahead | None = None
        self._prefetched_by: Stepper | None = None
        _cursors.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None, "_lookahead": None, "_prefetched_by": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())
        _cursors.add(self)

    def place(self, position: int) -> None:
        self.position, self.placed = position, True

    def deliver(self, stepper: Stepper, step: Step, *, foreseeable: bool = True) -> Batch:
        """Work ahead is wasted unless the steps after this one are `foreseeable`."""
        asked = time.perf_counter()
        try:
            made = None
            if self._threads and self._prefetch and foreseeable:
                made = self._lookahead_at(stepper, step).take()
            if made is None:
                self.rest()
                [made] = self._assembler.make(stepper, np.empty, [step])
            batch = self._assembler.release(made)
            if self._handoff.receive:
                self._handoff.receive(batch)
        except BaseException:  # the position stays, so asking again tries this batch again
            self.rest()
            raise
        self.position = step.following
        self.waited += time.perf_counter() - asked
        return batch

    def rest(self, *, wait: bool = False) -> None:
        """Stops the threads and lets the buffers go."""
        lookahead, self._lookahead = self._lookahead, None
        if lookahead is not None:
            lookahead.stop(wait=wait)

    def _lookahead_at(self, stepper: Stepper, step: Step) -> Lookahead:
        lookahead = self._lookahead
        same_steps = self._prefetched_by is stepper or self._prefetched_by == stepper
        if lookahead is None or not (same_steps and lookahead.is_at(step)):
            self.rest()
            pool = BufferPool(_BUFFERS_PER_BATCH * (self._prefetch + 2), self._handoff.memory)
            make = functools.partial(self._assembler.make, stepper)
            steps = itertools.chain([step], stepper.steps(step.following))
            lookahead = Lookahead(
                make, pool.empty, steps, self._threads, self._prefetch, self._bundled
            )
            self._lookahead, self._prefetched_by = lookahead, stepper
        return lookahead


class Pass:
    """One `for` loop. It takes its epoch at its first `next`, and follows a new position."""

    def __init__(self, cursor: Cursor, find_stepper: Callable[[], Stepper]) -> None:
        self._cursor = cursor
        self._find_stepper = find_stepper  # the Loader's method, which keeps it alive
        self._stepper: Stepper | None = None
        self._number = -1
        self._end = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        with self._cursor.lock:
            try:
                return self._next()
            except StoppedError:  # another thread, or a signal handler, closed the loader
                raise StopIteration from None

    def __del__(self) -> None:
        # Lightning and Keras take an epoch's last batch and never ask for more.
        if self._number == self._cursor.passes and self._cursor.position != self._end:
            self._cursor.rest()

    def _next(self) -> Batch:
        cursor, stepper = self._cursor, self._stepper or self._start()
        if self._number != cursor.passes:
            raise StopIteration
        if cursor.placed:
            cursor.placed = False
            self._end = stepper.end_of_epoch(cursor.position)
        goes_on = stepper.endless or cursor.position < self._end
        if goes_on and (step := stepper.step(cursor.position)):
            return cursor.deliver(stepper, step)
        cursor.position = max(cursor.position, self._end)
        self._number = -1  # the threads go on with the next epoch
        raise StopIteration

    def _start(self) -> Stepper:
        cursor = self._cursor
        self._stepper = stepper = self._find_stepper()
        if not (cursor.placed or stepper.endless):
            epoch, offset = divmod(cursor.position, stepper.order.length)
            skips = offset > 0 and epoch != cursor.asked_epoch  # past an abandoned epoch
            cursor.position = (epoch + skips) * stepper.order.length
        cursor.placed, cursor.asked_epoch = True, None
        cursor.passes += 1
        self._number = cursor.passes
        return stepper
