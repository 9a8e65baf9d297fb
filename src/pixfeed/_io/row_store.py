"""Rows of one size in a file of the cache folder, which any number of processes fill together.

The file holds a checksum for each row, then the rows. A process believes a row only once it has
checked the sum itself, so no lock is needed, and neither a kill, a power cut nor damage to the
file can pass off wrong bytes. Rows that are absent take no room where files can be sparse.

Users' latents lie in such files, so the layout and the checksum never change.
"""

import contextlib
import errno
import itertools
import mmap
import os
import threading
import weakref
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder, check_room, stored, unwritable
from pixfeed._io.mapping import map_file
from pixfeed._io.mounts import on_network
from pixfeed._util.lazy import lazy

_PAGE = 1 << 12
_PRESENT = 1 << 32  # set in the checksum of every stored row, since a CRC may be 0

_seeking = threading.Lock()


class RowStore:
    """`rows[i]` is valid once `missing` has left i out, or `put` has returned.

    `name` is a path within the cache folder. Rows that were stored with another `salt` count as
    damaged. A `durable` store has a row on the disk before its checksum.
    """

    def __init__(
        self, name: str, count: int, row_size: int, salt: int = 0, durable: bool = False
    ) -> None:
        self.path = cache_folder() / name
        self._salt, self._durable = salt, durable
        self._start = -(-8 * count // _PAGE) * _PAGE
        self._size = self._start + count * row_size
        self._on_network = on_network(self.path)
        self._refusal: tuple[object, ...] = ()  # why the file is open only for reading
        try:
            self._descriptor, self.writable = self._open()
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            whole = map_file(self._descriptor, self._size)
        except OSError as error:
            raise unwritable(error) from error
        self._sums = np.ndarray(count, "<u8", whole)
        self._checked = np.zeros(count, bool)
        self.rows = np.ndarray((count, row_size), np.uint8, whole, self._start)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self.path), *self.rows.shape, self._salt, self._durable)

    def absent(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each of `rows` has never been stored. No row is read."""
        return ~self._sums[rows].astype(bool)

    def missing(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of `rows` that are absent or damaged, sorted and without repeats."""
        checked = self._checked[rows]
        if checked.all():
            return rows[:0]
        rows = np.unique(rows[~checked])
        present = rows[self._sums[rows] != 0]
        for row, expected in zip(present.tolist(), self._sums[present].tolist(), strict=True):
            if self._checksum(row, self.rows[row]) == expected:
                self._checked[row] = True
        return rows[~self._checked[rows]]

    def put(self, rows: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        """Stores sorted rows. It does not write through the map, where a full disk would crash."""
        if self._refusal:
            raise OSError(*self._refusal)
        self._write(self._start, rows, data)
        if self._durable:
            os.fsync(self._descriptor)
        sums = [self._checksum(*each) for each in zip(rows.tolist(), data, strict=True)]
        self._set_sums(rows, np.array(sums, "<u8"))
        self._checked[rows] = True

    def forget(self, rows: NDArray[np.int64]) -> None:
        """Makes sorted rows absent."""
        self._set_sums(rows, np.zeros(len(rows), "<u8"))
        self._checked[rows] = False

    def refresh(self) -> None:
        """Shows what other machines have stored: NFS looks for that only when a file is opened."""
        if self._on_network:
            with contextlib.suppress(OSError), self.path.open("rb", buffering=0) as stream:
                stream.read(1)

    def count_stored(self) -> int:
        return int(np.count_nonzero(self._sums))

    def _checksum(self, row: int, data: NDArray[np.uint8]) -> int:
        return int(deflate.crc32(data, (row ^ self._salt) & 0x7FFFFFFF)) & 0xFFFFFFFF | _PRESENT

    def _set_sums(self, rows: NDArray[np.int64], sums: NDArray[np.uint64]) -> None:
        if self._on_network or self._durable:  # a map goes back by whole pages, over others' sums
            self._write(0, rows, sums[:, None].view(np.uint8))
        else:
            self._writable_sums[rows] = sums

    @lazy
    def _writable_sums(self) -> NDArray[np.uint64]:
        # A copy of the file may have holes here, and filling one on a full disk would crash.
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self._descriptor, 0, self._start)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # not merely unsupported
                    raise
        mapped = mmap.mmap(self._descriptor, self._start, access=mmap.ACCESS_WRITE)
        return np.frombuffer(mapped, "<u8", len(self.rows))

    def _write(self, start: int, rows: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        breaks = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        for first, end in itertools.pairwise(breaks if len(rows) else ()):
            offset = start + int(rows[first]) * data.shape[1]
            _write_at(self._descriptor, data[first:end].ravel().data, offset)

    def _open(self) -> tuple[int, bool]:
        path = stored(str(self.path), self._create, is_sound=self._has_sums)
        if path.stat().st_size < self._size:  # the rows before the cut are still good
            os.truncate(path, self._size)
        binary = getattr(os, "O_BINARY", 0)
        # Without O_DSYNC, NFS widens a write to whole pages, over another machine's rows.
        exact = getattr(os, "O_DSYNC", 0) if self._on_network else 0
        try:
            return os.open(path, os.O_RDWR | binary | exact), True
        except OSError as error:
            self._refusal = error.errno, error.strerror
            return os.open(path, os.O_RDONLY | binary), False

    def _has_sums(self, path: Path) -> bool:
        try:
            return path.stat().st_size >= self._start
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _create(self, out: BinaryIO) -> None:
        check_room(self._start, f"{self._start // 8:,} rows")
        for done in range(0, self._start, 1 << 20):  # not sparse: the sums are written by map
            out.write(bytes(min(self._start - done, 1 << 20)))
        out.truncate(self._size)


def _write_at(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        if hasattr(os, "pwrite"):
            written = os.pwrite(descriptor, data, offset)
        else:
            with _seeking:
                os.lseek(descriptor, offset, os.SEEK_SET)
                written = os.write(descriptor, data)
        data, offset = data[written:], offset + written
