"""Decodes, turns, crops and resizes many images of any sizes in one call.

A job is a row of numbers, with the addresses of its source and its result. The caller keeps those
alive, and has checked that each box lies within its image.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray

from pixfeed._kernels.baseline import decode, decode_window, room_for
from pixfeed._kernels.c_calls import address_of, keep_alive, matrix_at
from pixfeed._kernels.jit import helper, kernel, reads, writes
from pixfeed._kernels.resize import LANES, divide_by_alpha, multiply_by_alpha, resample_bytes
from pixfeed._kernels.taps import BOX, COUNT, NEAREST, START, fixed_taps

Jobs = NDArray[np.int64]

# Pairs, down and then across. Of an upright image of SIZE, the part of EXTENT at ORIGIN is halved
# HALVINGS times and resized to SCALED. The result is the part of size KEPT at CORNER of that.
SIZE, ORIGIN, EXTENT, SCALED, CORNER, KEPT = range(0, 12, 2)
HALVINGS, TARGET, SOURCE = range(12, 15)
STRIDE = 15  # of pixels in memory: bytes from line to line
LENGTH, ORIENTATION, DRAFT = range(15, 18)  # of a JPEG
COLUMNS = 18

PILLOW = int(PIL.__version__.split(".")[0]) * 100 + int(PIL.__version__.split(".")[1])
_TURNED_AT_ONCE = 64  # columns, whose source lines stay in the CPU's cache


def run_jobs(
    jobs: Jobs, pixel: int, filter: int | None, has_alpha: bool, decodes: bool
) -> NDArray[np.bool_]:
    """Says which jobs are done. The sources are pixels of so many bytes, or JPEGs if it `decodes`.

    With no `filter`, no job changes its part's size.
    """
    done = np.zeros(len(jobs), np.bool_)
    decoder, room = 0, np.empty(0, np.uint8)
    if decodes:
        decoder, room = _decoder(), room_for(jobs[:, SIZE : SIZE + 2], pixel)
    _runner(filter is not None)(jobs, pixel, filter or 0, has_alpha, PILLOW, decoder, room, done)
    return done


@functools.cache
def _decoder() -> int:
    return address_of(decode)


def goes_down_first(pillow: int, height: int, width: int, new_height: int, new_width: int) -> bool:
    """Whether that Pillow starts with the vertical pass. Each pass rounds, so it shows."""
    fewer_rows, fewer_columns = height - new_height, width - new_width
    if pillow >= 1300:
        return fewer_rows > max(0, 2 * fewer_columns)
    return pillow >= 1202 and fewer_rows > 0 and height > 100 * width


_goes_down_first = helper(goes_down_first)


@helper
def _view(memory: Any, rows: int, columns: int) -> Any:
    return matrix_at(memory.ctypes.data, rows, columns, memory.strides[0])


@helper
def _copy(source: Any, target: Any) -> None:
    """Fills `target` from the top left of `source`."""
    for y in range(np.uint64(target.shape[0])):
        for x in range(np.uint64(target.shape[1])):
            target[y, x] = source[y, x]


@helper
def _stored(job: Any, window: Any) -> Any:
    """The size of a JPEG and a window of it, both as they lie in the file."""
    height, width, orientation = job[SIZE], job[SIZE + 1], job[ORIENTATION]
    top, left, rows, columns = window
    if orientation > 4:
        height, width, top, left, rows, columns = width, height, left, top, columns, rows
    up, back = _reversed_axes(orientation)
    top, left = height - top - rows if up else top, width - left - columns if back else left
    return height, width, (top, left, rows, columns)


@helper
def _reversed_axes(orientation: int) -> tuple[bool, bool]:
    """Whether the stored lines, and the stored columns, are in reverse order."""
    return 0b11011000 >> orientation & 1 == 1, 0b110001100 >> orientation & 1 == 1


@helper
def _turn(stored: Any, orientation: int, pixel: int, out: Any) -> None:
    up, back = _reversed_axes(orientation)
    last_line, last_column = stored.shape[0] - 1, stored.shape[1] // pixel - 1
    height, width = out.shape[0], out.shape[1] // pixel
    for first in range(0, width, _TURNED_AT_ONCE):
        for y in range(height):
            for x in range(first, min(first + _TURNED_AT_ONCE, width)):
                line, column = (x, y) if orientation > 4 else (y, x)
                row = np.uint64(last_line - line if up else line)
                column = (last_column - column if back else column) * pixel
                for byte in range(pixel):
                    out[y, np.uint64(x * pixel + byte)] = stored[row, np.uint64(column + byte)]


@helper
def _decoded(decoder: int, job: Any, channels: int, window: Any, room: Any) -> Any:
    """Any new memory, and a view of the upright window. That is empty if the decoder gave up."""
    height, width, stored = _stored(job, window)
    file, is_turned = (job[SOURCE], job[LENGTH]), job[ORIENTATION] != 1
    image = decode_window(decoder, file, job[DRAFT], (height, width, channels), stored, room)
    upright = np.empty((len(image) and is_turned * window[2], window[3] * channels), np.uint8)
    if len(upright):
        _turn(image, job[ORIENTATION], channels, upright)
        image = _view(upright, *upright.shape)
    return upright, image


@helper
def _with_taps(recent: Any, kind: int, size: Any, scaled: Any, window: Any) -> Any:
    """The taps down and across, each with its arguments and first pixel; and what they read.

    Neighbouring images mostly have the same taps, and so have the two axes of a square.
    """
    down, across = recent
    for axis in range(2):
        key = kind, size[axis], scaled[axis], window[axis], window[2 + axis]
        taps = down if key == down[0] else across
        if key != taps[0]:
            table, first = fixed_taps(*key)
            taps = key, table, first, np.int64(table[-1, START] + table[-1, COUNT])
        down, across = (down, taps) if axis else (taps, across)
    return (down, across), (down[2], across[2], down[3], across[3])


@helper
def _resample(
    image: Any, pixel: int, has_alpha: bool, taps: Any, down_first: bool, out: Any
) -> None:
    """Works on copies where it must change the pixels, or they are smaller than a vector."""
    (rows, line), (new_rows, new_line) = image.shape, out.shape
    copies = has_alpha or min(rows, line, new_rows, new_line) < LANES
    before = np.empty((copies * max(rows, LANES), max(line, LANES)), np.uint8)
    after = np.empty((copies * max(new_rows, LANES), max(new_line, LANES)), np.uint8)
    source, target = image, out
    if copies:
        _copy(image, _view(before, rows, line))
        source, target = _view(before, *before.shape), _view(after, *after.shape)
    if has_alpha:
        multiply_by_alpha(before)
    resample_bytes(source, pixel, taps[0][1], taps[1][1], down_first, target)
    if has_alpha:
        divide_by_alpha(after)
    if copies:
        _copy(target, out)
    keep_alive((before, after))


@functools.cache
def _runner(resizes: bool) -> Callable[..., None]:
    @kernel(
        *(reads(np.int64, 2), np.int64, np.int64, np.bool_, np.int64),
        *(np.int64, writes(np.uint8), writes(np.bool_)),
    )
    def run(
        jobs: Any,
        pixel: int,
        filter: int,
        has_alpha: bool,
        pillow: int,
        decoder: int,
        room: Any,
        done: Any,
    ) -> None:
        zero = np.int64(0)
        no_taps = (zero, zero, zero, zero, zero), np.empty((0, 0), np.int32), zero, zero
        taps = no_taps, no_taps
        for i in range(len(jobs)):
            job = jobs[i]
            memory = np.empty((0, 0), np.uint8)  # it owns the pixels that `image` shows
            image = matrix_at(job[SOURCE], job[SIZE], job[SIZE + 1] * pixel, job[STRIDE])
            size, origin = (job[EXTENT], job[EXTENT + 1]), (job[ORIGIN], job[ORIGIN + 1])
            for step in range(job[HALVINGS] + 1):
                is_last = step == job[HALVINGS]
                kind: Any = np.int64(BOX)
                scaled = size[0] // 2, size[1] // 2
                window = zero, zero, scaled[0], scaled[1]
                if is_last:
                    kind, scaled = filter, (job[SCALED], job[SCALED + 1])
                    window = job[CORNER], job[CORNER + 1], job[KEPT], job[KEPT + 1]
                lines, line = window[2], window[3] * pixel
                if resizes:
                    taps, window = _with_taps(taps, kind, size, scaled, window)
                window = origin[0] + window[0], origin[1] + window[1], window[2], window[3]

                top, left, rows, columns = window
                image = image[top : top + rows, left * pixel : (left + columns) * pixel]
                if decoder and step == 0:
                    memory, image = _decoded(decoder, job, pixel, window, room)
                if not len(image):
                    break

                result = np.empty((0 if is_last else lines, line), np.uint8)
                place = job[TARGET] if is_last else np.int64(result.ctypes.data)
                out = matrix_at(place, lines, line, line)
                if size == scaled:
                    _copy(image, out)
                elif resizes:
                    down_first = _goes_down_first(pillow, *size, *scaled)
                    down_first = scaled[0] < size[0] if kind == NEAREST else down_first
                    _resample(image, pixel, has_alpha, taps, down_first, out)
                keep_alive(memory)
                memory, image, size, origin, done[i] = result, out, scaled, (zero, zero), is_last

    return run
