"""Work that is split into pieces, each of which one process claims."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import filelock

from pixfeed._io import locks
from pixfeed._io.cache_folder import cache_folder
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest

Faults = list[str]  # what is wrong with each unreadable row


class Piece(NamedTuple):
    key: str  # of the store that it fills
    rows: Rows


class Job(Protocol):
    """It can be pickled, to run on Ray."""

    threads: int  # how many pieces run at once in one process; with 0, on the caller's thread
    gpus: int  # what a Ray task asks for

    def run(self, piece: Piece) -> Faults:
        """Stores those rows of the piece that are not stored yet."""


def run_piece(job: Job, wait: bool, piece: Piece) -> Faults | None:
    """None if another process has claimed it, unless this one is to wait."""
    with _claim(digest(*piece), wait) as ours:
        return job.run(piece) if ours else None


@contextlib.contextmanager
def _claim(name: str, wait: bool) -> Iterator[bool]:
    """Gives False if another process holds the claim, which the system drops if that one dies.

    Where no lock can be had, everyone holds it. So does a process that has waited too long.
    """
    path = cache_folder() / "claims" / name
    lock = filelock.FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=locks.PATIENCE if wait else 0)
        ours = True
    except filelock.Timeout:
        ours = wait
    except (OSError, NotImplementedError):
        ours = True
    try:
        yield ours
    finally:
        lock.release()
    if ours:  # the work is done, so it does no harm if two now get the claim at once
        with contextlib.suppress(OSError):
            path.unlink()
