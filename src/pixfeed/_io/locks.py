"""Lets one process write a file while the others wait.

A lock only saves work. `flock` does not span machines on every file system, and a dead node may
keep its lock, so each writer has a temporary file of its own, and waiting has an end.
"""

import contextlib
import glob
import platform
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from pixfeed._util.digest import digest

PATIENCE = 900.0  # seconds to wait for a holder that shows no progress


@contextlib.contextmanager
def locked(path: Path, progress: Callable[[], object] = tuple) -> Iterator[bool]:
    """Holds the lock, or gives False once `progress()` has stayed the same for too long."""
    lock, seen, since = filelock.FileLock(path), None, time.monotonic()
    while not lock.is_locked and time.monotonic() - since < PATIENCE:
        try:
            lock.acquire(timeout=PATIENCE / 10)
        except filelock.Timeout:
            if (now := progress()) != seen:
                seen, since = now, time.monotonic()
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextlib.contextmanager
def partial_file(stem: Path) -> Iterator[Path]:
    """Takes `<stem>.lock`, and gives a path to write to and rename. It is removed on exit."""
    machine = f"{stem.name}.{digest(platform.node())[:8]}"
    partial = stem.with_name(f"{machine}{secrets.token_hex(4)}.partial")
    with locked(lock_path(stem), lambda: _partial_sizes(stem)) as is_held:
        for other in _partial_sizes(stem) if is_held else ():
            if other.name.startswith((machine, f"{stem.name}.partial")):  # its writer was killed
                other.unlink(missing_ok=True)
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)


def lock_path(stem: Path) -> Path:
    return stem.with_name(f"{stem.name}.lock")


def stem_of(partial: Path) -> Path:
    """What `partial_file` was given."""
    stem = partial.with_suffix("")
    return stem.with_suffix("") if len(stem.suffix) == 17 else stem


def _partial_sizes(stem: Path) -> dict[Path, int]:
    sizes = {}
    for path in stem.parent.glob(f"{glob.escape(stem.name)}*.partial"):
        with contextlib.suppress(FileNotFoundError):
            if stem_of(path) == stem:
                sizes[path] = path.stat().st_size
    return sizes
