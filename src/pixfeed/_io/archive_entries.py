"""What an archive holds, as if it were unpacked: clean names, links followed."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pixfeed._io.files import is_clutter
from pixfeed._util.errors import DataError
from pixfeed._util.limits import (
    MAX_FILES_PER_ENTRY,
    MAX_LINKS_IN_A_ROW,
    MAX_NAME_BYTES,
    MAX_NESTING,
)

STORED, DEFLATED, RAW = 0, 8, 255  # zip's two methods; a tar's bytes, with no checksum


class Place(NamedTuple):
    """Where a member's bytes are in its archive."""

    offset: int
    extent: int  # bytes to read from the offset, with any header
    packed: int  # the compressed size
    size: int
    crc: int
    method: int


class Link(NamedTuple):
    target: str
    hard: bool  # a hard link starts at the archive's root, a symbolic one at its own folder


Entry = tuple[str, Place | Link]


def unpacked(
    entries: Iterable[Entry], archive: str, same_content: Callable[[Place, Place], bool]
) -> dict[str, Place]:
    """The files by name, in the order of `entries`. Duplicates must have the same content."""
    found: dict[str, Place | Link] = {}
    linked = False
    for name, entry in entries:
        _check_path(name, archive)
        if isinstance(entry, Link):
            _check_path(entry.target, archive)
            if entry.hard and _clean(entry.target) in found:
                entry = found[_clean(entry.target)]
            linked = True
        given, name = name, _clean(name)
        if not name or given.endswith("/"):
            if isinstance(entry, Place) and not entry.size:
                continue  # a folder, as zips and early tars store it
            raise DataError(
                f"{archive} has a file with a folder's name, {given!r}. It is damaged: download or "
                "copy it again."
            )
        earlier, found[name] = found.get(name), entry
        if not isinstance(earlier, Place) or any(map(is_clutter, name.split("/"))):
            continue
        if not (isinstance(entry, Place) and same_content(earlier, entry)):
            raise DataError(
                f"{archive} holds two different files named {name}. If both are data, write it "
                "with unique names; if the later replaces the earlier, unpack it."
            )
    if linked:
        return dict(_Links(found, archive).files())
    return found  # type: ignore[return-value]


def _check_path(path: str, archive: str) -> None:
    if len(path) > MAX_NESTING and (
        len(path.encode(errors="surrogateescape")) > MAX_NAME_BYTES or path.count("/") > MAX_NESTING
    ):
        raise DataError(
            f"{archive} has a path of over {MAX_NAME_BYTES:,} bytes or {MAX_NESTING} folders "
            f"({path[:60]}...). Pack it with shorter names."
        )


def _clean(name: str) -> str:
    """Normalises a name as tar and unzip do, so that it cannot point outside the archive."""
    if name.startswith((".", "/")) or "/." in name or "//" in name:
        return posixpath.normpath("/" + name).lstrip("/")
    return name


class _Links:
    """Follows links among an archive's own names, never on the disk."""

    def __init__(self, entries: dict[str, Place | Link], archive: str) -> None:
        self._entries, self._archive = entries, archive
        self._steps_left = MAX_FILES_PER_ENTRY * len(entries)
        self._resolve = functools.cache(self._follow)
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        for name in entries:
            while name and name not in self._children[folder := posixpath.dirname(name)]:
                self._children[folder][name] = None
                name = folder
        for name in entries.keys() & self._children.keys():  # a link would hide what is below it
            raise self._error(name, "is also the name of a folder")

    def files(self) -> Iterator[tuple[str, Place]]:
        for name in self._entries:
            yield from self._below(name, name, ())

    def _below(
        self, path: str, alias: str, ancestors: tuple[str, ...]
    ) -> Iterator[tuple[str, Place]]:
        """The files at or below `path`, named as if it were `alias`."""
        self._steps_left -= 1
        if self._steps_left < 0 or len(ancestors) > MAX_NESTING:
            raise self._error(alias, "is part of a maze of links")
        _check_path(alias, self._archive)
        real = path if isinstance(self._entries.get(path), Place) else self._resolve(path)
        if isinstance(entry := self._entries.get(real), Place):
            yield alias, entry
        elif real not in self._children:
            raise self._error(path, "is a link to something that the archive does not hold")
        elif real and real not in ancestors and not path.startswith(f"{real}/"):  # else a cycle
            for child in self._children[real]:
                yield from self._below(
                    child, f"{alias}/{posixpath.basename(child)}", (*ancestors, real)
                )

    def _follow(self, path: str) -> str:
        done: list[str] = []
        ahead, followed = path.split("/")[::-1], 0
        while ahead and len(done) <= MAX_NESTING + 1:  # no entry is deeper
            part = ahead.pop()
            if part == "..":
                if not done:
                    raise self._error(path, "is a link that leads out of the archive")
                done.pop()
            elif isinstance(link := self._entries.get("/".join([*done, part])), Link):
                if (followed := followed + 1) > MAX_LINKS_IN_A_ROW:
                    raise self._error(path, "is a link that leads round in a circle")
                if link.hard:
                    done = []
                elif link.target.startswith("/"):
                    raise self._error(path, "is a link that leads out of the archive")
                ahead += link.target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)

    def _error(self, name: str, problem: str) -> DataError:
        return DataError(
            f"{name} in {self._archive} {problem}. Pack the files themselves, as `tar -h` does."
        )
