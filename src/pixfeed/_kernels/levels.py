"""Exact reduction and enlargement by whole factors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import kernel, reads, writes


@kernel(reads(np.uint8, 3), np.int64, np.int64, writes(np.uint8, 3))
def reduce_bytes(source: Any, channels: Any, level: Any, out: Any) -> None:
    """The mean of each block of 2**level pixels a side, with halves rounded to even.

    The arrays are indexed (image, y, x * channels + channel), and `level` is at least 1.
    """
    factor, shift = 1 << level, 2 * level
    sums = np.empty(source.shape[2], np.uint32)
    for i in range(len(out)):
        for y in range(out.shape[1]):
            for j in range(len(sums)):
                sums[j] = 0
            for line in range(y * factor, (y + 1) * factor):
                for j in range(len(sums)):
                    sums[j] += source[i, line, j]
            for x in range(out.shape[2] // channels):
                for c in range(channels):
                    total = 0
                    for k in range(x * factor, (x + 1) * factor):
                        total += sums[np.uint64(k * channels + c)]
                    total += (1 << shift - 1) - 1 + (total >> shift & 1)
                    out[i, y, np.uint64(x * channels + c)] = total >> shift


def enlarge(source: NDArray[Any], out: NDArray[Any]) -> None:
    """Repeats each pixel. The arrays are contiguous, and indexed (line, x, channel)."""
    words = np.dtype(f"u{min(source.itemsize, 8)}")
    source, out = source.view(words), out.view(words)
    flat = source.reshape(len(source), -1), out.reshape(len(out), -1)
    _enlarge_kernel(words, source.shape[2], len(out) // len(source))(*flat)


@functools.cache
def _enlarge_kernel(dtype: np.dtype[Any], channels: int, factor: int) -> Callable[..., None]:
    @kernel(reads(dtype, 2), writes(dtype, 2))
    def repeat(source: Any, out: Any) -> None:
        for y in range(len(source)):
            line, first = source[y], out[y * factor]
            for x in range(len(line) // channels):
                for k in range(factor):
                    for c in range(channels):
                        first[(x * factor + k) * channels + c] = line[x * channels + c]
            for k in range(1, factor):
                for j in range(len(first)):
                    out[y * factor + k, j] = first[j]

    return repeat
