"""What the cache folder holds, and how to remove it.

Only files that pixfeed recorded with `note_use` are listed or removed. So other files are safe,
even if the cache folder is someone's home folder.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from pixfeed._io.cache_folder import NOTES, cache_folder, checksum_path, read_note, unwritable
from pixfeed._io.locks import lock_path, stem_of

COSTLY = "latents", "datasets"  # kinds that pixfeed cannot make again by itself


class Entry(NamedTuple):
    """A file in the folder of its kind, or a folder of files there."""

    name: str  # "kind/key"
    source: str
    content: str
    size: int  # on the disk, without the holes of sparse files
    last_use: float  # when a process last opened it
    files: tuple[Path, ...]  # relative to the cache folder

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]

    def is_called(self, name: str) -> bool:
        """Whether `name` is its kind, its name, or its name with at least 8 digits of the key."""
        name = name.rstrip("/")
        is_key = self.kind != "datasets" and len(name) >= len(self.kind) + 9
        return name in (self.kind, self.name) or (is_key and self.name.startswith(name))


def list_entries() -> list[Entry]:
    """The most recently used first."""
    by_name: dict[str, list[Entry]] = {}
    for part in _noted_files():
        by_name.setdefault(part.name, []).append(part)
    entries = [
        max(parts, key=lambda part: bool(part.source))._replace(
            size=sum(part.size for part in parts),
            last_use=max(part.last_use for part in parts),
            files=tuple(file for part in parts for file in part.files),
        )
        for parts in by_name.values()
    ]
    return sorted(entries, key=lambda entry: (-entry.last_use, entry.name))


def least_recently_used(entries: Iterable[Entry], size: float) -> list[Entry]:
    """The least recently used entries, without which the rest fit into `size` bytes."""
    total, surplus = 0, []
    for entry in sorted(entries, key=lambda entry: -entry.last_use):
        total += entry.size
        if total > size:
            surplus.append(entry)
    return surplus


def remove(entry: Entry) -> bool:
    """Returns False, and keeps the entry, if a process is writing it."""
    folder = cache_folder()
    try:
        with contextlib.ExitStack() as stack:
            locks = [lock for file in entry.files if (lock := lock_path(folder / file)).exists()]
            for lock in locks:
                stack.enter_context(filelock.FileLock(lock, timeout=0))
            for file in entry.files:
                copies = _on_disk(folder / file, _partial_files((folder / file).parent))
                for path in *copies, checksum_path(folder / file), folder / NOTES / file:
                    path.unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    except OSError as error:
        raise unwritable(error) from error
    for lock in locks:
        with contextlib.suppress(OSError):
            lock.unlink()
    inner = {parent for file in entry.files for parent in file.parents[:-2]}
    for parent in sorted(inner, reverse=True):
        for root in folder, folder / NOTES:
            with contextlib.suppress(OSError):  # it holds something else too
                (root / parent).rmdir()
    return True


def _noted_files() -> Iterator[Entry]:
    folder = cache_folder()
    for place, _, names in os.walk(folder / NOTES):
        partials = _partial_files(folder / Path(place).relative_to(folder / NOTES))
        for note in (Path(place, name) for name in sorted(names)):
            file = note.relative_to(folder / NOTES)
            with contextlib.suppress(OSError):  # another process has removed it
                about, found = read_note(note), _on_disk(folder / file, partials)
                if about is not None and found and len(file.parts) > 1:
                    name, last_use = "/".join(file.parts[:2]), note.stat().st_mtime
                    yield Entry(name, *about, sum(found.values()), last_use, (file,))


def _partial_files(folder: Path) -> list[Path]:
    return list(folder.glob("*.partial"))


def _on_disk(path: Path, partials: list[Path]) -> dict[Path, int]:
    """The sizes of the file and of partial copies left by killed processes. Links are skipped."""
    sizes = {}
    for each in path, *(partial for partial in partials if stem_of(partial) == path):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := each.lstat()).st_mode):
                blocks = getattr(status, "st_blocks", status.st_size)
                sizes[each] = min(status.st_size, blocks * 512)
    return sizes
