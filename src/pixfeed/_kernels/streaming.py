"""Gathers rows with stores that bypass the CPU's caches.

An ordinary store first reads the line that it replaces. Where the output is too large to stay in
the caches anyway, that is a third of a copy's traffic to memory.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import kernel, reads, writes

_LINE = 64  # bytes
_AHEAD = 2048  # bytes; the CPU's own prefetching stops at the end of each page
_SHORTEST_ROW = _AHEAD  # so that the prefetch reaches no further than the next row
_SMALLEST_OUTPUT = 1 << 22  # bytes; smaller batches stay cached, which is worth more


def take_rows(source: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """`out[...] = source[rows]`, for contiguous arrays of one dtype."""
    if out.nbytes < max(_SMALLEST_OUTPUT, _SHORTEST_ROW * len(rows)):
        source.take(rows, 0, out, "clip")
        return
    source, out = (each.reshape(len(each), -1).view(np.uint8) for each in (source, out))
    _stream_rows(source, rows, out.ctypes.data % _LINE, out)


@kernel(reads(np.uint8, 2), reads(np.int64), np.int64, writes(np.uint8, 2))
def _stream_rows(source: Any, rows: Any, misalignment: Any, out: Any) -> None:
    count, size = out.shape
    for i in range(count):
        row, upcoming = rows[i], rows[min(i + 1, count - 1)]
        first = -(misalignment + i * size) % _LINE
        last = size - (size - first) % _LINE
        for x in range(first):
            out[i, x] = source[row, x]
        for x in range(first, last, _LINE):
            soon = x + _AHEAD
            simd.prefetch(source, (row, soon) if soon < size else (upcoming, soon - size))
            simd.stream(out, (i, x), simd.load(source, (row, x), _LINE, 1), 1)
        for x in range(last, size):
            out[i, x] = source[row, x]
    simd.fence()
