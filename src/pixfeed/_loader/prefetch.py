"""Computes results ahead on threads, and hands them over in order."""

import atexit
import contextlib
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from pixfeed._util.threads import Stop, StoppedError, work_until

Task = TypeVar("Task")
Result = TypeVar("Result")

_PATIENCE = 0.5  # seconds to wait for a busy thread where Ctrl-C may be the cause
_PATIENCE_AT_EXIT = 5.0  # longer, since a thread in native code can crash an exiting interpreter

_prefetchers: "weakref.WeakSet[Prefetcher[object, object]]" = weakref.WeakSet()
_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


class _Job(Generic[Task, Result]):
    __slots__ = ("_compute", "_done", "_error", "_result", "task")

    def __init__(self, compute: Callable[[Task], Result], task: Task) -> None:
        self.task = task
        self._compute = compute
        self._error: BaseException | None = None
        self._done = threading.Lock()  # several times cheaper than a Future
        self._done.acquire()

    def run(self) -> None:
        try:
            self._result = self._compute(self.task)
        except BaseException as error:
            self._error = error
        self._done.release()

    def cancel(self) -> None:
        self._error = StoppedError()
        self._done.release()

    def is_done(self) -> bool:
        return not self._done.locked()

    def result(self) -> Result:
        # Not every system lets Ctrl-C interrupt an endless wait.
        while not self._done.acquire(timeout=0.2):
            pass
        if self._error is not None:
            raise self._error
        return self._result


class Prefetcher(Generic[Task, Result]):
    """Keeps `depth` of a series of tasks under way. Dropping it stops its threads."""

    def __init__(
        self, compute: Callable[[Task], Result], tasks: Iterator[Task], threads: int, depth: int
    ) -> None:
        self._compute = compute
        self._tasks = tasks
        self._process = os.getpid()
        self._ahead: deque[_Job[Task, Result]] = deque()
        self._waiting: queue.SimpleQueue[_Job[Task, Result] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stop = Stop()
        _prefetchers.add(self)  # type: ignore[arg-type]
        for _ in range(depth):
            self._submit()
        for _ in range(min(threads, depth)):
            # The threads see only the queue, so that they keep nothing else alive.
            thread = threading.Thread(
                target=_work, args=[self._waiting, self._stop], name="pixfeed", daemon=True
            )
            thread.start()
            self._threads.append(thread)
            _threads.add(thread)

    def next_task(self) -> Task | None:
        """The one that `take` would give, if any. Threads do not survive a fork."""
        running = not self._stop.is_set and self._process == os.getpid()
        return self._ahead[0].task if running and self._ahead else None

    def is_done(self) -> bool:
        """Whether `take` would not wait."""
        return self._ahead[0].is_done()

    def take(self) -> tuple[Task, Result]:
        """The next task and its result, or else its error."""
        result = self._ahead[0].result()
        self._submit()
        return self._ahead.popleft().task, result

    def stop(self, *, wait: bool = False) -> None:
        """Drops what has not begun. For the rest it waits briefly or, with `wait`, to the end."""
        self._cancel()
        threads, self._threads = self._threads, []
        _join(threads, None if wait else _PATIENCE)

    def __del__(self) -> None:
        self.stop()

    def _cancel(self) -> None:
        if self._process == os.getpid():
            self._stop.is_set = True
            with contextlib.suppress(queue.Empty):
                while True:
                    if job := self._waiting.get_nowait():
                        job.cancel()
            self._waiting.put(None)

    def _submit(self) -> None:
        if (task := next(self._tasks, None)) is not None:
            job = _Job(self._compute, task)
            self._ahead.append(job)
            self._waiting.put(job)


def _work(waiting: "queue.SimpleQueue[_Job[Task, Result] | None]", stop: Stop) -> None:
    work_until(stop)
    while (job := waiting.get()) is not None:
        job.run()
        del job
    waiting.put(None)  # for the next thread


def _join(threads: list[threading.Thread], patience: float | None) -> None:
    deadline = time.monotonic() + (patience or 0)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(None if patience is None else max(deadline - time.monotonic(), 0))


@atexit.register
def _stop_all() -> None:
    for prefetcher in list(_prefetchers):
        prefetcher._cancel()
    _join(list(_threads), _PATIENCE_AT_EXIT)
