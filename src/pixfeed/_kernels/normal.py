"""Normal draws by Box-Muller: words 2k and 2k + 1 of a sample's stream give normals 2k and 2k + 1.

Saved runs depend on every bit computed here.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, kernel, reads, writes
from pixfeed._kernels.philox import CHUNK, GROUP, STREAM, word_group


@helper
def _radius(word: Any) -> Any:
    """sqrt(-2 ln u) for u = (the top 31 bits + 1/2) / 2**31, so at most 6.66."""
    scaled = simd.convert(simd.bitcast(word >> 1, np.int32), np.float32) + 0.5
    # Split into 2**exponent times a mantissa between sqrt(1/2) and sqrt(2).
    bits = simd.bitcast(scaled, np.int32) - 0x3F3504F3
    exponent = simd.convert(31 - (bits >> 23), np.float32)
    mantissa = simd.bitcast((bits & 0x7FFFFF) + 0x3F3504F3, np.float32)
    z = (1.0 - mantissa) / (1.0 + mantissa)
    zz = z * z
    series = z * (4.0 + zz * (4 / 3 + zz * (4 / 5 + zz * (4 / 7))))  # -2 ln m = 4 atanh z
    return simd.sqrt(exponent * 1.3862943611198906 + series)


@helper
def _box_muller(first: Any, second: Any) -> tuple[Any, Any]:
    """Two independent normals from two words. Only + - * / and sqrt, which round alike anywhere."""
    radius, word = _radius(simd.bitcast(first, np.uint32)), simd.bitcast(second, np.int32)
    # The top 30 bits are an angle in (-pi/4, pi/4); the other two choose the quarter of the circle.
    x = (simd.convert(word >> 2, np.float32) + 0.5) * (np.pi / 2**31)
    xx = x * x
    sine = x + x * xx * (-1 / 6 + xx * (1 / 120 + xx * (-1 / 5040)))
    cosine = 1.0 + xx * (-1 / 2 + xx * (1 / 24 + xx * (-1 / 720 + xx * (1 / 40320))))
    radius = simd.bitcast(simd.bitcast(radius, np.int32) ^ (word << 31), np.float32)
    swap = (word << 30) < 0
    return radius * simd.where(swap, sine, cosine), radius * simd.where(swap, cosine, sine)


@helper
def draw_normal(key: Any, call: Any, position: Any, start: Any, count: Any, out: Any) -> Any:
    """Writes `count` normals, from number `start` on. Returns their offset in `out`."""
    skipped = start & 3
    # Two loops, because together they would need more registers than there are.
    for i in range(0, skipped + count, GROUP):
        words = word_group(key, call, position, (start + i) >> 2)
        simd.store(out, i, simd.bitcast(words, np.float32), 1)
    for i in range(0, skipped + count, GROUP):
        # Both pairs of each block at once: the CPU overlaps their long chains of operations.
        first = simd.join((simd.load(out, i, 8, 1), simd.load(out, i + 16, 8, 1)))
        second = simd.join((simd.load(out, i + 8, 8, 1), simd.load(out, i + 24, 8, 1)))
        pairs = simd.bitcast(simd.transpose(simd.join(_box_muller(first, second)), 2), np.int64)
        simd.store(out, i, simd.bitcast(simd.transpose(pairs, 2), np.float32), 1)
    return skipped


@kernel(*STREAM, writes(np.float32, 2))
def fill_normal(key: Any, call: Any, positions: Any, out: Any) -> None:
    """A row of normals for each position."""
    scratch = np.empty(CHUNK, np.float32)
    count, size = out.shape
    for i in range(count):
        for start in range(0, size, CHUNK):
            part = out[i, start : start + CHUNK]
            draw_normal(key, call, positions[i], start, len(part), scratch)
            for j in range(len(part)):
                part[j] = scratch[j]


def mix_noise(
    stream: tuple[int, int, NDArray[np.int64]],
    clean: NDArray[np.float32],
    weights: NDArray[np.float32],
    noise: NDArray[np.float32],
    *mixes: NDArray[np.float32],
) -> None:
    """Fills `noise` as `fill_normal` would, and one or two mixes of it with `clean`.

    `mixes[m][i] = weights[i, m, 0] * clean[i] + weights[i, m, 1] * noise[i]`. The arrays are
    indexed (sample, frame, element, plane), and are contiguous along the elements.
    """
    elements, planes = clean.shape[2:]
    mix = _mixing_kernel(planes, 8 if elements >= 8 and planes <= 16 else 1, len(mixes) > 1)
    mix(*stream, clean, weights, noise, mixes[0], mixes[-1])


@functools.cache
def _mixing_kernel(planes: int, step: int, has_second: bool) -> Callable[..., None]:
    chunk = max(CHUNK // planes // step, 1) * step
    lanes = step * planes
    given, filled = reads(np.float32, 4, strided=True), writes(np.float32, 4, strided=True)

    @kernel(*STREAM, given, reads(np.float32, 3), filled, filled, filled)
    def mix(
        key: Any,
        call: Any,
        positions: Any,
        clean: Any,
        weights: Any,
        noise: Any,
        first: Any,
        second: Any,
    ) -> None:
        scratch = np.empty(chunk * planes + 2 * GROUP, np.float32)
        count, frames, elements, _ = clean.shape
        for i in range(count):
            for t in range(frames):
                for wanted in range(0, elements, chunk):
                    start = min(wanted, elements - step)  # the last step may overlap the one before
                    size = min(chunk, elements - start)
                    number = (t * elements + start) * planes
                    skipped = draw_normal(key, call, positions[i], number, size * planes, scratch)
                    for unclamped in range(0, size, step):
                        j = min(unclamped, size - step)
                        at = (i, t, start + j, 0)
                        z = simd.transpose(simd.load(scratch, skipped + j * planes, lanes, 1), step)
                        x = simd.load(clean, at, step, planes)
                        for plane in range(planes):  # the next chunk, while its normals are drawn
                            next_at = (i, t, start + j, plane, chunk)
                            simd.prefetch(clean, next_at)
                            simd.prefetch(noise, next_at)
                            simd.prefetch(first, next_at)
                            if has_second:
                                simd.prefetch(second, next_at)
                        simd.store(noise, at, z, planes)
                        simd.store(first, at, x * weights[i, 0, 0] + z * weights[i, 0, 1], planes)
                        if has_second:
                            mixed = x * weights[i, 1, 0] + z * weights[i, 1, 1]
                            simd.store(second, at, mixed, planes)

    return mix
