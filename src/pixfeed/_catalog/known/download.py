"""Downloads that appear whole and verified, or not at all."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock

from pixfeed._io.cache_folder import note_use
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress

_PAUSES = (0, 1, 4)  # seconds before each attempt


class Remote(NamedTuple):
    """A published file."""

    name: str
    bases: tuple[str, ...]  # addresses of folders that hold it, tried in this order
    checksum: str  # "algorithm:digits"
    size: int | None = None  # only for the progress bar


def mirror() -> str:
    """An address that replaces all public ones, or "off", or nothing."""
    return os.environ.get("PIXFEED_MIRROR", "").strip()


def download(remote: Remote, folder: Path) -> Path:
    """The file in `folder`, which is named after its dataset. One process fetches; others wait."""
    path, lock = folder / remote.name, folder / f".{remote.name}.lock"
    partial = folder / f".{remote.name}.partial"
    bases = (f"{mirror().rstrip('/')}/{folder.name}/",) if mirror() else remote.bases
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):  # not in the cache folder, which other machines may not share
            try:
                if not path.exists():
                    _fetch_from_any(bases, remote, partial)
                    partial.replace(path)
                    note_use(path, str(folder), "downloaded")
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error
    with contextlib.suppress(OSError):  # with the file in place, nobody needs to be kept out
        lock.unlink()
    return path


def _fetch_from_any(bases: tuple[str, ...], remote: Remote, partial: Path) -> None:
    faults = []
    for url in (base + remote.name for base in bases):
        if (fault := _fetch(url, remote, partial)) is None:
            return
        faults.append(re.sub(r"//[^/\s]*@", "//", f"{url} {fault}"))  # without any password
    raise DataError(
        f"Cannot download {remote.name}: {'; '.join(faults)}. Nothing was kept. Try again, set "
        f"PIXFEED_MIRROR to another server, or put the file in {partial.parent} yourself."
    )


def _fetch(url: str, remote: Remote, partial: Path) -> str | None:
    """Writes the file. Says what went wrong, if anything did."""
    import pooch

    # The checksum is of the file as published, so it must not be unpacked on the way.
    get = pooch.HTTPDownloader(chunk_size=1 << 16, headers={"Accept-Encoding": "identity"})
    for pause in _PAUSES:
        time.sleep(pause)
        with partial.open("wb") as file, progress(f"Downloading {remote.name}", remote.size) as bar:
            try:
                get(url, _Sink(file, bar), None)
            except (OSError, ValueError) as error:  # all errors of `requests`
                fault = f"failed ({error})"
                status = getattr(getattr(error, "response", None), "status_code", 0)
                if isinstance(error, ValueError) or 400 <= status < 500:
                    return fault
                continue
            os.fsync(file.fileno())
        algorithm, _, expected = remote.checksum.partition(":")
        found = pooch.file_hash(str(partial), algorithm)
        if found == expected:
            return None
        return f"has the wrong checksum ({algorithm} {found}, not {expected})"
    return fault


class _Sink:
    """Shows the progress, and keeps a full disk from passing for a fault of the network."""

    def __init__(self, file: BinaryIO, advance: Callable[[float], None]) -> None:
        self._file, self._advance = file, advance

    def write(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise _unwritable(Path(self._file.name).parent, error) from error
        self._advance(len(data))

    def flush(self) -> None:
        pass


def _unwritable(folder: Path, error: OSError) -> DataError:
    return DataError(
        f"Cannot download into {folder}: {error.strerror or error}. Give a root that is writable "
        "and has enough room."
    )
