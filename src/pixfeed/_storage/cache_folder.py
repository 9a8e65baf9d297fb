"""The folder for all that pixfeed derives from data. Anything in it can be made again."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import filelock
import platformdirs

from pixfeed._errors import DataError


def cache_folder() -> Path:
    chosen = os.environ.get("PIXFEED_CACHE") or platformdirs.user_cache_dir("pixfeed")
    return Path(chosen).expanduser().absolute()


def unwritable(error: OSError) -> DataError:
    return DataError(
        f"Cannot write to the cache folder {cache_folder()}: {error.strerror or error}. "
        "Set PIXFEED_CACHE to a writable folder with enough room."
    )


def stored(name: str, write: Callable[[BinaryIO], None]) -> Path:
    """The cache's file of this name, such as "expanded/<key>", made by `write` if it is missing.

    The file appears whole or not at all. Of several processes, one writes it and the others wait.
    `write` must raise DataError for faults of its source: an OSError is blamed on the cache.
    """
    path = cache_folder() / name
    if path.exists():
        return path
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f"{path.name}.lock")):
            if path.exists():
                return path
            try:
                with partial.open("wb") as stream:
                    write(stream)
                    stream.flush()
                    os.fsync(stream.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(error) from error
    return path
