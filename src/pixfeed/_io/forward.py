"""Reads a remote file once from start to end, in a few large requests."""

import contextlib
from typing import BinaryIO, cast

import numpy as np

from pixfeed._io.files import File, FileSet

_WINDOW = 16 << 20  # bytes that are fetched at a time
_FAR = 2 << 20  # a jump of this many bytes beyond the window skips a large member,
_PEEK = 128 << 10  # and another may follow, so only this many are fetched then


def open_forward(file: File) -> contextlib.AbstractContextManager[BinaryIO]:
    """A seekable stream for a reader that goes forward, as through a tar."""
    return contextlib.nullcontext(cast(BinaryIO, _Forward(file))) if file.is_remote else file.open()


class _Forward:
    def __init__(self, file: File) -> None:
        self._files, self._size = FileSet.of([file]), file.size
        self._position = self._start = 0
        self._window = b""

    def seek(self, offset: int) -> None:
        self._position = offset

    def read(self, size: int) -> bytes:
        size = max(min(size, self._size - self._position), 0)
        if size and not 0 <= self._position - self._start <= len(self._window) - size:
            self._fetch(size)
        at = self._position - self._start
        self._position += size
        return self._window[at : at + size]

    def _fetch(self, wanted: int) -> None:
        at = self._position - self._start
        rest = self._window[at:] if at >= 0 else b""
        ahead = _WINDOW if 0 <= at < len(self._window) + _FAR else _PEEK
        offset = self._position + len(rest)
        size = min(max(ahead, wanted - len(rest)), self._size - offset)
        fetched = self._files.read_runs(*np.array([[0], [offset], [size]], np.int64))
        self._start, self._window = self._position, rest + fetched[0]
