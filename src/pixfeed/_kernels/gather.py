"""Copies chosen rows of arrays into a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import kernel, reads, writes
from pixfeed._kernels.pixels import STREAMED_OUTPUT, copy_pixels

WORTH_A_KERNEL = 1 << 14  # bytes
_LINE, _PAGE = 64, 4096  # bytes
_TOGETHER = 4  # rows that are read in step, which keeps more requests under way than one would
_AHEAD = 1024  # bytes; the CPU's own prefetching stops at the end of each page
_SHORTEST_ROW = 2048  # bytes; most of a row must lie in whole lines, and beyond the prefetch


def gather(array: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """`out[...] = array[rows]`, by the fastest means for the array's strides."""
    is_plain = array.ndim > 1 and array.flags.aligned and array.dtype.isnative
    if is_plain and array.flags.c_contiguous:  # `take` would first copy all of any other array
        _take_rows(array, rows, out)
    elif is_plain and out.nbytes >= WORTH_A_KERNEL and _is_images(array):
        clips, target = (each if each.ndim == 5 else each[:, np.newaxis] for each in (array, out))
        frames = np.arange(clips.shape[1], dtype=np.int64) * clips.strides[1]
        offsets = np.add.outer(rows * clips.strides[0], frames)
        copy_pixels(clips[0, 0], offsets, np.zeros(len(rows), bool), None, 0.0, target)
    else:
        out[...] = array[rows]


def gather_offsets(array: NDArray[Any], offsets: NDArray[np.int64], out: NDArray[Any]) -> None:
    """Copies the contiguous rows that start so many bytes after `array`, perhaps in others."""
    first, out = array[:1].reshape(-1), out.reshape(len(offsets), -1)
    _copy_rows(first.view(np.uint8), offsets, out.view(np.uint8))


def _is_images(array: NDArray[Any]) -> bool:
    """NumPy copies strided ones twice, and interleaves their channels a few values at a time."""
    return array.ndim in (4, 5) and array.shape[-1] <= 4 and array.dtype.char in "BHf"


def _take_rows(source: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    is_small = out.nbytes < max(STREAMED_OUTPUT, _SHORTEST_ROW * len(rows))
    if is_small or not out.flags.c_contiguous:
        source.take(rows, 0, out, "clip")
        return
    source, out = (each.reshape(len(each), -1).view(np.uint8) for each in (source, out))
    together = _TOGETHER if out.shape[1] % _PAGE else 1
    _stream_rows(source, rows, out.ctypes.data % _LINE, together, out)


@kernel(reads(np.uint8), reads(np.int64), writes(np.uint8, 2))
def _copy_rows(first: Any, offsets: Any, out: Any) -> None:
    for i in range(len(offsets)):
        row, place = simd.shifted(first, offsets[i]), out[i]
        for x in range(len(place)):
            place[x] = row[x]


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
