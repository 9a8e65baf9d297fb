"""Gathers means and deviations, draws a latent from each and scales it, in one pass.

Saved runs depend on every bit computed here.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, kernel, reads, writes
from pixfeed._kernels.normal import draw_normal
from pixfeed._kernels.philox import CHUNK, GROUP, STREAM

_LINE = 16  # values that share a cache line, at least


def draw_latents(
    stream: tuple[int, int, NDArray[np.int64]],
    stored: NDArray[Any],
    offsets: NDArray[np.int64],
    shift: NDArray[np.float32],
    scale: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """`out[i] = (mean + deviation * z[i] - shift) * scale`, with the z of `fill_normal`.

    `stored` holds a flat mean and, if there is one, a deviation: finite float32, float16 or
    bfloat16. Those of sample i lie `offsets[i]` bytes further on, perhaps in another array.
    `shift` and `scale` are of one length, and repeat along it. `out` is indexed (sample, frame,
    element, plane), and is contiguous along the elements.
    """
    elements, planes = out.shape[2:]
    step = 8 if elements >= 8 and planes <= 16 else 1
    chunk = max(CHUNK // planes // step, 1) * step
    repeats = chunk * planes // len(shift) + 2
    bits = stored.view(np.int32 if stored.itemsize == 4 else np.int16)
    draw = _sampling_kernel(planes, step, chunk, stored.itemsize, stored.dtype == np.float16)
    draw(*stream, bits, offsets, np.tile(shift, repeats), np.tile(scale, repeats), len(shift), out)


@helper
def _to_float32(stored: Any, is_float32: Any, is_float16: Any) -> Any:
    """float32 from the bits of a finite float32, float16 or bfloat16."""
    bits = simd.convert(stored, np.int32)
    if is_float32:
        return simd.bitcast(bits, np.float32)
    if not is_float16:
        return simd.bitcast(bits << 16, np.float32)
    size = bits & 0x7FFF
    subnormal = simd.bitcast(simd.convert(size, np.float32) * 2.0**-24, np.int32)
    single = simd.where(size < 0x400, subnormal, (size << 13) + (112 << 23))
    return simd.bitcast(single | ((bits >> 15) << 31), np.float32)


@functools.cache
def _sampling_kernel(
    planes: int, step: int, chunk: int, width: int, is_float16: bool
) -> Callable[..., None]:
    lanes, is_float32 = step * planes, width == 4
    moments, factors = reads(np.int32 if is_float32 else np.int16, 2), reads(np.float32)
    filled = writes(np.float32, 4, strided=True)

    @kernel(*STREAM, moments, reads(np.int64), factors, factors, np.int64, filled)
    def draw(
        key: Any,
        call: Any,
        positions: Any,
        stored: Any,
        offsets: Any,
        shift: Any,
        scale: Any,
        period: Any,
        out: Any,
    ) -> None:
        scratch = np.empty(chunk * planes + 2 * GROUP, np.float32)
        count, frames, elements, _ = out.shape
        last, skipped = stored.shape[0] - 1, 0
        for i in range(count):
            row = simd.shifted(stored, offsets[i])
            following = simd.shifted(stored, offsets[min(i + 1, count - 1)])
            for t in range(frames):
                for wanted in range(0, elements, chunk):
                    start = min(wanted, elements - step)  # the last step may overlap the one before
                    size = min(chunk, elements - start)
                    number = (t * elements + start) * planes
                    phase, next_row, next_at = number % period, row, number + size * planes
                    if next_at == stored.shape[1]:
                        next_row, next_at = following, 0
                    if last:
                        skipped = draw_normal(
                            key, call, positions[i], number, size * planes, scratch
                        )
                    for unclamped in range(0, size, step):
                        j = min(unclamped, size - step)
                        k = j * planes
                        for ahead in range(k, k + lanes, _LINE):
                            simd.prefetch(next_row, (0, next_at + ahead))
                            simd.prefetch(next_row, (last, next_at + ahead))
                        mean = simd.load(row, (0, number + k), lanes, 1)
                        x = _to_float32(mean, is_float32, is_float16)
                        if last:
                            deviation = simd.load(row, (1, number + k), lanes, 1)
                            z = simd.load(scratch, skipped + k, lanes, 1)
                            x = x + _to_float32(deviation, is_float32, is_float16) * z
                        x = x - simd.load(shift, phase + k, lanes, 1)
                        x = x * simd.load(scale, phase + k, lanes, 1)
                        for plane in range(planes):
                            simd.prefetch(out, (i, t, start + j, plane, chunk))
                        simd.store(out, (i, t, start + j, 0), simd.transpose(x, step), planes)

    return draw
