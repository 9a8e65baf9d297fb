"""From the coefficients of JPEG blocks to their samples, with the bytes of libjpeg's exact IDCT.

Each lane of a vector is another block, so nothing is transposed between the two passes.
"""

from typing import Any

import numpy as np

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper

BLOCKS = 16  # that are transformed together

# libjpeg rounds only at the end of a pass, so its butterflies equal a product with these integers.
# For a result of n samples, the rows from n // 2 on give the first half. The second half mirrors
# that, with the odd coefficients negated.
_WEIGHTS = np.array(
    [
        [65536, 0, 0, 0, 0, 0, 0, 0],
        [32768, 29692, 0, -10426, 0, 6967, 0, -5906],
        [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
        [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ],
    np.int32,
)
_ORDER = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))
_PLACES = np.array([8 * x + y for y, x in _ORDER], np.uint8)  # of the zigzag, column by column

# No photograph comes near these. Beyond them, the 16-bit steps of libjpeg's SIMD code overflow.
_MAX_COEFFICIENT, _MAX_BETWEEN = 1 << 12, 1 << 13


@helper
def room_for_transform() -> Any:
    return np.empty(3 * 64 * BLOCKS, np.int32)


@helper
def _row(work: Any, number: int) -> Any:
    return simd.load(work, number * BLOCKS, BLOCKS, 1)


@helper
def _line(work: Any, source: int, size: int, shift: int, target: int, step: int) -> Any:
    """Transforms eight rows of `work` into `size` others. Gives high bits if any is too large."""
    a, b, c, d = (
        *(_row(work, source), _row(work, source + 1)),
        *(_row(work, source + 2), _row(work, source + 3)),
    )
    e, f, g, h = (
        *(_row(work, source + 4), _row(work, source + 5)),
        *(_row(work, source + 6), _row(work, source + 7)),
    )
    seen = simd.splat(np.int32(0), BLOCKS)
    for i in range((size + 1) // 2):
        n = np.uint64(size // 2 + i)
        even = a * _WEIGHTS[n, 0] + c * _WEIGHTS[n, 2] + e * _WEIGHTS[n, 4] + g * _WEIGHTS[n, 6]
        odd = b * _WEIGHTS[n, 1] + d * _WEIGHTS[n, 3] + f * _WEIGHTS[n, 5] + h * _WEIGHTS[n, 7]
        even = even + (1 << shift >> 1)
        first, last = (even + odd) >> shift, (even - odd) >> shift
        simd.store(work, (target + i * step) * BLOCKS, first, 1)
        simd.store(work, (target + (size - 1 - i) * step) * BLOCKS, last, 1)
        seen = seen | (first + _MAX_BETWEEN) | (last + _MAX_BETWEEN)
    return seen


@helper
def clamped(values: Any, zero: Any) -> Any:
    """To 0 to 255. `zero` is a vector of their kind."""
    values = simd.where(values < 0, zero, values)
    return simd.where(values < 255, values, zero + 255)


@helper
def _four_samples(work: Any, first: int) -> Any:
    """Four rows of `work` as the bytes of one."""
    zero = packed = simd.splat(np.int32(0), BLOCKS)
    for x in range(4):
        packed = packed | clamped(_row(work, first + x) + 128, zero) << 8 * x
    return packed


@helper
def transform(blocks: Any, steps: Any, size: int, work: Any, out: Any) -> bool:
    """Dequantises and clears `blocks[zigzag index, lane]`. False if they are out of range.

    Line y of a lane's `size` x `size` samples begins at `out[y, 8 * lane]`.
    """
    seen = between = simd.splat(np.int32(0), BLOCKS)
    for k in range(64):
        values = simd.convert(simd.load(blocks, (k, 0), BLOCKS, 1), np.int32) * steps[k]
        simd.store(blocks, (k, 0), simd.splat(np.int16(0), BLOCKS), 1)
        simd.store(work, np.int64(_PLACES[k]) * BLOCKS, values, 1)
        seen = seen | (values + _MAX_COEFFICIENT)
    shift = 11 + (size < 8) + (size < 4) + (size < 2)
    for x in range(8):
        between = between | _line(work, 8 * x, size, shift, 64 + x, 8)
    for y in range(size):
        _line(work, 64 + 8 * y, size, shift + 7, 128, 1)
        halves = simd.join((_four_samples(work, 128), _four_samples(work, 132)))
        simd.store(out, (y, 0), simd.bitcast(simd.transpose(halves, 2), np.uint8), 1)

    simd.store(work, 0, seen & -2 * _MAX_COEFFICIENT | between & -2 * _MAX_BETWEEN, 1)
    beyond = 0
    for lane in range(BLOCKS):
        beyond |= work[lane]
    return beyond == 0
