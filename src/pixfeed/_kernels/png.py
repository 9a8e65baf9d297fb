"""Checks, inflates and unfilters a batch of PNG files in one call.

It takes the common kinds only: not interlaced, at most 8 bits, with no transparency chunk and no
metadata that could rotate the image. Other files, and damaged ones, are left to the caller.
Whatever NumPy can do for the batch is done there, since every line here is compiled at first use.
"""

from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.c_calls import call, find_functions
from pixfeed._kernels.jit import helper, kernel, reads, writes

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

# A job is a row of these numbers. The first two enclose the file; the last is an index of `out`.
START, STOP, HEIGHT, WIDTH, DEPTH, COLOUR, PLACE = range(7)

_PLTE, _IDAT, _IEND, _TRNS, _EXIF = map(int.from_bytes, b"PLTE IDAT IEND tRNS eXIf".split())
_ANIMATION = int.from_bytes(b"acTL")  # the general path warns of it
_RAW_KEY, _XML_KEY, _EXIF_KEY = map(int.from_bytes, (b"Raw ", b"XML:", b"exif"))  # of text chunks
_ANCILLARY = 0x20 << 24
_RGB, _PALETTE, _RGBA = 2, 3, 6
_UP, _AVERAGE, _PAETH = 2, 3, 4
_SLACK = 16  # vectors reach this far past the end of a line
_PALETTE_BYTES = 3 * 256


def decode_pngs(
    data: NDArray[np.uint8],
    jobs: NDArray[np.int64],
    channels: int,
    out: NDArray[np.uint8] | None,
    *,
    ids: bool,
    on_white: bool,
) -> NDArray[np.bool_]:
    """Returns which jobs it could decode. The caller has checked the files' headers.

    With `ids`, samples are given as they are stored. If `out` has no alpha, the image is
    composited on white with `on_white`; otherwise its alpha is dropped. With no `out`, only the
    chunks and their checksums are checked.
    """
    done = np.zeros(len(jobs), np.bool_)
    if _FUNCTIONS is not None and len(jobs):
        line = 4 * jobs[:, WIDTH]
        packed = np.empty((jobs[:, STOP] - jobs[:, START]).max(), np.uint8)
        raw = np.empty((jobs[:, HEIGHT] * (1 + line)).max() + _SLACK, np.uint8)
        lines = np.empty((4, max(line.max(), _PALETTE_BYTES) + _SLACK), np.uint8)
        out = np.empty(0, np.uint8) if out is None else out
        _decode(_FUNCTIONS, data, jobs, channels, ids, on_white, packed, raw, lines, out, done)
    return done


@helper
def _word(data: Any, at: int) -> Any:
    return np.int64(data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3])


@helper
def _join_chunks(
    functions: Any, data: Any, source: Any, start: int, stop: int, packed: Any, palette: Any
) -> tuple[int, bool]:
    """Joins the data chunks in `packed`. Gives their length, or 0, and whether it met a palette."""
    at, filled, has_palette = start + 8, 0, False
    while at + 12 <= stop:
        length, kind, key = _word(data, at), _word(data, at + 4), _word(data, at + 8)
        end = at + 8 + length
        if end + 4 > stop:
            break
        if call(functions[_CRC], (0, source + at + 4, length + 4)) & 0xFFFFFFFF != _word(data, end):
            break
        if kind == _IEND:
            return filled, has_palette
        if kind == _ANIMATION:
            break
        may_rotate = (kind == _EXIF) | (key == _RAW_KEY) | (key == _XML_KEY) | (key == _EXIF_KEY)
        if kind == _IDAT:
            call(
                functions[_MEMCPY], (np.int64(packed.ctypes.data) + filled, source + at + 8, length)
            )
            filled += length
        elif (kind == _PLTE) & (length % 3 == 0) & (length <= _PALETTE_BYTES) & (not has_palette):
            call(functions[_MEMCPY], (palette, source + at + 8, length))
            has_palette = length > 0
        elif (at > start + 8) & (may_rotate | (kind == _TRNS) | (kind & _ANCILLARY == 0)):
            break
        at = end + 4
    return 0, False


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
def _convert(
    lines: Any,
    line: int,
    colour: int,
    width: int,
    depth: int,
    channels: int,
    ids: bool,
    white: bool,
) -> None:
    """Converts `lines[line]`, which is RGBA or has one sample a pixel, into `lines[2]`."""
    opaque = simd.bitcast(simd.splat(np.uint32(0xFF000000), 1), np.uint8)
    scale, x = 1 if ids else 255 // ((1 << depth) - 1), 0
    while x < width:
        if colour == _RGBA:
            alpha = np.int64(lines[line, 4 * x + 3]) if white else 255
            ink = simd.convert(simd.load(lines, (line, 4 * x), 4, 1) ^ 255, np.uint16) * alpha + 128
            pixel = simd.convert((ink + (ink >> 8)) >> 8, np.uint8) ^ 255  # divided by 255
        else:
            value = (np.int64(lines[line, x * depth >> 3]) << (x * depth & 7) & 255) >> (8 - depth)
            shade = simd.splat(np.uint8(value * scale), 4)
            looked_up = simd.load(lines, (3, 3 * value), 4, 1)
            pixel = simd.where((colour == _PALETTE) & (not ids), looked_up, shade) | opaque
        simd.store(lines, (2, x * channels), pixel, 1)
        x += 1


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
    writes(np.uint8),
    writes(np.bool_),
)
def _decode(
    functions: Any,
    data: Any,
    jobs: Any,
    channels: int,
    ids: bool,
    on_white: bool,
    packed: Any,
    raw: Any,
    lines: Any,
    out: Any,
    done: Any,
) -> None:
    """`lines` holds two unfiltered lines, a converted one, and the palette."""
    inflater = call(functions[_ALLOCATE], ())
    source, scratch = np.int64(data.ctypes.data), np.int64(lines.ctypes.data)
    stride = lines.shape[1]
    for i in range(len(jobs) if inflater else 0):
        height, width, depth = jobs[i, HEIGHT], jobs[i, WIDTH], jobs[i, DEPTH]
        samples = 3 if jobs[i, COLOUR] == _RGB else 4 if jobs[i, COLOUR] == _RGBA else 1
        length = (width * samples * depth + 7) >> 3
        call(functions[_MEMSET], (lines, 0, lines.size))
        size, has_palette = _join_chunks(
            functions, data, source, jobs[i, START], jobs[i, STOP], packed, scratch + 3 * stride
        )
        indexed = jobs[i, COLOUR] == _PALETTE
        if indexed and not has_palette:
            continue
        if not len(out):
            done[i] = size > 0
            continue
        if np.int32(
            call(functions[_INFLATE], (inflater, packed, size, raw, height * (1 + length), 0))
        ):
            continue
        place, valid = np.int64(out.ctypes.data) + jobs[i, PLACE], True
        as_stored = (samples == channels) & (depth == 8)
        for y in range(height):
            valid &= raw[y * (1 + length)] <= _PAETH
            _unfilter(raw, y * (1 + length), length, samples, lines, y & 1)
            if not as_stored:
                _convert(lines, y & 1, jobs[i, COLOUR], width, depth, channels, ids, on_white)
            finished = scratch + stride * (y & 1 if as_stored else 2)
            call(functions[_MEMCPY], (place + y * width * channels, finished, width * channels))
        done[i] = valid
    call(functions[_FREE], (inflater,))
