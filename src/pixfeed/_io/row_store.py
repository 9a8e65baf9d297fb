"""Rows of bytes in a file of the cache folder, which any number of processes fill together.

The file holds a checksum for each row, then the rows. A process believes a row only once it has
checked the sum itself, so no lock is needed, and neither a kill, a power cut nor damage to the
file can pass off wrong bytes. Rows that are absent take no room where files can be sparse.

Users' latents lie in such files, so the layout and the checksum never change.
"""

import contextlib
import errno
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder, check_room, stored, unwritable
from pixfeed._io.mapping import map_file
from pixfeed._io.mounts import on_network
from pixfeed._io.shared import shared
from pixfeed._util.lazy import lazy

_PAGE = 1 << 12
_PRESENT = 1 << 32  # set in the checksum of every stored row, since a CRC may be 0

_seeking = threading.Lock()


class StoreRemovedError(FileNotFoundError):
    """The file that a RowStore has mapped was deleted or replaced."""


class RowStore:
    """A row is valid once `missing` has left it out, or `put` has returned.

    `name` is a path within the cache folder. `row_size` is one number, or one for each row. Rows
    that were stored with another `salt` count as damaged. A `durable` store has a row on the disk
    before its checksum. No file stays open, since a dataset may have thousands of stores.
    """

    def __init__(
        self,
        name: str,
        count: int,
        row_size: int | NDArray[np.int64],
        salt: int = 0,
        durable: bool = False,
    ) -> None:
        self.path = cache_folder() / name
        self.largest_row = int(np.max(row_size))
        self._salt, self._durable = salt, durable
        self._row_size = row_size if isinstance(row_size, int) else shared(row_size)
        self._ends = None if isinstance(row_size, int) else shared(row_size.cumsum())
        self._start = -(-8 * count // _PAGE) * _PAGE
        self._size = self._start + int(np.broadcast_to(row_size, count).sum())
        self._on_network = on_network(self.path)
        try:
            whole = self._map()
        except OSError as error:
            raise unwritable(error) from error
        self._sums = np.ndarray(count, "<u8", whole)
        self._checked = np.zeros(count, bool)
        self.data = whole[self._start :]  # the rows, end to end

    def __reduce__(self) -> tuple[Any, ...]:
        layout = len(self._sums), self._row_size
        return type(self), (str(self.path), *layout, self._salt, self._durable)

    def row_sizes(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.broadcast_to(self._row_size, len(self._sums))[rows]

    def rows(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
        """A view of each of these rows."""
        starts, ends = self._bounds(rows)
        return (self.data[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True))

    def absent(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each of `rows` has never been stored. No row is read."""
        return ~self._sums[rows].astype(bool)

    def absent_bytes(self) -> int:
        return int(np.broadcast_to(self._row_size, len(self._sums)).sum(where=self._sums == 0))

    def missing(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of `rows` that are absent or damaged, sorted and without repeats."""
        checked = self._checked[rows]
        if checked.all():
            return rows[:0]
        rows = np.unique(rows[~checked])
        present = rows[self._sums[rows] != 0]
        found = np.fromiter(map(self._checksum, present.tolist(), self.rows(present)), np.uint64)
        self._checked[present[found == self._sums[present]]] = True
        return rows[~self._checked[rows]]

    def put(self, rows: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        """Stores sorted rows, which lie end to end in `data`.

        It does not write through the map, where a full disk would crash.
        """
        data, (starts, ends) = data.reshape(-1), self._bounds(rows)
        edges = [0, *(ends - starts).cumsum().tolist()]
        assert edges[-1] == len(data)
        with self._opened() as descriptor:
            for first, end in _runs(rows):
                run = data[edges[first] : edges[end]]
                write_at(descriptor, run.data, self._start + int(starts[first]))
            if self._durable:
                os.fsync(descriptor)
            contents = (data[a:b] for a, b in itertools.pairwise(edges))
            sums = np.fromiter(map(self._checksum, rows.tolist(), contents), "<u8")
            self._set_sums(descriptor, rows, sums)
        self._checked[rows] = True

    def forget(self, rows: NDArray[np.int64]) -> None:
        """Makes sorted rows absent."""
        with self._opened() as descriptor:
            self._set_sums(descriptor, rows, np.zeros(len(rows), "<u8"))
        self._checked[rows] = False

    def refresh(self) -> None:
        """Shows what other machines have stored: NFS looks for that only when a file is opened."""
        if self._on_network:
            with contextlib.suppress(OSError), self.path.open("rb", buffering=0) as stream:
                stream.read(1)

    def _bounds(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Where these rows start and end in `data`."""
        sizes = self.row_sizes(rows)
        ends = (rows + 1) * sizes if self._ends is None else self._ends[rows]
        return ends - sizes, ends

    def _checksum(self, row: int, data: NDArray[np.uint8]) -> int:
        return int(deflate.crc32(data, (row ^ self._salt) & 0x7FFFFFFF)) & 0xFFFFFFFF | _PRESENT

    def _set_sums(self, descriptor: int, rows: NDArray[np.int64], sums: NDArray[Any]) -> None:
        if self._on_network or self._durable:  # a map goes back by whole pages, over others' sums
            for first, end in _runs(rows):
                write_at(descriptor, sums[first:end].view(np.uint8).data, 8 * int(rows[first]))
        else:
            self._writable_sums[rows] = sums

    @lazy
    def _writable_sums(self) -> NDArray[np.uint64]:
        with self._opened() as descriptor:
            # A copy of the file may have holes here, and filling one on a full disk would crash.
            if hasattr(os, "posix_fallocate"):
                try:
                    os.posix_fallocate(descriptor, 0, self._start)
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT):  # not merely unsupported
                        raise
            return map_file(descriptor, self._start, writable=True).view("<u8")

    def _map(self) -> NDArray[np.uint8]:
        path = stored(str(self.path), self._create, is_valid=self._has_sums)
        if path.stat().st_size < self._size:  # the rows before the cut are still good
            os.truncate(path, self._size)
        self.writable = os.access(path, os.W_OK)
        with path.open("rb", buffering=0) as file:
            self._status = os.fstat(file.fileno())
            return map_file(file.fileno(), self._size)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """A descriptor for writing to the very file that is mapped."""
        # Without O_DSYNC, NFS widens a write to whole pages, over another machine's rows.
        exact = getattr(os, "O_DSYNC", 0) if self._on_network else 0
        removed = StoreRemovedError(errno.ENOENT, f"{self.path} was removed meanwhile")
        try:
            descriptor = os.open(self.path, os.O_RDWR | getattr(os, "O_BINARY", 0) | exact)
        except FileNotFoundError:
            raise removed from None
        try:
            if not os.path.samestat(os.fstat(descriptor), self._status):
                raise removed
            yield descriptor
        finally:
            os.close(descriptor)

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


def _runs(rows: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Where each run of consecutive rows starts and ends among them."""
    breaks = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    return itertools.pairwise(breaks if len(rows) else ())


def write_at(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        if hasattr(os, "pwrite"):
            written = os.pwrite(descriptor, data, offset)
        else:
            with _seeking:
                os.lseek(descriptor, offset, os.SEEK_SET)
                written = os.write(descriptor, data)
        data, offset = data[written:], offset + written
