"""Finds the files that paths and patterns name."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from pixfeed._io.files import FileSet, is_clutter, unreadable
from pixfeed._io.packed import Strings
from pixfeed._io.urls import collapsed_scheme
from pixfeed._util.errors import DataError, Message

_Entry = tuple[str, int, int]  # name, size, time of modification

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_SLASHES = re.compile("/+" if os.sep == "/" else r"[/\\]+")
_WILDCARD = re.compile(r"[*?[]")


class Listing(NamedTuple):
    files: FileSet
    clutter: int  # how many files and folders were left out
    is_folder: bool  # the source is one whole folder, not a choice of its files


def natural_key(name: str) -> list[str | int]:
    """A sort key that puts "batch_2" before "batch_10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def list_files(patterns: Sequence[str]) -> Listing:
    """The files at or below these paths.

    They keep the order given. The matches of a glob, and the files of a folder, are sorted.
    """
    paths = [path for pattern in patterns for path in _matches(pattern)]
    root = os.path.commonpath(paths)
    root = root if os.path.isdir(root) else os.path.dirname(root)
    entries: list[_Entry] = []
    clutter: list[str] = []
    try:
        for path in paths:
            status, name = os.stat(path), path[len(root) :].replace(os.sep, "/").lstrip("/")
            if stat.S_ISDIR(status.st_mode):
                inside = {(status.st_dev, status.st_ino)}
                entries += sorted(_walk(path, name and f"{name}/", inside, clutter))
            elif stat.S_ISREG(status.st_mode):
                entries.append((name, status.st_size, status.st_mtime_ns))
            else:
                raise DataError(f"{path} is a pipe or a device. Save the data to a file first.")
    except OSError as error:
        raise unreadable(error.filename or root, error) from error
    if not entries:
        raise DataError(f"The folder {patterns[0]} is empty. Give the folder that holds the data.")
    names, sizes, modified = zip(*entries, strict=True)
    files = FileSet(root, Strings.of(names), np.array(sizes, "i8"), np.array(modified, "i8"))
    is_folder = len(patterns) == 1 and os.path.isdir(os.path.expanduser(patterns[0]))
    return Listing(files, len(clutter), is_folder)


def expand_braces(pattern: str) -> Iterator[str]:
    """What "shard-{00..12}.{tar,zip}" stands for."""
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, words = braces.groups()
    numbers = () if words else range(int(first), int(last) + 1)
    if not (words or numbers):
        raise ValueError(
            Message(f"The range in {pattern} is empty.", "Put the lower number first.")
        )
    for word in words.split(",") if words else (str(n).zfill(len(first)) for n in numbers):
        yield from expand_braces(pattern[: braces.start()] + word + pattern[braces.end() :])


def _matches(pattern: str) -> Iterator[str]:
    path = os.path.abspath(os.path.expanduser(pattern))
    if pattern and os.path.lexists(path):
        yield path
    elif scheme := collapsed_scheme(pattern):  # the rest may hold a password
        raise DataError(f"This path seems to be a {scheme}:// URL. Give it as a str, not a Path.")
    elif _BRACES.search(pattern):
        for each in expand_braces(pattern):
            yield from _matches(each)
    else:
        whole = os.path.expanduser(pattern)
        anchor = whole[: len(PurePath(whole).anchor)]
        found = sorted(set(_glob(anchor, _SLASHES.split(whole[len(anchor) :]))))
        if "**" in pattern:  # it has matched the files inside each folder too
            found = [each for each in found if not os.path.isdir(each)]
        if not found:
            problem = "matches no file" if set(pattern) & set("*?") else "does not exist"
            where = "" if os.path.isabs(pattern) else f" (it is taken from {os.getcwd()})"
            raise DataError(f"{pattern or repr(pattern)} {problem}. Check the path{where}.")
        yield from map(os.path.abspath, found)


def _glob(folder: str, parts: list[str], ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Unlike Python's glob, it reports unreadable folders, and "**" stops at cycles of links."""
    part, *below = parts
    if part == "**":
        inside = ancestors | {os.path.realpath(folder)}
        yield from _glob(folder, below or ["*"], inside)
        for inner in _children(folder, "*", only_folders=True):
            if os.path.realpath(inner) not in inside:
                yield from _glob(inner, parts, inside)
    elif below:
        for inner in _children(folder, part, only_folders=True):
            yield from _glob(inner, below, ancestors)
    else:
        yield from _children(folder, part, only_folders=False)


def _children(folder: str, part: str, only_folders: bool) -> list[str]:
    """The paths that one part of a glob stands for. No wildcard matches clutter."""
    try:
        if not _WILDCARD.search(part):
            os.lstat(path := os.path.join(folder, part))
            return [path]
        with os.scandir(folder or os.curdir) as listing:
            entries = {entry.name: entry for entry in listing if not is_clutter(entry.name)}
        return [
            os.path.join(folder, name)
            for name in fnmatch.filter(entries, part)
            if not only_folders or entries[name].is_dir()
        ]
    except (FileNotFoundError, NotADirectoryError, ValueError):  # ValueError: an invalid name
        return []
    except OSError as error:
        raise unreadable(error.filename or folder, error) from error


def _walk(
    folder: str, prefix: str, ancestors: set[tuple[int, int]], clutter: list[str]
) -> Iterator[_Entry]:
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if is_clutter(entry.name):
            clutter.append(entry.name)
            continue
        status = entry.stat()
        if stat.S_ISREG(status.st_mode):
            yield prefix + entry.name, status.st_size, status.st_mtime_ns
        elif stat.S_ISDIR(status.st_mode):
            status = os.stat(entry.path)  # Windows leaves the inode out of a listing
            inode = status.st_dev, status.st_ino
            if inode not in ancestors:  # otherwise links form a cycle
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {inode}, clutter)
