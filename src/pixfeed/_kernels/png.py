"""Checks, inflates and unfilters a batch of PNG files in one call.

It takes the common kinds only: not interlaced, at most 8 bits, with no transparency chunk and no
metadata that could turn the picture. Other files, and damaged ones, are left to the caller.
"""

from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.foreign import call, find_functions
from pixfeed._kernels.jit import helper, kernel, reads, writes

# A job is a row of these numbers: where the file lies, its expected size, and where its pixels go.
_START, _STOP, _HEIGHT, _WIDTH, _PLACE = range(5)

# The Python binding would take the GIL back after every file. Not every build exports these.
_ALLOCATE, _FREE, _INFLATE, _CRC, _MEMCPY, _MEMSET = range(6)
_FUNCTIONS = find_functions(
    deflate._deflate.__file__,
    "libdeflate_alloc_decompressor",
    "libdeflate_free_decompressor",
    "libdeflate_zlib_decompress",
    "libdeflate_crc32",
    "memcpy",
    "memset",
)

_MAGIC, _MAGIC_END, _IHDR, _PLTE, _IDAT, _IEND, _TRNS, _EXIF = (
    int.from_bytes(word)
    for word in (b"\x89PNG", b"\r\n\x1a\n", b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"eXIf")
)
_RAW_KEY, _XML_KEY, _EXIF_KEY = map(int.from_bytes, (b"Raw ", b"XML:", b"exif"))  # of text chunks
_ANCILLARY = 0x20 << 24
_GREY, _RGB, _PALETTE, _RGBA = 0, 2, 3, 6
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4
_SLACK = 16  # vectors reach this far past the end of a line


def decode_pngs(
    data: NDArray[np.uint8],
    jobs: NDArray[np.int64],
    channels: int,
    out: NDArray[np.uint8],
    *,
    ids: bool,
    on_white: bool,
) -> NDArray[np.bool_]:
    """Does the jobs that it can, and says which. `out` is flat, and `channels` at most 4.

    With `ids`, samples are given as they are stored. Where alpha is not wanted, the picture is laid
    `on_white`, or else alpha is dropped.
    """
    done = np.zeros(len(jobs), np.bool_)
    if _FUNCTIONS is None or not len(jobs):
        return done
    starts, stops, heights, widths, _ = jobs.T
    packed = np.empty((stops - starts).max(), np.uint8)
    raw = np.empty((heights * (1 + 4 * widths)).max() + _SLACK, np.uint8)
    lines = np.empty((3, 4 * widths.max() + _SLACK), np.uint8)
    colours = np.empty((256, 4), np.uint8)
    _decode(_FUNCTIONS, data, jobs, channels, ids, on_white, packed, raw, lines, colours, out, done)
    return done


@helper
def _word(data: Any, at: int) -> Any:
    return np.int64(data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3])


@helper
def _gather(c: Any, data: Any, at: int, stop: int, packed: Any) -> tuple[int, int]:
    """Joins the data chunks in `packed`. Gives their length, or 0, and where the palette is."""
    first, filled, palette = at, 0, 0
    base = np.int64(data.ctypes.data)
    while at + 12 <= stop:
        length, kind = _word(data, at), _word(data, at + 4)
        end = at + 8 + length
        if end + 4 > stop:
            break
        if call(c[_CRC], (0, base + at + 4, length + 4)) & 0xFFFFFFFF != _word(data, end):
            break
        if kind == _IEND:
            return filled, palette
        if kind == _IDAT:
            call(c[_MEMCPY], (np.int64(packed.ctypes.data) + filled, base + at + 8, length))
            filled += length
        elif kind == _PLTE and length % 3 == 0 and 0 < length <= 768:
            palette = at
        elif at != first:
            key = _word(data, at + 8)
            turns = (kind == _EXIF) | (key == _RAW_KEY) | (key == _XML_KEY) | (key == _EXIF_KEY)
            if turns | (kind == _TRNS) | (kind & _ANCILLARY == 0):
                break
        at = end + 4
    return 0, 0


@helper
def _unfilter(raw: Any, at: int, length: int, step: int, lines: Any, line: int) -> None:
    """Restores the line at `raw[at]` into `lines[line]`. The other of the first two is above it.

    Pixels are `step` bytes long but are handled as four; the next pixel overwrites the excess.
    """
    method, x = raw[at], 0
    if method == 0 or method == _UP:
        keep = np.uint8(255 * (method == _UP))
        while x < length:
            above = simd.load(lines, (1 - line, x), 16, 1) & keep
            simd.store(lines, (line, x), simd.load(raw, at + 1 + x, 16, 1) + above, 1)
            x += 16
        return
    left = corner = simd.splat(np.int16(0), 4)
    while x < length:
        up = simd.convert(simd.load(lines, (1 - line, x), 4, 1), np.int16)
        if method == _PAETH:
            # The same choice as the standard's three distances make, in fewer steps.
            low, high = simd.where(left < up, left, up), simd.where(up < left, left, up)
            pivot = corner * 3 - up - left
            left = simd.where(low < pivot, simd.where(pivot < high, corner, low), high)
        elif method == _AVERAGE:
            left = (left + up) >> 1
        left = (left + simd.convert(simd.load(raw, at + 1 + x, 4, 1), np.int16)) & 255
        simd.store(lines, (line, x), simd.convert(left, np.uint8), 1)
        corner = up
        x += step


@helper
def _fill_colours(data: Any, palette: int, depth: Any, ids: bool, colours: Any) -> None:
    """What each value of a picture with one sample a pixel stands for."""
    count, top = _word(data, palette) // 3, (1 << depth) - 1
    for value in range(top + 1):
        for k in range(3):
            shade = value if ids else value * (255 // top)
            if palette:
                shade = np.int64(data[palette + 8 + 3 * value + k]) if value < count else 0
            colours[value, k] = shade
        colours[value, 3] = 255


@kernel(
    reads(np.int64),
    reads(np.uint8),
    reads(np.int64, 2),
    np.int64,
    np.bool_,
    np.bool_,
    writes(np.uint8),
    writes(np.uint8),
    writes(np.uint8, 2),
    writes(np.uint8, 2),
    writes(np.uint8),
    writes(np.bool_),
)
def _decode(
    c: Any,
    data: Any,
    jobs: Any,
    channels: int,
    ids: bool,
    on_white: bool,
    packed: Any,
    raw: Any,
    lines: Any,
    colours: Any,
    out: Any,
    done: Any,
) -> None:
    inflater = call(c[_ALLOCATE], ())
    for i in range(len(jobs) if inflater else 0):
        start, stop = jobs[i, _START], jobs[i, _STOP]
        height, width = jobs[i, _HEIGHT], jobs[i, _WIDTH]
        if stop - start < 33:
            continue
        depth, colour = np.int64(data[start + 24]), data[start + 25]
        samples = 3 if colour == _RGB else 4 if colour == _RGBA else 1
        expected = (_MAGIC, _MAGIC_END, 13, _IHDR, width, height)
        usual = _word(data, start + 25) & 0xFFFFFF == 0  # compression, filtering, no interlace
        for k in range(6):
            usual &= _word(data, start + 4 * k) == expected[k]
        if samples > 1:
            usual &= (depth == 8) & ((channels == samples) | (channels == 3))
        else:
            usual &= (depth > 0) & (depth <= 8) & (depth & (depth - 1) == 0)
            usual &= (colour == _GREY) | ((colour == _PALETTE) & (ids | (channels > 1)))
        if not usual or (ids and channels != samples):
            continue

        size, palette = _gather(c, data, start + 8, stop, packed)
        length = (width * samples * depth + 7) >> 3
        if size == 0 or (colour == _PALETTE and not palette):
            continue
        if np.int32(call(c[_INFLATE], (inflater, packed, size, raw, height * (1 + length), 0))):
            continue
        as_stored = (samples == channels) & (depth == 8)
        if samples == 1 and not as_stored:
            _fill_colours(data, palette * ((colour == _PALETTE) > ids), depth, ids, colours)

        call(c[_MEMSET], (lines, 0, 2 * lines.shape[1]))
        place = np.int64(out.ctypes.data) + jobs[i, _PLACE]
        for y in range(height):
            line = y & 1
            usual &= raw[y * (1 + length)] <= _PAETH
            _unfilter(raw, y * (1 + length), length, samples, lines, line)
            for x in range(0 if as_stored else width):
                if samples == 1:
                    bits = np.int64(lines[line, x * depth >> 3]) << (x * depth & 7) & 255
                    pixel = simd.load(colours, (bits >> (8 - depth), 0), 4, 1)
                else:
                    alpha = np.int64(lines[line, 4 * x + 3]) if on_white else 255
                    ink = simd.convert(simd.load(lines, (line, 4 * x), 4, 1) ^ 255, np.uint16)
                    ink = ink * alpha + 128
                    pixel = simd.convert((ink + (ink >> 8)) >> 8, np.uint8) ^ 255  # over 255
                simd.store(lines, (2, x * channels), pixel, 1)
            finished = np.int64(lines.ctypes.data) + (line if as_stored else 2) * lines.shape[1]
            call(c[_MEMCPY], (place + y * width * channels, finished, width * channels))
        done[i] = usual
    call(c[_FREE], (inflater,))
