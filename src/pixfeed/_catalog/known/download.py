"""Atomic downloads, verified by checksum."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pixfeed._io.cache_folder import note_use
from pixfeed._io.locks import lock_path, partial_file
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
    """PIXFEED_MIRROR: an address that replaces all public ones, "off", or empty."""
    return os.environ.get("PIXFEED_MIRROR", "").strip()


def download(remote: Remote, folder: Path) -> Path:
    """Downloads into the dataset's folder, unless the file is there. Other processes wait."""
    path, hidden = folder / remote.name, folder / f".{remote.name}"
    bases = (f"{mirror().rstrip('/')}/{folder.name}/",) if mirror() else remote.bases
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with partial_file(hidden) as partial:  # other machines may not share the cache folder
            if not path.exists():
                _fetch_from_any(bases, remote, partial)
                partial.replace(path)
                note_use(path, str(folder), "downloaded")
    except OSError as error:
        raise _unwritable(folder, error) from error
    with contextlib.suppress(OSError):  # the lock is not needed once the file exists
        lock_path(hidden).unlink()
    return path


def _fetch_from_any(bases: tuple[str, ...], remote: Remote, partial: Path) -> None:
    problems = []
    for url in (base + remote.name for base in bases):
        if (problem := _fetch(url, remote, partial)) is None:
            return
        problems.append(re.sub(r"//[^/\s]*@", "//", f"{url} {problem}"))  # without any password
    raise DataError(
        f"Cannot download {remote.name}: {'; '.join(problems)}. Nothing was kept. Try again, set "
        f"PIXFEED_MIRROR to another server, or put the file in {partial.parent} yourself."
    )


def _fetch(url: str, remote: Remote, partial: Path) -> str | None:
    """Downloads to `partial`, with retries. Returns what went wrong, or None on success."""
    import pooch

    # The checksum is of the file as published, so it must not be unpacked on the way.
    get = pooch.HTTPDownloader(chunk_size=1 << 16, headers={"Accept-Encoding": "identity"})
    for pause in _PAUSES:
        time.sleep(pause)
        with partial.open("wb") as file, progress(f"Downloading {remote.name}", remote.size) as bar:
            try:
                get(url, _ProgressWriter(file, bar), None)
            except (OSError, ValueError) as error:  # all errors of `requests`
                problem = f"failed ({error})"
                status = getattr(getattr(error, "response", None), "status_code", 0)
                if isinstance(error, ValueError) or 400 <= status < 500:
                    return problem
                continue
            os.fsync(file.fileno())
        algorithm, _, expected = remote.checksum.partition(":")
        found = pooch.file_hash(str(partial), algorithm)
        if found == expected:
            return None
        return f"has the wrong checksum ({algorithm} {found}, not {expected})"
    return problem


class _ProgressWriter:
    """Raises DataError for a full disk, so that it is not retried as a network error."""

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
