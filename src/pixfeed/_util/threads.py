"""Threads whose work is given up once nobody waits for it, so that Ctrl-C need not wait either."""

import collections
import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stop:
    """Unlike an Event it has no lock, so a signal handler or a finalizer may set it."""

    is_set = False


_stops = contextvars.ContextVar[tuple[Stop, ...]]("stops", default=())


class StoppedError(BaseException):
    """The result will not come. It is no `Exception`, lest a parser take it for damage."""


def work_until(stop: Stop) -> None:
    """From now on, `check_wanted` raises on this thread once `stop` is set."""
    _stops.set((stop,))


def check_wanted() -> None:
    """To be called every so often by whatever may wait for long."""
    if any(stop.is_set for stop in _stops.get()):
        raise StoppedError


@contextlib.contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """Its work is wanted until the block ends, and while that of the calling thread is."""
    stop = Stop()
    pool = ThreadPoolExecutor(threads, f"pixfeed-{name}", _stops.set, ((*_stops.get(), stop),))
    try:
        yield pool
    finally:
        stop.is_set = True
        pool.shutdown(cancel_futures=True)


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int | None = None
) -> Iterator[Result]:
    """`map` on threads, at most `depth` items ahead. With no threads, it runs on the caller's.

    Tasks are cancelled when the iterator is dropped, or when the caller is cancelled.
    """
    if not threads:
        yield from map(work, items)
        return
    with thread_pool(threads, "map") as pool:
        futures = (pool.submit(work, item) for item in items)
        ahead = collections.deque(itertools.islice(futures, depth or 2 * threads))
        while ahead:
            ahead.extend(itertools.islice(futures, 1))
            yield ahead.popleft().result()
