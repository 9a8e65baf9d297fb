"""An ordered map on threads. Its tasks can be cancelled, so that Ctrl-C does not wait for them."""

import atexit
import contextlib
import contextvars
import itertools
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_STOP_TIMEOUT = 0.5  # seconds to wait for a busy thread; short, since Ctrl-C may be the cause
_EXIT_TIMEOUT = 5.0  # longer, since a thread in native code can crash an exiting interpreter
_IDLE_SECONDS = 0.5


class _StopFlag:
    """Unlike an Event it has no lock, so a signal handler or a finalizer may set it."""

    is_set = False


# A task is cancelled once any flag of its thread is set.
_stop_flags = contextvars.ContextVar[tuple[_StopFlag, ...]]("stop_flags", default=())
_maps: "weakref.WeakSet[OrderedMap[Any, Any]]" = weakref.WeakSet()
_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


class StoppedError(BaseException):
    """The task was cancelled. It is not an `Exception`, so that no parser reports it as damage."""


def check_wanted() -> None:
    """Raises StoppedError if this thread's task is cancelled. Call it during any long wait."""
    if any(flag.is_set for flag in _stop_flags.get()):
        raise StoppedError


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int | None = None
) -> Iterator[Result]:
    """`map` on threads, at most `depth` items ahead. With no threads, it runs on the caller's.

    Tasks are cancelled when the iterator is dropped, or when the caller is cancelled. No task is
    still running once the iterator has ended.
    """
    if not threads:
        yield from (work(item) for item in items)
        return
    results = OrderedMap(work, items, threads, depth or 2 * threads, stops_with_caller=True)
    try:
        while results.has_next():
            yield results.take()
    finally:
        results.stop(wait=True)


class _Task(Generic[Item, Result]):
    __slots__ = ("_done", "_error", "_result", "_work", "item")

    def __init__(self, work: Callable[[Item], Result], item: Item) -> None:
        self.item = item
        self._work = work
        self._error: BaseException | None = None
        self._done = threading.Lock()  # several times cheaper than a Future
        self._done.acquire()

    def run(self) -> None:
        try:
            self._result = self._work(self.item)
        except BaseException as error:
            self._error = error
        self._done.release()

    def cancel(self) -> None:
        self._error = StoppedError()
        self._done.release()

    def is_done(self) -> bool:
        return not self._done.locked()

    def result(self) -> Result:
        # Not every system lets Ctrl-C interrupt a wait that has no timeout.
        while not self._done.acquire(timeout=0.2):
            pass
        if self._error is not None:
            raise self._error
        return self._result


class OrderedMap(Generic[Item, Result]):
    """Keeps `depth` tasks under way, and gives their results in order. Dropping it stops them.

    Use `ordered_map`, unless you must look ahead or stop it from another thread. A thread
    without work calls `on_idle` twice a second.
    """

    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        threads: int,
        depth: int,
        *,
        stops_with_caller: bool = False,
        on_idle: Callable[[], None] | None = None,
    ) -> None:
        self._threads: list[threading.Thread] = []
        self._work = work
        self._process = os.getpid()
        self._tasks: deque[_Task[Item, Result]] = deque()  # all that have not been taken
        self._unstarted: queue.SimpleQueue[_Task[Item, Result] | None] = queue.SimpleQueue()
        self._stop = _StopFlag()
        self._items = iter(items)
        _maps.add(self)
        self._submit(depth)
        flags = (*_stop_flags.get(), self._stop) if stops_with_caller else (self._stop,)
        for _ in range(min(threads, len(self._tasks))):
            # The threads do not refer to `self`, so they do not keep it alive.
            thread = threading.Thread(
                target=_run_tasks,
                args=[self._unstarted, flags, on_idle],
                name="pixfeed",
                daemon=True,
            )
            thread.start()
            self._threads.append(thread)
            _threads.add(thread)

    def has_next(self) -> bool:
        return bool(self._tasks)

    def next_item(self) -> Item | None:
        """The item whose result is next. None at the end, once stopped, and after a fork."""
        running = not self._stop.is_set and self._process == os.getpid()
        return self._tasks[0].item if running and self._tasks else None

    def is_ready(self) -> bool:
        """Whether `take` would not wait."""
        return self._tasks[0].is_done()

    def take(self) -> Result:
        """The next result, or else its error. After an error, only `stop` may be called."""
        result = self._tasks[0].result()
        self._submit(1)
        self._tasks.popleft()
        return result

    def stop(self, *, wait: bool = False) -> None:
        """Cancels all tasks. It waits briefly for those that are running; with `wait`, fully."""
        # Finalizers call this even after an exiting interpreter has cleared this module's globals.
        # By then `_stop_all` has set the flag, so this uses none of them.
        if not self._stop.is_set:
            _join(self._cancel(), None if wait else _STOP_TIMEOUT)

    def __del__(self) -> None:
        self.stop()

    def _cancel(self) -> list[threading.Thread]:
        """Tells the threads to end, and hands them over to be joined."""
        self._stop.is_set = True
        if self._process == os.getpid():  # threads do not survive a fork
            with contextlib.suppress(queue.Empty):
                while True:
                    if task := self._unstarted.get_nowait():
                        task.cancel()
            self._unstarted.put(None)
        threads, self._threads = self._threads, []
        return threads

    def _submit(self, count: int) -> None:
        for item in itertools.islice(self._items, count):
            task = _Task(self._work, item)
            self._tasks.append(task)
            self._unstarted.put(task)


def _run_tasks(
    unstarted: "queue.SimpleQueue[_Task[Item, Result] | None]",
    flags: tuple[_StopFlag, ...],
    on_idle: Callable[[], None] | None,
) -> None:
    _stop_flags.set(flags)
    while True:
        try:
            task = unstarted.get(timeout=_IDLE_SECONDS if on_idle else None)
        except queue.Empty:
            assert on_idle is not None
            on_idle()
            continue
        if task is None:
            break
        task.run()
        del task  # an idle thread must not keep a result alive
    unstarted.put(None)  # for the next thread


def _join(threads: list[threading.Thread], timeout: float | None) -> None:
    deadline = time.monotonic() + (timeout or 0)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(None if timeout is None else max(deadline - time.monotonic(), 0))


@atexit.register
def _stop_all() -> None:
    for each in list(_maps):
        each._cancel()
    _join(list(_threads), _EXIT_TIMEOUT)
