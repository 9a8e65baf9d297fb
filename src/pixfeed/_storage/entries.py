"""What an archive holds, as if it were unpacked: clean names, links followed."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pixfeed._errors import DataError
from pixfeed._storage.files import is_clutter

STORED, DEFLATED, BARE = 0, 8, 255  # zip's two methods, and bytes with no header or checksum
_LINK_DEPTH = 40  # as in Linux
_LINKED_FILES = 100  # for each entry: links to folders of links multiply without end


class Place(NamedTuple):
    """Where a member's bytes lie in its archive."""

    offset: int
    extent: int  # bytes to read from the offset, with any header
    packed: int
    size: int
    crc: int
    method: int


class Link(NamedTuple):
    target: str
    hard: bool  # a hard link starts at the archive's root, a symbolic one at its own folder


Entry = tuple[str, Place | Link]


def unpacked(
    entries: Iterable[Entry], archive: str, alike: Callable[[Place, Place], bool]
) -> dict[str, Place]:
    """The files by name, in the order of `entries`. Two of one name must be `alike`."""
    found: dict[str, Place | Link] = {}
    linked = False
    for name, entry in entries:
        if isinstance(entry, Link):
            if entry.hard and _clean(entry.target) in found:
                entry = found[_clean(entry.target)]
            linked = True
        name = _clean(name)
        earlier, found[name] = found.get(name), entry
        if not isinstance(earlier, Place) or any(map(is_clutter, name.split("/"))):
            continue
        if not (isinstance(entry, Place) and alike(earlier, entry)):
            raise DataError(
                f"{archive} holds two different files named {name}. If both are data, write it "
                "with unique names; if the later replaces the earlier, unpack it."
            )
    if linked:
        return dict(_Links(found, archive).files())
    return found  # type: ignore[return-value]


def _clean(name: str) -> str:
    """The name with no way out of the archive, as tar and unzip make it."""
    if name.startswith((".", "/")) or "/." in name or "//" in name:
        return posixpath.normpath("/" + name).lstrip("/")
    return name


class _Links:
    """Follows links among an archive's own names, never on the disk."""

    def __init__(self, entries: dict[str, Place | Link], archive: str) -> None:
        self._entries, self._archive = entries, archive
        self._steps_left = _LINKED_FILES * len(entries)
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        for name in entries:
            while name and name not in self._children[folder := posixpath.dirname(name)]:
                self._children[folder][name] = None
                name = folder

    def files(self) -> Iterator[tuple[str, Place]]:
        for name in self._entries:
            yield from self._below(name, name, ())

    def _below(self, path: str, shown: str, inside: tuple[str, ...]) -> Iterator[tuple[str, Place]]:
        """The files at or below `path`, named as if it were `shown`."""
        self._steps_left -= 1
        if self._steps_left < 0 or len(inside) > _LINK_DEPTH:
            raise self._error(shown, "is part of a maze of links")
        real = self._resolve(path)
        if isinstance(entry := self._entries.get(real), Place):
            yield shown, entry
        elif real not in self._children:
            raise self._error(path, "is a link to something that the archive does not hold")
        elif real and real not in inside and not path.startswith(f"{real}/"):  # else a circle
            for child in self._children[real]:
                yield from self._below(
                    child, f"{shown}/{posixpath.basename(child)}", (*inside, real)
                )

    def _resolve(self, path: str) -> str:
        if isinstance(self._entries.get(path), Place):
            return path
        done: list[str] = []
        ahead, followed = path.split("/")[::-1], 0
        while ahead:
            part = ahead.pop()
            if part == "..":
                if not done:
                    raise self._error(path, "is a link that leads out of the archive")
                done.pop()
            elif isinstance(link := self._entries.get("/".join([*done, part])), Link):
                if (followed := followed + 1) > _LINK_DEPTH:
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
