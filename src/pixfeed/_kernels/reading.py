"""Reads many ranges of many files in one call, on Linux."""

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.c_calls import call, find_functions
from pixfeed._kernels.jit import kernel, reads, writes

# A range is a row of these numbers. The name, size and time are its file's.
NAME_START, NAME_STOP, FILE_SIZE, MODIFIED, OFFSET, SIZE, PLACE = range(7)

_OPENAT, _STATX, _PREAD, _CLOSE = range(4)
_LIBC = None
if sys.platform == "linux":
    _LIBC = find_functions(None, "openat", "statx", "pread", "close")

_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_AT_FDCWD, _AT_EMPTY_PATH, _PATH_MAX = -100, 0x1000, 4096
# Unlike `struct stat`, `struct statx` is the same on every CPU. These count 64-bit words.
_STATX_WORDS, _STATX_SIZE, _STATX_SECONDS, _STATX_NANOSECONDS = 32, 5, 14, 15
_WANT_SIZE_AND_TIME = 0x240


def read_ranges(
    root: str, names: NDArray[np.uint8], ranges: NDArray[np.int64], out: NDArray[np.uint8]
) -> bool:
    """Copies each range to its place in `out`. Neighbouring ranges of a file share one `open`.

    False if a file is unreadable or has changed, or if the system lacks these calls.
    """
    if _LIBC is None:
        return False
    folder = np.frombuffer(os.fsencode(root) + b"\0", np.uint8)
    name, status = np.empty(_PATH_MAX, np.uint8), np.empty(_STATX_WORDS, np.int64)
    return _read(_LIBC, folder, names, ranges, name, status, out)


@kernel(
    reads(np.int64),
    reads(np.uint8),
    reads(np.uint8),
    reads(np.int64, 2),
    writes(np.uint8),
    writes(np.int64),
    writes(np.uint8),
)
def _read(libc: Any, root: Any, names: Any, ranges: Any, name: Any, status: Any, out: Any) -> bool:
    folder = np.int32(call(libc[_OPENAT], (_AT_FDCWD, root, _READ_ONLY, 0)))
    if folder < 0:
        return False
    file, opened, i, ok = np.int32(-1), -1, 0, True
    while ok and i < len(ranges):
        if ranges[i, NAME_START] != opened:
            opened = ranges[i, NAME_START]
            length = ranges[i, NAME_STOP] - opened
            if not 0 < length < _PATH_MAX:
                break
            for k in range(length):
                name[k] = names[opened + k]
            name[length] = 0
            if file >= 0:
                call(libc[_CLOSE], (file,))
            file = np.int32(call(libc[_OPENAT], (folder, name, _READ_ONLY, 0)))
            if file < 0:
                break
        place, size = np.int64(out.ctypes.data) + ranges[i, PLACE], ranges[i, SIZE]
        ok = call(libc[_PREAD], (file, place, size, ranges[i, OFFSET])) == size
        if i + 1 == len(ranges) or ranges[i + 1, NAME_START] != opened:
            # Check after the reads, to catch a change during them too.
            name[0] = 0
            query = (file, name, _AT_EMPTY_PATH, _WANT_SIZE_AND_TIME, status)
            if np.int32(call(libc[_STATX], query)) != 0:
                break
            modified = status[_STATX_SECONDS] * 1_000_000_000 + status[_STATX_NANOSECONDS]
            if status[_STATX_SIZE] != ranges[i, FILE_SIZE] or modified != ranges[i, MODIFIED]:
                break
        i += 1
    if file >= 0:
        call(libc[_CLOSE], (file,))
    call(libc[_CLOSE], (folder,))
    return ok and i == len(ranges)
