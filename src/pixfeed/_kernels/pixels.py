"""Gathers, mirrors, scales and transposes images in one pass.

Arrays here always end with the axes (y, x, channel). Whether their channels are interleaved or lie
in planes is a matter of strides alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.float16 import bfloat16, float16
from pixfeed._kernels.jit import kernel, reads, writes

MAX_CHANNELS = 64  # in one vector

# Mean, std and perhaps a shift that is subtracted last. Each is one number, or one a channel.
Scale = tuple[tuple[float, ...], ...]

# An ordinary store first reads the line that it replaces. From this size on, an output would leave
# the CPU's caches anyway, so it is written past them. That is done for one run of stores only: on
# some CPUs (Zen 3), several that lie whole pages apart run at half the speed of ordinary ones.
STREAMED_OUTPUT = 1 << 22  # bytes

_LINE, _AHEAD = 64, 3072  # bytes: of a cache line, and by which fetching leads the output
_SMALL_ROW = 1 << 14  # bytes
_ROUNDER = 1.5 * 2**23  # adding it to a float32 leaves no bits for a fraction


def copy_pixels(
    source: NDArray[Any],
    offsets: NDArray[np.int64],
    mirror: NDArray[np.bool_],
    scale: Scale | None,
    fade: float,
    out: NDArray[Any],
) -> None:
    """`out[i, t] = (frame - mean) / std`, mirrored where `mirror[i]`.

    That frame is laid out like the view `source`, and starts `offsets[i, t]` bytes after it.

    With a `fade`, each pixel first goes that far toward the mean of its 2x2 block, so both sides
    must be even. With a `scale`, `out` is float32 or half precision; without, it has the source's
    dtype, to which a fade is rounded. It is contiguous, with its channels last or first.
    """
    width, channels = source.shape[1:]
    from_planes, to_planes = _in_planes(source), _in_planes(out)
    adjacent = not from_planes or source.strides[1] == source.itemsize
    pixels = 8 if width >= 8 and channels <= 16 and adjacent else 2 if fade else 1
    dtype = source.dtype
    if fade:
        usual = adjacent and dtype in (np.uint8, np.float32)
    else:
        usual = dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")
    if not usual or channels > MAX_CHANNELS:
        _copy_unusual(_gathered(source, offsets), mirror, scale, fade, out)
        return
    if dtype == np.bool_:  # LLVM packs a vector of booleans into bits
        source, out = source.view(np.uint8), out if scale else out.view(np.uint8)
    half = "" if not scale or out.itemsize == 4 else out.dtype.type.__name__
    out = out.view(np.int16) if half else out
    in_order = (channels == 1 or not to_planes) and width % pixels == 0
    is_aligned = pixels * channels * out.itemsize % 16 == 0
    streamed = (
        in_order and is_aligned and out.nbytes >= STREAMED_OUTPUT and not out.ctypes.data % _LINE
    )
    layout = channels, pixels, from_planes, to_planes
    copy = _copier(source.dtype, len(scale or ()), half, bool(fade), streamed, *layout)
    copy(source, offsets, mirror, _lane_constants(scale, channels, pixels, to_planes), fade, out)


def _gathered(source: NDArray[Any], offsets: NDArray[np.int64]) -> NDArray[Any]:
    values = np.empty((*offsets.shape, *source.shape), source.dtype)
    is_small = source.itemsize in (1, 2, 4, 8) and not source.dtype.hasobject
    if is_small and source.shape[-1] <= MAX_CHANNELS:  # their bits pass for integers
        bits, unmirrored = f"u{source.itemsize}", np.zeros(len(offsets), bool)
        copy_pixels(source.view(bits), offsets, unmirrored, None, 0.0, values.view(bits))
        return values
    for index, offset in np.ndenumerate(offsets):
        values[index] = as_strided(source, (2, *source.shape), (int(offset), *source.strides))[1]
    return values


def _copy_unusual(
    values: NDArray[Any],
    mirror: NDArray[np.bool_],
    scale: Scale | None,
    fade: float,
    out: NDArray[Any],
) -> None:
    """The kernel's arithmetic in NumPy, for dtypes and shapes that are not worth compiling."""
    values[mirror] = values[mirror][..., ::-1, :]
    if fade:
        values = values.astype(np.result_type(values.dtype, np.float32))
        columns = values[:, :, ::2] + values[:, :, 1::2]
        means = (columns[:, :, :, ::2] + columns[:, :, :, 1::2]) * 0.25
        values += (means.repeat(2, 2).repeat(2, 3) - values) * fade
    if scale:
        values = values.astype(np.float32, copy=False)
        values -= np.array(scale[0], np.float32)
        values /= np.array(scale[1], np.float32)
        for shift in scale[2:]:
            values -= np.array(shift, np.float32)
    with np.errstate(over="ignore"):  # to infinity, in half precision
        out[...] = np.rint(values) if fade and out.dtype.kind in "iub" else values


def _in_planes(array: NDArray[Any]) -> bool:
    """Whether each channel must be read by itself."""
    channels, size = array.shape[-1], array.itemsize
    return channels == 1 or array.strides[-2:] != (channels * size, size)


@functools.lru_cache(maxsize=256)
def _lane_constants(
    scale: Scale | None,
    channels: int,
    pixels: int,
    in_planes: bool,
) -> NDArray[np.float32]:
    """The terms of the scale, for each lane of an output vector."""
    lanes = np.zeros((3, pixels, channels), np.float32)
    for i, values in enumerate(scale or ()):
        lanes[i] = values
    return (lanes.swapaxes(1, 2) if in_planes else lanes).reshape(3, -1).copy()


@functools.cache
def _copier(
    dtype: np.dtype[Any],
    terms: int,
    half: str,
    faded: bool,
    streamed: bool,
    channels: int,
    pixels: int,
    from_planes: bool,
    to_planes: bool,
) -> Callable[..., None]:
    lanes, scaled, shifted = pixels * channels, terms > 0, terms > 2
    source_runs, source_run = (channels, pixels) if from_planes else (1, lanes)
    out_runs, out_run = (channels, pixels) if to_planes else (1, 1)
    # From one pixel to the next: by the stride if that may be anything, else by so many elements.
    by_stride, source_step = (1, 0) if pixels == 1 else (0, 1 if from_planes else channels)
    out_dtype = np.dtype(np.int16 if half else np.float32 if scaled else dtype)
    out_step, out_size = 1 if to_planes else channels, out_dtype.itemsize
    halved, ieee, fetched_runs = bool(half), half == "float16", 0 if streamed else out_runs
    out_line, ahead = max(_LINE // out_size, 1), _AHEAD // out_size // out_runs
    small_row = _SMALL_ROW // dtype.itemsize
    pairs, rounded = max(pixels // 2, 1), faded and not scaled and dtype.kind != "f"

    @kernel(
        reads(dtype, 3, strided=True),
        reads(np.int64, 2),
        reads(np.bool_),
        reads(np.float32, 2),
        np.float32,
        writes(out_dtype, 5, strided=True),
    )
    def copy(source: Any, offsets: Any, mirror: Any, constants: Any, fade: Any, out: Any) -> None:
        count, frames, height, width, _ = out.shape
        last = width - pixels
        # Small rows are fetched a few rows early, large ones a little way along themselves.
        small = frames * height * width * channels <= small_row
        rows_ahead, lead = (3, 0) if small else (0, small_row // 4)

        def line(i: Any, frame: Any, upcoming: Any, t: Any, y: Any, mirrored: Any) -> None:
            x = -pixels
            while x < last:
                x = min(x + pixels, last)  # the last step overlaps the one before it
                for run in range(source_runs):
                    simd.prefetch(upcoming, (y, 0, run, x * source_step + lead))
                for run in range(fetched_runs):
                    for k in range(ahead, ahead + lanes // out_runs, out_line):
                        simd.prefetch(out, (i, t, y, 0, run, x * out_step + k))
                left, to = last - x if mirrored else x, (i, t, y, 0, 0, x * out_step)
                at = (y, left * by_stride, 0, left * source_step)
                own = simd.transpose(simd.load(frame, at, source_run, source_runs), source_runs)
                own = simd.transpose(simd.where(mirrored, simd.reverse(own, pixels), own), out_run)
                if not (scaled or faded):
                    simd.stream(out, to, own, out_runs, streamed)
                    continue
                values = simd.convert(own, np.float32)
                if faded:
                    at = (y ^ 1, left * by_stride, 0, left * source_step)
                    other = simd.load(frame, at, source_run, source_runs)
                    other = simd.transpose(other, source_runs)
                    other = simd.where(mirrored, simd.reverse(other, pixels), other)
                    sums = values + simd.convert(simd.transpose(other, out_run), np.float32)
                    # Reversing the pixels, and then their pairs, swaps neighbours.
                    beside = simd.reverse(simd.transpose(sums, out_runs), pixels)
                    beside = simd.transpose(simd.reverse(beside, pairs), out_run)
                    values = values + ((sums + beside) * 0.25 - values) * fade
                if scaled:
                    mean = simd.load(constants, (0, 0), lanes, 1)
                    values = (values - mean) / simd.load(constants, (0, 0, lanes), lanes, 1)
                if shifted:
                    values = values - simd.load(constants, (0, 0, 2 * lanes), lanes, 1)
                if rounded:
                    values = values + _ROUNDER - _ROUNDER
                if halved:
                    bits = simd.bitcast(values, np.int32)
                    results = float16(bits) if ieee else bfloat16(bits)
                else:
                    results = simd.convert(values, out.dtype)
                simd.stream(out, to, results, out_runs, streamed)

        # LLVM takes apart a vector of 24 or 48 lanes that outlives a branch. So `line` is inlined
        # for each direction, and loads its constants at every step.
        for i in range(count):
            soon, mirrored = min(i + rows_ahead, count - 1), mirror[i]
            for t in range(frames):
                frame = simd.shifted(source, offsets[i, t])
                upcoming = simd.shifted(source, offsets[soon, t])
                for y in range(height):
                    if mirrored:
                        line(i, frame, upcoming, t, y, True)
                    else:
                        line(i, frame, upcoming, t, y, False)
        simd.fence()

    return copy
