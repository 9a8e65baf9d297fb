"""Changes each element by uniform draws of its own, in one pass.

Arrays here are contiguous and indexed (sample, frame, plane, element). The draws are those of
`fill_uniform`, counted with the plane as the last axis, so the layout changes no value.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import kernel, reads, writes
from pixfeed._kernels.philox import CHUNK, GROUP, STREAM, draw_uniform

_Stream = tuple[int, int, NDArray[np.int64]]


def dequantize(
    stream: _Stream, source: NDArray[np.uint8], step: int, out: NDArray[np.float32]
) -> None:
    """`out = step * (source // step + u)`, where `step` is a power of two.

    u keeps 16 bits, which float32 holds beside a byte, so no sum rounds up into the next step.
    """
    _dequantize_kernel(source.shape[2])(*stream, source, step, out)


def corrupt(
    stream: _Stream,
    source: NDArray[Any],
    p: float,
    white: int,
    replace: bool,
    out: NDArray[Any],
) -> None:
    """Copies float32 or uint8, and changes each element whose draw is below `p`.

    It becomes `white - x`, or with `replace` the next call's draw, times 256 for bytes.
    """
    _corrupt_kernel(source.dtype, source.shape[2], replace)(*stream, source, p, white, out)


def _chunk(planes: int) -> int:
    return max(CHUNK // planes // GROUP, 1) * GROUP


@functools.cache
def _dequantize_kernel(planes: int) -> Callable[..., None]:
    chunk = _chunk(planes)

    @kernel(*STREAM, reads(np.uint8, 4), np.int64, writes(np.float32, 4))
    def add_noise(key: Any, call: Any, positions: Any, source: Any, step: Any, out: Any) -> None:
        scratch = np.empty(chunk * planes + GROUP, np.float32)
        count, frames, _, elements = source.shape
        kept, unit = np.uint8(256 - step), np.float32(step / 65536)
        for i in range(count):
            for t in range(frames):
                for start in range(0, elements, chunk):
                    size, number = min(chunk, elements - start), (t * elements + start) * planes
                    skipped = number & 3
                    wanted = skipped + size * planes
                    draw_uniform(key, call, positions[i], number - skipped, wanted, scratch)
                    for plane in range(planes):
                        x, y = source[i, t, plane, start:], out[i, t, plane, start:]
                        u = scratch[skipped + plane :]
                        for j in range(size):
                            fraction = np.int32(u[np.uint64(j * planes)] * np.float32(65536))
                            y[j] = np.float32(np.uint8(x[j] & kept)) + np.float32(fraction) * unit

    return add_noise


@functools.cache
def _corrupt_kernel(dtype: np.dtype[Any], planes: int, replace: bool) -> Callable[..., None]:
    chunk, is_bytes = _chunk(planes), dtype == np.uint8

    @kernel(*STREAM, reads(dtype, 4), np.float32, dtype, writes(dtype, 4))
    def change(
        key: Any, call: Any, positions: Any, source: Any, p: Any, white: Any, out: Any
    ) -> None:
        scratch = np.empty((2, chunk * planes + GROUP), np.float32)
        count, frames, _, elements = source.shape
        for i in range(count):
            for t in range(frames):
                for start in range(0, elements, chunk):
                    size, number = min(chunk, elements - start), (t * elements + start) * planes
                    skipped = number & 3
                    first, wanted = number - skipped, skipped + size * planes
                    for n in range(2 if replace else 1):
                        each_call = call + np.uint64(n)
                        draw_uniform(key, each_call, positions[i], first, wanted, scratch[n])
                    for plane in range(planes):
                        x, y = source[i, t, plane, start:], out[i, t, plane, start:]
                        u, v = scratch[0, skipped + plane :], scratch[1, skipped + plane :]
                        for j in range(size):
                            at, old = np.uint64(j * planes), x[j]
                            if not replace:
                                new = white - old
                            elif is_bytes:
                                new = np.uint8(np.int32(v[at] * np.float32(256)))
                            else:
                                new = v[at]
                            y[j] = new if u[at] < p else old

    return change
