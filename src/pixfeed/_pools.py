"""Threads whose work is given up once nobody waits for it, so that Ctrl-C need not wait either."""

import contextlib
import contextvars
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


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
