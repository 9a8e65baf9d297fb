"""Gathers, mirrors, scales and transposes pictures in one pass.

Arrays here are always indexed (row, frame, y, x, channel). Whether their channels are interleaved
or lie in planes is a matter of strides alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import kernel, reads, writes

MAX_CHANNELS = 64

Scale = tuple[tuple[float, ...], tuple[float, ...]]  # mean and std: one number, or one a channel


def copy_pixels(
    source: NDArray[Any],
    rows: NDArray[np.int64],
    mirror: NDArray[np.bool_],
    scale: Scale | None,
    out: NDArray[Any],
) -> None:
    """`out[i] = (source[rows[i]] - mean) / std`, mirrored where `mirror[i]`.

    With a `scale`, `out` is float32; without, it has the source's dtype. It is contiguous with its
    channels last or first, and has at most `MAX_CHANNELS` of them.
    """
    if source.dtype == np.bool_:  # LLVM packs a vector of booleans into bits
        source, out = source.view(np.uint8), out if scale else out.view(np.uint8)
    width, channels = source.shape[3:]
    from_planes, to_planes = _in_planes(source), _in_planes(out)
    pixels = 8 if width >= 8 and channels <= 16 else 1
    if from_planes and source.strides[3] != source.itemsize:
        pixels = 1
    copy = _copier(source.dtype, scale is not None, channels, pixels, from_planes, to_planes)
    copy(source, rows, mirror, _lane_constants(scale, channels, pixels, to_planes), out)


def _in_planes(array: NDArray[Any]) -> bool:
    """Whether each channel must be read by itself."""
    channels, size = array.shape[4], array.itemsize
    return channels == 1 or array.strides[3:] != (channels * size, size)


@functools.lru_cache(maxsize=256)
def _lane_constants(
    scale: Scale | None,
    channels: int,
    pixels: int,
    in_planes: bool,
) -> NDArray[np.float32]:
    """The mean and the deviation for each lane of an output vector."""
    lanes = np.empty((2, pixels, channels), np.float32)
    lanes[0], lanes[1] = scale or (0, 1)
    return (lanes.swapaxes(1, 2) if in_planes else lanes).reshape(2, -1).copy()


@functools.cache
def _copier(
    dtype: np.dtype[Any],
    scaled: bool,
    channels: int,
    pixels: int,
    from_planes: bool,
    to_planes: bool,
) -> Callable[..., None]:
    lanes = pixels * channels
    source_runs, source_run = (channels, pixels) if from_planes else (1, lanes)
    out_runs, out_run = (channels, pixels) if to_planes else (1, 1)

    @kernel(
        reads(dtype, 5, strided=True),
        reads(np.int64),
        reads(np.bool_),
        reads(np.float32, 2),
        writes(np.float32 if scaled else dtype, 5, strided=True),
    )
    def copy(source: Any, rows: Any, mirror: Any, constants: Any, out: Any) -> None:
        count, frames, height, width, _ = out.shape
        last = width - pixels
        for i in range(count):
            row, upcoming, mirrored = rows[i], rows[min(i + 1, count - 1)], mirror[i]
            for t in range(frames):
                for y in range(height):
                    x = -pixels
                    while x < last:
                        x = min(x + pixels, last)  # the last step overlaps the one before it
                        simd.prefetch(source, (upcoming, t, y, x, 0))
                        at = (row, t, y, last - x if mirrored else x, 0)
                        values = simd.load(source, at, source_run, source_runs)
                        values = simd.transpose(values, source_runs)
                        values = simd.where(mirrored, simd.reverse(values, pixels), values)
                        values = simd.transpose(values, out_run)
                        if scaled:
                            # Loaded each time: LLVM takes apart a vector of 24 that it must keep.
                            mean = simd.load(constants, (0, 0), lanes, 1)
                            std = simd.load(constants, (1, 0), lanes, 1)
                            floats = (simd.convert(values, np.float32) - mean) / std
                            simd.store(out, (i, t, y, x, 0), floats, out_runs)
                        else:
                            simd.store(out, (i, t, y, x, 0), values, out_runs)

    return copy
