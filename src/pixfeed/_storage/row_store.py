"""Rows of one size in a file of the cache folder, which any number of processes fill together.

The file holds a checksum for each row, then the rows. A process believes a row only once it has
checked the sum itself, so no lock is needed, and neither a kill, a power cut nor damage to the
file can pass off wrong bytes. Rows that are absent take no room where files can be sparse.
"""

import itertools
import mmap
import os
import shutil
import threading
import weakref
from typing import BinaryIO

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._errors import DataError
from pixfeed._storage.cache_folder import cache_folder, stored, unwritable

_PAGE = 1 << 12
_PRESENT = 1 << 32  # set in the checksum of every stored row, since a CRC may be 0

_seeking = threading.Lock()


class RowStore:
    """`rows[i]` is valid once `missing` has left i out, or `put` has returned."""

    def __init__(self, key: str, count: int, row_size: int) -> None:
        self._start = -(-8 * count // _PAGE) * _PAGE
        self._size = self._start + count * row_size
        try:
            self._descriptor, self.writable = self._open(f"rows/{key}")
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            access = mmap.ACCESS_WRITE if self.writable else mmap.ACCESS_READ
            sums = mmap.mmap(self._descriptor, self._start, access=access)
            whole = mmap.mmap(self._descriptor, self._size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unwritable(error) from error
        self._sums = np.frombuffer(sums, "<u8", count)
        self._checked = np.zeros(count, bool)
        self.rows = np.ndarray((count, row_size), np.uint8, whole, self._start)

    def missing(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of `rows` that are absent or damaged, sorted and without repeats."""
        checked = self._checked[rows]
        if checked.all():
            return rows[:0]
        rows = np.unique(rows[~checked])
        present = rows[self._sums[rows] != 0]
        for row, expected in zip(present.tolist(), self._sums[present].tolist(), strict=True):
            if _checksum(row, self.rows[row]) == expected:
                self._checked[row] = True
        return rows[~self._checked[rows]]

    def put(self, rows: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        """Stores sorted rows. It does not write through the map, where a full disk would crash."""
        breaks = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        for first, end in itertools.pairwise(breaks):
            offset = self._start + int(rows[first]) * data.shape[1]
            _write_at(self._descriptor, data[first:end].ravel().data, offset)
        self._sums[rows] = [_checksum(*each) for each in zip(rows.tolist(), data, strict=True)]
        self._checked[rows] = True

    def count_stored(self) -> int:
        return int(np.count_nonzero(self._sums))

    def _open(self, name: str) -> tuple[int, bool]:
        path = stored(name, self._create)
        if path.stat().st_size != self._size:
            path.unlink(missing_ok=True)
            path = stored(name, self._create)
        binary = getattr(os, "O_BINARY", 0)
        try:
            return os.open(path, os.O_RDWR | binary), True
        except OSError:
            return os.open(path, os.O_RDONLY | binary), False

    def _create(self, out: BinaryIO) -> None:
        check_room(self._start, f"{self._start // 8:,} rows")
        for done in range(0, self._start, 1 << 20):  # not sparse: the sums are written by map
            out.write(bytes(min(self._start - done, 1 << 20)))
        out.truncate(self._size)


def check_room(needed: int, source: str) -> None:
    folder = cache_folder()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise DataError(
            f"Caching {source} needs {_in_units(needed)}, but {folder} has {_in_units(free)} free. "
            "Make room, set PIXFEED_CACHE to a larger disk, or leave cache() out."
        )


def _checksum(row: int, data: NDArray[np.uint8]) -> int:
    return int(deflate.crc32(data, row & 0x7FFFFFFF)) & 0xFFFFFFFF | _PRESENT


def _write_at(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        if hasattr(os, "pwrite"):
            written = os.pwrite(descriptor, data, offset)
        else:
            with _seeking:
                os.lseek(descriptor, offset, os.SEEK_SET)
                written = os.write(descriptor, data)
        data, offset = data[written:], offset + written


def _in_units(size: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
