"""Decodes a window of a baseline JPEG, to the same bytes as libjpeg-turbo and so as Pillow.

It takes grey files and YCbCr ones with the usual subsamplings, in one scan. It gives up at anything
else, and at the slightest flaw: libjpeg then judges the file. All of the scan is read, so damage
is noticed wherever it lies, but only the window's blocks become pixels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.c_calls import call_kernel, keep_alive, matrix_at, vector_at
from pixfeed._kernels.huffman import (
    SLACK,
    TABLE_SIZE,
    bytes_used,
    fill_table,
    new_reader,
    read_block,
    unstuff,
)
from pixfeed._kernels.idct import BLOCKS, clamped, room_for_transform, transform
from pixfeed._kernels.jit import helper, kernel

_BASELINE, _EXTENDED, _HUFFMAN, _RESTART, _END, _SCAN = 0xC0, 0xC1, 0xC4, 0xD0, 0xD9, 0xDA
_QUANTISATION, _INTERVAL, _APP0, _ADOBE, _APP15, _COMMENT = 0xDB, 0xDD, 0xE0, 0xEE, 0xEF, 0xFE
_MAX_SIDE = 65_500  # libjpeg's

# A component is a row of numbers. Where its tables lie in the file; its blocks in an MCU, the
# samples along a block's side, and the pixels for each sample, down and across.
_STEPS, _DC_TABLE, _AC_TABLE, _BLOCKS_DOWN, _BLOCKS_ACROSS, _SIZE, _ZOOM_DOWN, _ZOOM_ACROSS = range(
    8
)
# The blocks that the window needs; and where their samples go.
_TOP, _LEFT, _ROWS, _COLUMNS, _PLANE, _STRIDE = range(8, 14)
# The last DC coefficient; how many blocks wait for their transform, and the place of each.
_DC, _WAITING, _PLACES = range(14, 17)

_LANES = 32  # pixels that are coloured at once
_MARGIN = 2 * _LANES  # bytes beside each line, so that vectors may reach past its ends


@helper
def _lent(array: Any) -> Any:
    """A view for which Numba counts no references. Counting would take longer than decoding."""
    return simd.shifted(array, 0)


@helper
def _pair(data: Any, at: int) -> Any:
    return np.int64(data[at]) << 8 | np.int64(data[at + 1])


@helper
def _find_tables(data: Any, at: int, end: int, is_huffman: bool, places: Any) -> bool:
    """Notes where the tables of a segment begin: four of quantisation, of DC and of AC codes."""
    while at + 17 <= end and not data[at] & (0xEC if is_huffman else 0xFC):
        kind, size = 0, 64
        if is_huffman:
            kind, size = 1 + (data[at] >> 4), 16
            for length in range(1, 17):
                size += data[at + length]
        if size > 16 + 256:
            break
        places[kind, data[at] & 3] = at + 1
        at += 1 + size
    return at == end


@helper
def _read_header(data: Any, parts: Any) -> Any:
    """Where the scan's data begin, or 0; the frame header's place; and the restart interval."""
    places = np.zeros((3, 4), np.int64)
    marker: Any = 0
    at, frame, interval, is_plain = 2, 0, 0, True
    while is_plain and marker != _SCAN:
        if at + 4 > len(data) or data[at] != 0xFF:
            return 0, 0, 0
        marker, body, at = np.int64(data[at + 1]), at + 4, at + 2 + _pair(data, at + 2)
        if not body <= at <= len(data):
            return 0, 0, 0
        if _BASELINE <= marker <= _EXTENDED:
            is_plain = not frame and at - body >= 9 and at - body == 6 + 3 * data[body + 5]
            frame = body
        elif (marker == _HUFFMAN) | (marker == _QUANTISATION):
            is_plain = _find_tables(data, body, at, marker == _HUFFMAN, places)
        elif marker == _INTERVAL and at - body == 2:
            interval = _pair(data, body)
        elif marker == _ADOBE:  # it may say that the colours are not YCbCr
            is_plain = at - body < 12 or data[body + 11] == 1
        else:
            is_plain = (_APP0 <= marker <= _APP15) | (marker == _COMMENT) | (marker == _SCAN)
    count = np.int64(data[frame + 5]) if is_plain and frame else 0
    if (count != 1 and count != 3) or at - body != 4 + 2 * count:
        return 0, 0, 0
    is_plain = (data[frame] == 8) & (data[body] == count)
    is_plain &= (_pair(data, at - 3) == 63) & (data[at - 1] == 0)
    for c in range(count):
        name, factors, steps = (
            data[frame + 6 + 3 * c],
            data[frame + 7 + 3 * c],
            data[frame + 8 + 3 * c],
        )
        codes = data[body + 2 + 2 * c]
        is_plain &= (data[body + 1 + 2 * c] == name) & (name == data[frame + 6] + c)
        across, down = factors >> 4, factors & 15
        is_plain &= (min(across, down) > 0) & (max(across, down) <= (1 if c else 2))
        parts[c, _BLOCKS_DOWN], parts[c, _BLOCKS_ACROSS] = (down, across) if count > 1 else (1, 1)
        for kind, number in enumerate(
            (np.int64(steps), np.int64(codes >> 4), np.int64(codes & 15))
        ):
            parts[c, _STEPS + kind] = places[kind, number & 3]
            is_plain &= (number < 4) & (places[kind, number & 3] > 0)
    return at if is_plain else 0, frame, interval


@helper
def _lay_out(parts: Any, count: Any, scale: int, window: Any) -> int:
    """Chooses the blocks that each component needs, and gives the bytes that their samples take."""
    used = _MARGIN
    # Colours at half size both ways are scaled less, and then need no upsampling.
    is_spared = scale > 1 and parts[0, _BLOCKS_DOWN] == parts[0, _BLOCKS_ACROSS] == 2
    for c in range(count):
        size = parts[c, _SIZE] = 8 // scale * (2 if c and is_spared else 1)
        for axis in range(2):
            zoom = parts[0, _BLOCKS_DOWN + axis] if c and not is_spared else 1
            first = max(window[axis] - zoom + 1, 0) // zoom // size
            last = (window[axis] + window[2 + axis] + zoom - 2) // zoom // size
            parts[c, _ZOOM_DOWN + axis] = zoom
            parts[c, _TOP + axis], parts[c, _ROWS + axis] = first, last - first + 1
        parts[c, _PLANE], parts[c, _STRIDE] = used, parts[c, _COLUMNS] * size + 8
        used += parts[c, _ROWS] * size * parts[c, _STRIDE] + _MARGIN
    return used


@helper
def _write_blocks(parts: Any, c: int, samples: Any, planes: Any) -> None:
    """Eight bytes a line, whatever the size: the block to the right comes later."""
    stride = parts[c, _STRIDE]
    for lane in range(parts[c, _WAITING]):
        place = parts[c, np.uint64(_PLACES + lane)]
        for y in range(parts[c, _SIZE]):
            simd.store(planes, place + y * stride, simd.load(samples, (y, 8 * lane), 8, 1), 1)
    parts[c, _WAITING] = 0


@helper
def _read_scan(data: Any, at: int, interval: int, size: Any, parts: Any, planes: Any) -> bool:
    """Fills the planes. `parts` has a row for each component, and `size` is the frame's."""
    count = len(parts)
    memory = (
        np.empty((count, 2, TABLE_SIZE), np.int32),
        np.empty(len(data) - at + SLACK, np.uint8),
        np.zeros((count + 1, 65, BLOCKS), np.int16),  # the last takes those outside the window
        room_for_transform(),
        np.empty((8, 8 * BLOCKS), np.uint8),
    )
    tables, stream, blocks = _lent(memory[0]), _lent(memory[1]), _lent(memory[2])
    work, samples = _lent(memory[3]), _lent(memory[4])
    for c in range(count):
        for kind in range(2):
            if not fill_table(data, parts[c, _DC_TABLE + kind], kind == 0, tables[c, kind]):
                return False
    high, wide = 8 * parts[0, _BLOCKS_DOWN], 8 * parts[0, _BLOCKS_ACROSS]
    rows, columns = (size[0] + high - 1) // high, (size[1] + wide - 1) // wide
    left, restarts, row, column, is_sound = rows * columns, 0, 0, 0, True
    while left and is_sound:
        at, length = unstuff(data, at, stream)
        units = min(interval, left) if interval else left
        left -= units
        if at + 1 >= len(data) or data[at + 1] != (_RESTART + restarts % 8 if left else _END):
            return False
        at, restarts, reader = at + 2, restarts + 1, new_reader(stream)
        for c in range(count):
            parts[c, _DC] = 0
        for unit in range(units):
            for c in range(np.uint64(count)):
                down, across = parts[c, _BLOCKS_DOWN], parts[c, _BLOCKS_ACROSS]
                for number in range(down * across):
                    y = row * down + (number >> across - 1) - parts[c, _TOP]
                    x = column * across + (number & across - 1) - parts[c, _LEFT]
                    is_needed = (0 <= y < parts[c, _ROWS]) & (0 <= x < parts[c, _COLUMNS])
                    lane, out = parts[c, _WAITING], blocks[c if is_needed else np.uint64(count)]
                    reader, change, fits = read_block(
                        stream, reader, tables[c, 0], tables[c, 1], out, lane
                    )
                    dc = parts[c, _DC] = parts[c, _DC] + change
                    if not fits or bytes_used(reader) > length or dc != np.int16(dc):
                        return False
                    if is_needed:
                        out[0, np.uint64(lane)] = dc
                        place = parts[c, _PLANE] + (y * parts[c, _STRIDE] + x) * parts[c, _SIZE]
                        parts[c, np.uint64(_PLACES + lane)], parts[c, _WAITING] = place, lane + 1
                    is_last = (not left) & (unit == units - 1) & (number == down * across - 1)
                    if parts[c, _WAITING] == BLOCKS or (is_last and parts[c, _WAITING]):
                        steps = vector_at(np.int64(data.ctypes.data) + parts[c, _STEPS], 64)
                        is_sound &= transform(blocks[c], steps, parts[c, _SIZE], work, samples)
                        _write_blocks(parts, c, samples, planes)
            row, column = (row, column + 1) if column + 1 < columns else (row + 1, 0)
        is_sound &= bytes_used(reader) == length
    keep_alive(memory)
    return is_sound


@helper
def _line_start(parts: Any, c: int, y: int) -> Any:
    """Where the component's line `y` would begin, if its plane had all columns."""
    size = parts[c, _SIZE]
    return (
        parts[c, _PLANE] + (y - parts[c, _TOP] * size) * parts[c, _STRIDE] - parts[c, _LEFT] * size
    )


@helper
def _wide(planes: Any, at: int) -> Any:
    return simd.convert(simd.load(planes, at, _LANES, 1), np.int16)


@helper
def _upsample(parts: Any, c: int, planes: Any, shape: Any, y: int, window: Any, out: Any) -> Any:
    """A line of the window's Cb or Cr, by libjpeg's triangle filter. Gives its start in `out`."""
    down, across = parts[c, _ZOOM_DOWN] - 1, parts[c, _ZOOM_ACROSS] - 1  # shifts, of 0 or 1
    last_line, last = (shape[0] - 1) >> down, (shape[1] - 1) >> across
    is_smooth = parts[0, _SIZE] > 1 and (last > 1 or not across)  # or else samples are repeated
    other = min(max((y >> 1) + 2 * (y & 1) - 1, 0), last_line) if down and is_smooth else y >> down
    near, far = _line_start(parts, c, y >> down), _line_start(parts, c, other)
    first, end = window[1] >> across, ((window[1] + window[3] - 1) >> across) + 1
    step = np.int64(across and is_smooth)
    if step and first == 0:
        planes[near - 1], planes[far - 1] = planes[near], planes[far]
    if step and end > last:
        planes[near + end], planes[far + end] = planes[near + last], planes[far + last]
    even_bias, odd_bias = (8, 7) if down and across else (4, 8) if across else (4 + 4 * (y & 1), 0)
    for x in range(first, end, _LANES):
        middle = (_wide(planes, near + x) * 3 + _wide(planes, far + x)) * 3
        before = _wide(planes, near + x - step) * 3 + _wide(planes, far + x - step)
        even = (middle + before + even_bias) >> 4
        if across:
            after = _wide(planes, near + x + step) * 3 + _wide(planes, far + x + step)
            pairs = even | (middle + after + odd_bias) >> 4 << 8
            simd.store(out, 2 * (x - first), simd.bitcast(pairs, np.uint8), 1)
        else:
            simd.store(out, x - first, simd.convert(even, np.uint8), 1)
    return window[1] & across


@helper
def _colour(luma: Any, blue: Any, red: Any) -> Any:
    """Vectors of red, green and blue."""
    zero = simd.splat(np.int32(0), _LANES)
    y = simd.convert(luma, np.int32) << 16 | 1 << 15
    cb, cr = simd.convert(blue, np.int32) - 128, simd.convert(red, np.int32) - 128
    return (
        simd.convert(clamped((y + cr * 91881) >> 16, zero), np.uint8),
        simd.convert(clamped((y - cb * 22554 - cr * 46802) >> 16, zero), np.uint8),
        simd.convert(clamped((y + cb * 116130) >> 16, zero), np.uint8),
    )


@helper
def _write_pixels(parts: Any, planes: Any, shape: Any, window: Any, out: Any) -> None:
    channels, columns = shape[2], window[3]
    memory = np.empty((2, columns + 2 * _MARGIN), np.uint8)
    lines = _lent(memory)
    is_grey, is_small = len(parts) == 1, parts[-1, _ZOOM_DOWN] * parts[-1, _ZOOM_ACROSS] > 1
    opaque = simd.splat(np.uint8(255), _LANES)
    for row in range(window[2]):
        y = window[0] + row
        luma = _line_start(parts, 0, y) + window[1]
        blue = red = _line_start(parts, len(parts) // 2, y) + window[1]
        red += parts[-1, _PLANE] - parts[len(parts) // 2, _PLANE]
        chroma = vector_at(planes.ctypes.data, len(planes))
        if is_small:
            for c in range(1, 3):
                blue = _upsample(parts, c, planes, shape, y, window, lines[c - 1])
            chroma, red = vector_at(lines.ctypes.data, lines.size), blue + lines.shape[1]
        for x in range(0, columns, _LANES):
            r = g = b = simd.load(planes, luma + x, _LANES, 1)
            if not is_grey:
                cb, cr = (
                    simd.load(chroma, blue + x, _LANES, 1),
                    simd.load(chroma, red + x, _LANES, 1),
                )
                r, g, b = _colour(r, cb, cr)
            if channels == 3:
                simd.store(out, (row, 3 * x), simd.transpose(simd.join((r, g, b)), 3), 1)
            elif channels == 4:
                simd.store(out, (row, 4 * x), simd.transpose(simd.join((r, g, b, opaque)), 4), 1)
            else:
                simd.store(out, (row, x), r, 1)
    keep_alive(memory)


def room_for(sizes: NDArray[np.int64], channels: int) -> NDArray[np.uint8]:
    """Memory in which `decode_window` can work on any one image of these heights and widths.

    It is NumPy's, which asks for huge pages: faults on small ones slow a camera photo down.
    """
    return np.empty((sizes + _MARGIN).prod(axis=1).max(initial=0) * (3 + channels), np.uint8)


@helper
def decode_window(decoder: int, file: Any, scale: int, shape: Any, window: Any, room: Any) -> Any:
    """A view of `room` with the window's lines of bytes. It has none if the decoder gave up.

    `decoder` is `address_of(decode)`, and `file` an address and a length. `shape` is the result's
    for the whole image: as stored, and divided by `scale`, which is 1, 2, 4 or 8. `window` is a
    top, left, height and width within that.
    """
    start, stride = np.int64(room.ctypes.data), (window[3] + _LANES) * shape[2]
    is_done = call_kernel(decoder, (*file, scale, *shape, *window, start, len(room), stride))
    return matrix_at(start, is_done * window[2], window[3] * shape[2], stride)


@kernel(*[np.int64] * 13)
def decode(
    file: int,
    length: int,
    scale: int,
    height: int,
    width: int,
    channels: int,
    top: int,
    left: int,
    rows: int,
    columns: int,
    room: int,
    room_size: int,
    stride: int,
) -> Any:
    data, shape, window = (
        vector_at(file, length),
        (height, width, channels),
        (top, left, rows, columns),
    )
    memory = np.zeros((3, _PLACES + BLOCKS), np.int64)
    parts = _lent(memory)
    at, frame, interval = _read_header(data, parts)
    if not at:
        return np.int64(0)
    size, count = (_pair(data, frame + 1), _pair(data, frame + 3)), np.int64(data[frame + 5])
    scaled = (size[0] + scale - 1) // scale, (size[1] + scale - 1) // scale
    planes = vector_at(room + rows * stride, _lay_out(parts, count, scale, window))
    suits = (scaled == (height, width)) & (max(size) <= _MAX_SIDE) & (count <= channels)
    suits &= rows * stride + len(planes) <= room_size
    if not (suits and _read_scan(data, at, interval, size, parts[:count], planes)):
        return np.int64(0)
    _write_pixels(parts[:count], planes, shape, window, matrix_at(room, rows, stride, stride))
    keep_alive(memory)
    return np.int64(1)
