"""The folder for everything that pixfeed derives from data or downloads."""

import contextlib
import json
import os
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import deflate
import platformdirs

from pixfeed._io.locks import partial_file
from pixfeed._util.errors import DataError, in_units

NOTES = "notes"  # this subfolder mirrors the cache folder, with a note for each of pixfeed's files
_BLOCK = 1 << 20
_SIDECAR = struct.Struct("<QqI")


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
    is_valid: Callable[[Path], bool] = os.path.exists,
) -> Path:
    """The path of a cached file such as "expanded/<key>". `write` makes it unless `is_valid`.

    The write is atomic. Of several processes, one writes and the others wait. `write` must raise
    DataError if its source fails, because an OSError is reported as a failure of the cache.
    """
    path = cache_folder() / name
    note_use(path, source)
    if is_valid(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial_file(path) as partial:
            if is_valid(path):
                return path
            with partial.open("wb") as stream:
                write(stream)
                stream.flush()
                os.fsync(stream.fileno())
            if not is_valid(path):  # another machine may have been quicker, and have mapped it
                partial.replace(path)
    except OSError as error:
        raise unwritable(error) from error
    return path


def stored_with_checksum(
    name: str, write: Callable[[BinaryIO], None], source: str, *, always_verify: bool
) -> Path:
    """As `stored`, with a sidecar that records the file's size, modification time and checksum.

    The checksum is verified only if the time differs, unless `always_verify` is set.
    """
    sidecar = checksum_path(cache_folder() / name)

    def write_with_sidecar(out: BinaryIO) -> None:
        write(out)
        out.flush()
        status = os.fstat(out.fileno())
        sidecar.unlink(missing_ok=True)  # it may be another user's
        sidecar.write_bytes(_SIDECAR.pack(status.st_size, status.st_mtime_ns, _checksum(out.name)))

    def is_valid(path: Path) -> bool:
        try:
            size, modified, checksum = _SIDECAR.unpack(sidecar.read_bytes())
            status = path.stat()
            is_untouched = status.st_mtime_ns == modified
            if status.st_size != size:
                return False
            if (always_verify or not is_untouched) and _checksum(path) != checksum:
                return False
        except (OSError, struct.error):
            return False
        if not is_untouched:  # it was copied: record the new time, to skip the next check
            with contextlib.suppress(OSError), sidecar.open("r+b") as stream:
                stream.write(_SIDECAR.pack(size, status.st_mtime_ns, checksum))
        return True

    return stored(name, write_with_sidecar, source, is_valid)


def checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def _checksum(path: Path | str) -> int:
    checksum = 0
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            checksum = deflate.crc32(block, checksum)
    return checksum & 0xFFFFFFFF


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
