"""Reads byte ranges before they are needed, with neighbours in one request."""

import bisect
import contextlib
import operator
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.files import ByteRanges, FileSet
from pixfeed._util.errors import DataError
from pixfeed._util.threads import OrderedMap, check_wanted

FileKey = tuple[str, int, int]  # path, size and version

GAP = 16 << 10  # reading a gap of this many bytes is cheaper than another request
LONGEST_RUN = 8 << 20  # bytes of one request
_CHUNK_BYTES, _CHUNK_RUNS = 64 << 20, 256  # that a thread has in memory, at most
_THREADS = 2

_open: list["ReadAhead"] = []
if hasattr(os, "register_at_fork"):  # their threads are not in the child
    os.register_at_fork(after_in_child=_open.clear)


class _Run(NamedTuple):
    start: int
    stop: int
    place: int  # in the temporary file
    chunk: "_Chunk"


_start = operator.attrgetter("start")


class _Chunk:
    """Runs that are requested together."""

    def __init__(self, files: FileSet, place: int) -> None:
        self.files, self.place = files, place
        self.runs: list[tuple[int, int, int]] = []  # file, offset and size
        self.size = 0
        self.is_stored = False
        self.done = threading.Event()


class ReadAhead:
    """Remote bytes go to a temporary file until `close`, and local ones to the page cache.

    Nothing depends on it: whatever it lacks is read, and any error is reported, when it is needed.
    """

    def __init__(self, wanted: Iterable[ByteRanges]) -> None:
        self._runs: dict[FileKey, list[_Run]] = {}
        self._chunks: list[_Chunk] = []
        self._lock = threading.Lock()  # for the position in the temporary file
        self._size = 0
        by_files: dict[int, list[ByteRanges]] = {}  # an image and its mask may be neighbours
        for ranges in wanted:
            by_files.setdefault(id(ranges.files), []).append(ranges)
        for parts in by_files.values():
            self._plan(
                parts[0].files, _runs(np.concatenate([np.stack(p[1:4]) for p in parts], axis=1))
            )
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        self._reading = OrderedMap(self._read, self._chunks, _THREADS, len(self._chunks))
        others = [r.prefetch for parts in by_files.values() for r in parts if r.prefetch]
        self._prefetching = OrderedMap(operator.call, others, 1, len(others))
        _open.append(self)

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
        self._reading.stop()
        self._prefetching.stop()
        for chunk in self._chunks:
            chunk.done.set()
        with self._lock, contextlib.suppress(OSError):  # on a full disk, it fails to flush
            self._file.close()

    def fill(self, file: FileKey, offset: int, out: memoryview) -> bool:
        """Fills `out` from this offset of a remote file, if that is among the ranges."""
        runs = self._runs.get(file, [])
        index = bisect.bisect_right(runs, offset, key=_start) - 1
        if index < 0 or offset + len(out) > (run := runs[index]).stop:
            return False
        while not run.chunk.done.wait(0.2):
            check_wanted()
        with self._lock:
            if not run.chunk.is_stored or self._file.closed:
                return False
            self._file.seek(run.place + offset - run.start)
            return self._file.readinto(out) == len(out)

    def _plan(self, files: FileSet, runs: Iterable[tuple[int, int, int]]) -> None:
        chunk = None
        for number, start, stop in runs:
            if chunk is None or chunk.size >= _CHUNK_BYTES or len(chunk.runs) == _CHUNK_RUNS:
                self._chunks.append(chunk := _Chunk(files, self._size))
            if (file := files[number]).is_remote:
                run = _Run(start, stop, self._size, chunk)
                bisect.insort(
                    self._runs.setdefault((file.path, file.size, file.modified), []),
                    run,
                    key=_start,
                )
            chunk.runs.append((number, start, stop - start))
            chunk.size += stop - start
            self._size += stop - start

    def _read(self, chunk: _Chunk) -> None:
        try:
            with contextlib.suppress(DataError, OSError, ValueError):  # the last, once it is closed
                spans = chunk.files.read_runs(*np.array(chunk.runs, np.int64).T)
                if self._runs:
                    with self._lock:
                        self._file.seek(chunk.place)
                        self._file.write(spans.buffer.data)
                        self._file.flush()
                    chunk.is_stored = True
        finally:
            chunk.done.set()


def fill_from_read_ahead(file: FileKey, offset: int, out: memoryview) -> bool:
    """Fills `out` from this offset of a remote file, if any Loader has read that ahead."""
    return any(each.fill(file, offset, out) for each in _open.copy())


def _runs(ranges: NDArray[np.int64]) -> Iterator[tuple[int, int, int]]:
    """Each file's number, with the start and the stop of ranges that are nearly adjacent."""
    run = None
    for number, offset, size in ranges[:, np.lexsort(ranges[1::-1])].T.tolist():
        stop = offset + size
        if run and number == run[0] and offset <= run[2] + GAP and stop - run[1] <= LONGEST_RUN:
            run = number, run[1], max(run[2], stop)
            continue
        if run:
            yield run
        run = number, offset, stop
    if run:
        yield run
