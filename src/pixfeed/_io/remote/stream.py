"""A remote file as a seekable stream, for the libraries that parse one."""

import gc
import io
from collections import deque
from collections.abc import Callable
from typing import Any

from pixfeed._util.errors import DataError

_FIRST, _LARGEST = 1 << 16, 1 << 24  # bytes that are read ahead
_SKIP = 1 << 20  # a seek forward of up to this still counts as sequential, as through a tar
_WINDOWS = 4


class Stream(io.BufferedIOBase):
    """Reads further and further ahead while it is read in order."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, head: bytes) -> None:
        self.failure: DataError | None = None
        self._read = read
        self._size = size
        self._position = 0
        self._windows = deque([(0, head)], _WINDOWS)  # the latest first
        self._ahead = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = int(offset) + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        left, parts = left if size is None or size < 0 else min(size, left), []
        while left > 0:
            start, data = self._window(left)
            parts.append(data[self._position - start : self._position - start + left])
            self._position += len(parts[-1])
            left -= len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        data = self.read(len(out))
        out[: len(data)] = data
        return len(data)

    def _window(self, wanted: int) -> tuple[int, bytes]:
        for start, data in self._windows:
            if start <= self._position < start + len(data):
                return start, data
        start, data = self._windows[0]
        is_sequential = 0 <= self._position - start - len(data) <= _SKIP
        self._ahead = min(max(2 * self._ahead * is_sequential, _FIRST), _LARGEST)
        start = max(min(self._position, self._size - _FIRST), 0)  # indexes are at a file's end
        # h5py calls this under its lock. If the loop's thread collected one of h5py's objects
        # meanwhile, each would wait for the other.
        if gc_was_enabled := gc.isenabled():  # else another thread may be about to enable it again
            gc.disable()
        try:
            data = self._read(start, max(self._position - start + wanted, self._ahead))
        except DataError as error:
            self.failure = error
            raise
        finally:
            if gc_was_enabled:
                gc.enable()
        self._windows.appendleft((start, data))
        return start, data
