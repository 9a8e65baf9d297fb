"""Which source pixels make each resized one along an axis, and with what weights.

The arithmetic is done in Pillow's order, since the last bit of a weight can change a pixel.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import helper, kernel, writes

FILTERS = ("lanczos", "bicubic", "bilinear", "box", "nearest")
_LANCZOS, _BICUBIC, _BILINEAR, _BOX, _NEAREST = range(len(FILTERS))
_RADII = (3.0, 2.0, 1.0, 0.5, 0.0)

FRACTION_BITS = 22  # of 32, which leaves 8 for a pixel and 2 for overshoot and sign
START, COUNT, WEIGHTS = range(3)  # the columns of a table


class Taps(NamedTuple):
    """A row of `table` for each result: where it starts in `span`, its count, and its weights."""

    span: slice
    table: NDArray[Any]  # int32 with weights in fixed point, or float64


@functools.lru_cache(maxsize=512)
def taps(length: int, scaled: int, first: int, kept: int, filter: str, fixed_point: bool) -> Taps:
    """For `kept` pixels from `first` on, of an axis that is resized from `length` to `scaled`."""
    kind = _NEAREST if length == scaled else FILTERS.index(filter)  # Pillow skips such a pass
    radius = _RADII[kind] * max(length / scaled, 1.0)
    table = np.zeros((kept, WEIGHTS + 2 * math.ceil(radius) + 1))
    _fill(kind, radius, length, scaled, first, table)
    span = slice(int(table[0, START]), int(table[-1, START] + table[-1, COUNT]))
    table[:, START] -= span.start
    if fixed_point:
        weights = table[:, WEIGHTS:]
        weights[...] = weights * (1 << FRACTION_BITS) + np.copysign(0.5, weights)
    return Taps(span, table.astype(np.int32) if fixed_point else table)


@helper
def _weight(kind: int, x: float) -> float:
    if kind == _BOX:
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


@kernel(np.int64, np.float64, np.int64, np.int64, np.int64, writes(np.float64, 2), hold_gil=True)
def _fill(kind: int, radius: float, length: int, scaled: int, skipped: int, table: Any) -> None:
    kept = table.shape[0]
    step = length / scaled
    if kind == _NEAREST:
        centre = 0.5 * step
        for i in range(-skipped, kept):
            if i >= 0:
                table[i, START] = min(int(centre), length - 1)
                table[i, COUNT] = table[i, WEIGHTS] = 1
            centre += step  # summed, not multiplied: that decides a centre between two pixels
        return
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
