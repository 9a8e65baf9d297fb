"""Finds the files that a path names."""

import os
import stat
from collections.abc import Iterator

import numpy as np

from pixfeed._errors import DataError
from pixfeed._storage.files import FileSet, unreadable
from pixfeed._storage.packed import Strings

_Entry = tuple[str, int, int]  # name, size, time of modification


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is left behind by a tool, and is never data."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def list_files(path: str | os.PathLike[str]) -> FileSet:
    """The file at `path`, or all files below it in the order of their names, without clutter."""
    given = os.fspath(path)
    root = os.path.abspath(os.path.expanduser(given))
    if not given or not os.path.exists(root):
        where = "" if os.path.isabs(given) else f" (it is taken from {os.getcwd()})"
        raise DataError(f"{given or repr(given)} does not exist. Check the path{where}.")
    try:
        status = os.stat(root)
        if stat.S_ISDIR(status.st_mode):
            entries = sorted(_walk(root, "", {(status.st_dev, status.st_ino)}))
        elif stat.S_ISREG(status.st_mode):
            root, name = os.path.split(root)
            entries = [(name, status.st_size, status.st_mtime_ns)]
        else:
            raise DataError(f"{given} is a pipe or a device. Save the data to a file first.")
    except OSError as error:
        raise unreadable(error.filename or root, error) from error
    if not entries:
        raise DataError(f"The folder {given} is empty. Give the folder that holds the data.")
    names, sizes, modified = zip(*entries, strict=True)
    return FileSet(root, Strings.of(names), np.array(sizes, np.int64), np.array(modified, np.int64))


def _walk(folder: str, prefix: str, ancestors: set[tuple[int, int]]) -> Iterator[_Entry]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_clutter(entry.name)]
    for entry in entries:
        status = entry.stat()
        if stat.S_ISREG(status.st_mode):
            yield prefix + entry.name, status.st_size, status.st_mtime_ns
        elif stat.S_ISDIR(status.st_mode):
            status = os.stat(entry.path)  # Windows leaves the inode out of a listing
            identity = status.st_dev, status.st_ino
            if identity not in ancestors:  # or else a link leads round in a circle
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
