"""The folder for everything that pixfeed derives from data or downloads."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import filelock
import platformdirs

from pixfeed._util.errors import DataError, in_units

NOTES = "notes"  # this subfolder mirrors the cache folder, with a note for each of pixfeed's files


def cache_folder() -> Path:
    chosen = os.environ.get("PIXFEED_CACHE") or platformdirs.user_cache_dir("pixfeed")
    return Path(os.path.expanduser(chosen)).absolute()


class CannotStoreError(DataError):
    """Writing to the cache folder failed. Some callers go on without it."""


def unwritable(error: OSError) -> CannotStoreError:
    return CannotStoreError(
        f"Cannot write to the cache folder {cache_folder()}: {error.strerror or error}. "
        "Set PIXFEED_CACHE to a writable folder with enough room."
    )


def check_room(needed: int, source: str, otherwise: str = "leave cache() out") -> None:
    folder = cache_folder()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise DataError(
            f"Caching {source} needs {in_units(needed)}, but {folder} has {in_units(free)} free. "
            f"Make room, set PIXFEED_CACHE to a larger disk, or {otherwise}."
        )


def stored(
    name: str,
    write: Callable[[BinaryIO], None],
    source: str = "",
    is_sound: Callable[[Path], bool] = os.path.exists,
) -> Path:
    """The path of a cached file such as "expanded/<key>". `write` makes it unless `is_sound`.

    The write is atomic. Of several processes, one writes and the others wait. `write` must raise
    DataError if its source fails, because an OSError is reported as a failure of the cache.
    """
    path = cache_folder() / name
    note_use(path, source)
    if is_sound(path):
        return path
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f"{path.name}.lock")):
            if is_sound(path):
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


def note_use(path: Path, source: str = "", content: str = "") -> None:
    """Records that a cached file is pixfeed's, that it was used now, and what it is for.

    Touching the file itself would change its source version, and so the keys derived from it.
    """
    with contextlib.suppress(OSError, ValueError):  # it is read-only, or the path is outside it
        note = cache_folder() / NOTES / path.relative_to(cache_folder())
        about = os.path.abspath(source) if os.path.exists(source) else source, content
        if (known := read_note(note)) == about or (known and not source):
            os.utime(note)
        else:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps({"pixfeed": about}))


def read_note(note: Path) -> tuple[str, str] | None:
    """The source and the content, if this is a note."""
    try:
        with note.open("rb") as stream:
            source, content = json.loads(stream.read(1 << 16))["pixfeed"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return str(source), str(content)
