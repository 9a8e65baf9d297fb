"""Which source pixels make each resized one along an axis, and with what weights.

The arithmetic is done in Pillow's order, since the last bit of a weight can change a pixel.
"""

import math
from typing import Any

import numpy as np

from pixfeed._kernels.jit import helper, kernel

FILTERS = ("lanczos", "bicubic", "bilinear", "box", "nearest")
_LANCZOS, _BICUBIC, _BILINEAR, BOX, NEAREST = range(len(FILTERS))
_RADII = (3.0, 2.0, 1.0, 0.5, 0.0)

FRACTION_BITS = 22  # of 32, which leaves 8 for a pixel and 2 for overshoot and sign
START, COUNT, WEIGHTS = range(3)  # the columns of a table


@helper
def _weight(kind: int, x: float) -> float:
    if kind == BOX:
        return 1.0 if -0.5 < x <= 0.5 else 0.0
    if kind == _LANCZOS:
        if x == 0.0 or not -3.0 <= x < 3.0:
            return 1.0 if x == 0.0 else 0.0
        wave, window = x * math.pi, x / 3 * math.pi
        return (math.sin(wave) / wave) * (math.sin(window) / window)
    x = abs(x)
    if kind == _BILINEAR:
        return 1.0 - x if x < 1.0 else 0.0
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0


@helper
def float_taps(kind: int, length: int, scaled: int, skipped: int, kept: int) -> Any:
    """For `kept` pixels after `skipped`, of an axis that is resized from `length` to `scaled`.

    The table has a row for each: where its source pixels start, their count, and their weights.
    """
    kind = NEAREST if length == scaled else kind  # Pillow skips such a pass
    step = length / scaled
    radius = _RADII[kind] * max(step, 1.0)
    table = np.zeros((kept, WEIGHTS + 2 * math.ceil(radius) + 1))
    if kind == NEAREST:
        centre = 0.5 * step
        for i in range(-skipped, kept):
            if i >= 0:
                table[i, START] = min(int(centre), length - 1)
                table[i, COUNT] = table[i, WEIGHTS] = 1
            centre += step  # summed, not multiplied: that decides a centre between two pixels
        return table
    shrink = 1.0 / step if step > 1.0 else 1.0
    for i in range(kept):
        centre = (skipped + i + 0.5) * step
        start = max(int(centre - radius + 0.5), 0)
        count = min(int(centre + radius + 0.5), length) - start
        table[i, START], table[i, COUNT] = start, count
        total = 0.0
        for k in range(count):
            table[i, WEIGHTS + k] = weight = _weight(kind, (start + k - centre + 0.5) * shrink)
            total += weight
        for k in range(count if total else 0):
            table[i, WEIGHTS + k] /= total
    return table


@helper
def fixed_taps(kind: int, length: int, scaled: int, skipped: int, kept: int) -> Any:
    """The table in int32, with starts that count from the first; and that first start."""
    floats = float_taps(kind, length, scaled, skipped, kept)
    table = np.empty(floats.shape, np.int32)
    for i in range(kept):
        table[i, START], table[i, COUNT] = floats[i, START] - floats[0, START], floats[i, COUNT]
        for k in range(WEIGHTS, table.shape[1]):
            table[i, k] = floats[i, k] * (1 << FRACTION_BITS) + math.copysign(0.5, floats[i, k])
    return table, np.int64(floats[0, START])


@kernel(np.int64, np.int64, np.int64, np.int64, np.int64, hold_gil=True)
def taps(kind: int, length: int, scaled: int, skipped: int, kept: int) -> Any:
    """`float_taps`, for Python."""
    return float_taps(kind, length, scaled, skipped, kept)
