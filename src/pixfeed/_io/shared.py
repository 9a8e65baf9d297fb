"""Lets the ranks of a machine keep one copy of a large table that each has computed."""

import contextlib
import platform
import weakref
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import NOTES, CannotStoreError, cache_folder, stored
from pixfeed._io.locks import lock_path
from pixfeed._io.mapping import map_file
from pixfeed._util.digest import digest

Scalar = TypeVar("Scalar", bound=np.generic)

_SMALLEST = 1 << 18  # bytes
_BLOCK = 1 << 24


def shared(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """An equal, read-only array that is mapped from a file named by its content.

    The file is removed once the array is gone; other processes keep their mappings. A small or
    read-only array is returned as it is, as is any if the cache folder cannot be written.
    """
    if array.nbytes < _SMALLEST or not array.flags.writeable:
        return array
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(content), _BLOCK)]
    # On NFS, a file that one machine removes is lost to the others, so each has its own.
    name = "tables/" + digest(platform.node(), *(digest(content[block]) for block in blocks))

    def write(out: BinaryIO) -> None:
        out.write(content.data)

    try:
        with stored(name, write).open("rb") as file:
            mapped = map_file(file.fileno(), file.seek(0, 2))
    except (CannotStoreError, OSError):
        return array
    weakref.finalize(mapped.base, _remove, cache_folder(), name)
    if len(mapped) != len(content) or any((mapped[b] != content[b]).any() for b in blocks):
        return array  # the file is damaged
    return mapped.view(array.dtype).reshape(array.shape)


def _remove(folder: Path, name: str) -> None:
    for path in folder / name, lock_path(folder / name), folder / NOTES / name:
        with contextlib.suppress(OSError):
            path.unlink()
