"""Stores that bypass the CPU's caches, and a gather that uses them.

An ordinary store first reads the line that it replaces. Where the output is too large to stay in
the caches anyway, that is up to half of the traffic to memory. But on some CPUs (Zen 3), several
such streams that lie whole pages apart run at half the speed of ordinary stores, or less.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import kernel, reads, writes

_LINE, _PAGE = 64, 4096  # bytes
_TOGETHER = 4  # rows that are read in step, which keeps more requests under way than one would
_AHEAD = 1024  # bytes; the CPU's own prefetching stops at the end of each page
_SHORTEST_ROW = 2048  # bytes; most of a row must lie in whole lines, and beyond the prefetch
_SMALLEST_OUTPUT = 1 << 22  # bytes; smaller batches stay cached, which is worth more


def suits_streaming(out: NDArray[Any], run_bytes: int) -> bool:
    """Whether `simd.stream` should fill this array from end to end, in runs that tile it."""
    return out.nbytes >= _SMALLEST_OUTPUT and run_bytes % 16 == 0 and out.ctypes.data % _LINE == 0


def take_rows(source: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """`out[...] = source[rows]`, for contiguous arrays of one dtype."""
    if out.nbytes < max(_SMALLEST_OUTPUT, _SHORTEST_ROW * len(rows)):
        source.take(rows, 0, out, "clip")
        return
    source, out = (each.reshape(len(each), -1).view(np.uint8) for each in (source, out))
    together = _TOGETHER if out.shape[1] % _PAGE else 1
    _stream_rows(source, rows, out.ctypes.data % _LINE, together, out)


@kernel(reads(np.uint8, 2), reads(np.int64), np.int64, np.int64, writes(np.uint8, 2))
def _stream_rows(source: Any, rows: Any, misalignment: Any, together: Any, out: Any) -> None:
    count, size = out.shape
    for start in range(0, count, together):
        stop = min(start + together, count)
        for i in range(start, stop):  # what lies outside whole lines
            first = -(misalignment + i * size) % _LINE
            for x in range(first):
                out[i, x] = source[rows[i], x]
            for x in range(size - (size - first) % _LINE, size):
                out[i, x] = source[rows[i], x]
        for step in range(0, size, _LINE):
            for i in range(start, stop):
                row, x = rows[i], step + -(misalignment + i * size) % _LINE
                soon, upcoming = step + _AHEAD, rows[min(i + together, count - 1)]
                simd.prefetch(source, (row, soon) if soon < size else (upcoming, soon - size))
                if x + _LINE <= size:
                    simd.stream(out, (i, x), simd.load(source, (row, x), _LINE, 1), 1, True)
    simd.fence()
