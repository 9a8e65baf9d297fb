"""Keeps two processes from doing the same work. The system drops a claim when its holder dies."""

import contextlib
from collections.abc import Iterator

import filelock

from pixfeed._io.cache_folder import cache_folder


@contextlib.contextmanager
def claim(name: str, wait: bool) -> Iterator[bool]:
    """Gives False if another holds the claim. Where no lock can be had, everyone holds it."""
    path = cache_folder() / "claims" / name
    lock = filelock.FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
        ours = True
    except filelock.Timeout:
        ours = False
    except (OSError, NotImplementedError):
        ours = True
    try:
        yield ours
    finally:
        lock.release()
    if ours:  # the work is done, so it does no harm if two now get the claim at once
        with contextlib.suppress(OSError):
            path.unlink()
