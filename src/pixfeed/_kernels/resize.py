"""Resamples images in two passes, down and across, rounding after each as Pillow does.

`down` and `across` are tables of taps. An image of bytes is a matrix, whose rows are its lines.

Bytes are always multiplied a vector at a time, all lanes by one weight. Going down, the vector is a
piece of a row. Going across, a strip of rows is transposed so that it is a piece of a column. One
loop thus serves any filter and any number of channels.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.c_calls import matrix_at
from pixfeed._kernels.jit import helper, kernel, reads, writes
from pixfeed._kernels.taps import COUNT, FRACTION_BITS, START, WEIGHTS

Table = NDArray[Any]

LANES = 32
_TILE = 16  # `simd.transpose_bytes` transposes this many columns of a strip
_HALF = 1 << (FRACTION_BITS - 1)


@helper
def _weighted_sum(source: Any, x: int, y: int, step: int, table: Any, i: int) -> Any:
    """A vector of the i-th results. The source's pixels are its rows `y`, `y + step` and so on."""
    taps = np.uint64(i)  # Numba skips its check for negative indices on an unsigned one
    y += table[taps, START] * step
    total = simd.splat(np.int32(_HALF), LANES)
    for k in range(table[taps, COUNT]):
        values = simd.convert(simd.load(source, (y + k * step, x), LANES, 1), np.int32)
        total = total + values * table[taps, np.uint64(WEIGHTS + k)]
    total = total >> FRACTION_BITS
    total = simd.where(total < 0, simd.splat(np.int32(0), LANES), total)
    total = simd.where(total < 255, total, simd.splat(np.int32(255), LANES))
    return simd.convert(total, np.uint8)


@helper
def resample_bytes(
    image: Any, pixel: int, down: Any, across: Any, down_first: bool, out: Any
) -> None:
    """Takes each of a pixel's bytes as a channel. `image` is cropped to what the filter reads.

    Both matrices are at least a vector high and wide: the last vector overlaps the one before.
    """
    (old_height, old_width), (height, width) = image.shape, out.shape
    between = np.empty((height, old_width) if down_first else (old_height, width), np.uint8)
    strip, sums = np.empty((old_width, LANES), np.uint8), np.empty((width, LANES), np.uint8)
    for turn in range(2):  # a loop, so that each pass is compiled only once
        first = turn == 0
        source = image if first else between
        target = between if first else out
        rows, columns = target.shape
        # With strides that it knows, LLVM needs no multiplication for a step along a line.
        source = matrix_at(source.ctypes.data, source.shape[0], source.shape[1], source.strides[0])
        target = matrix_at(target.ctypes.data, rows, columns, target.strides[0])
        if first == down_first:
            for y in range(down.shape[0]):
                for x in range(0, columns, LANES):
                    x = min(x, columns - LANES)
                    simd.store(target, (y, x), _weighted_sum(source, x, 0, 1, down, y), 1)
            continue
        for y in range(0, rows, LANES):
            y = min(y, rows - LANES)
            for x in range(0, old_width, _TILE):
                x = min(x, old_width - _TILE)
                simd.transpose_bytes(source, (y, x), strip, (x, 0), LANES)
            for x in range(across.shape[0]):
                for byte in range(pixel):
                    vector = _weighted_sum(strip, 0, byte, pixel, across, x)
                    simd.store(sums, (x * pixel + byte, 0), vector, 1)
            for x in range(0, width, _TILE):
                x = min(x, width - _TILE)
                simd.transpose_bytes(sums, (x, 0), target, (y, x), _TILE)


@helper
def multiply_by_alpha(image: Any) -> None:
    """So that transparent pixels do not tint their neighbours. `image` is contiguous RGBA."""
    pixels = image.reshape(-1).view(np.uint32)
    for i in range(len(pixels)):
        pixel = pixels[i]
        result = pixel & 0xFF000000
        for shift in range(0, 24, 8):
            product = (pixel >> shift & 255) * (pixel >> 24) + 128
            result |= (product + (product >> 8)) >> 8 << shift  # divided by 255
        pixels[i] = result


@helper
def divide_by_alpha(image: Any) -> None:
    pixels = image.reshape(-1).view(np.uint32)
    for i in range(len(pixels)):
        pixel = pixels[i]
        result, alpha = pixel & 0xFF000000, np.float32(pixel >> 24 or 255)
        for shift in range(0, 24, 8):
            colour = np.float32((pixel >> shift & 255) * 255) / alpha  # exact enough to round down
            result |= (np.int32(colour) if colour < 255 else 255) << shift
        pixels[i] = result


def resample_floats(
    images: NDArray[Any], down: Table, across: Table, down_first: bool, out: NDArray[Any]
) -> None:
    """Both arrays are (N, H, W, C), and `images` is cropped likewise. It sums in float64.

    Integers are rounded and clipped after each pass.
    """
    dtype = out.dtype if out.dtype == np.float32 else np.dtype(np.float64)
    planes = images.transpose(0, 3, 1, 2)
    for axis, table in [(2, down), (3, across)][:: 1 if down_first else -1]:
        lines = np.require(np.moveaxis(planes, axis, 0), dtype, ["C", "ALIGNED"])
        sums = np.empty((len(table), *lines.shape[1:]), dtype)
        resample = _float_kernel(dtype)
        resample(lines.reshape(len(lines), -1), table, sums.reshape(len(sums), -1))
        if out.dtype.kind in "iu":
            limits = np.iinfo(out.dtype)
            sums = np.trunc(sums + np.copysign(0.5, sums)).clip(limits.min, limits.max)
        planes = np.moveaxis(sums, 0, axis)
    for channel in range(out.shape[3]):  # NumPy is slow where the last axis is short
        out[..., channel] = planes[:, channel]


@functools.cache
def _float_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    @kernel(reads(dtype, 2), reads(np.float64, 2), writes(dtype, 2))
    def resample(lines: Any, table: Any, out: Any) -> None:
        totals = np.empty(out.shape[1], np.float64)
        for i in range(len(out)):
            totals[:] = 0.0
            for k in range(int(table[i, COUNT])):
                line, weight = lines[int(table[i, START]) + k], table[i, WEIGHTS + k]
                for x in range(len(totals)):
                    totals[x] += line[x] * weight
            for x in range(len(totals)):
                out[i, x] = totals[x]

    return resample
