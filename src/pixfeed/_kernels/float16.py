"""Rounds float32 to 16 bits, to nearest even.

On a CPU without an instruction for it, LLVM would call a library function that Numba does not
link. Integer arithmetic gives the same bits there.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, kernel, reads, writes

_LANES = 16
_INFINITY = 0x7F800000


def round_to_half(values: NDArray[np.float32], out: NDArray[Any]) -> None:
    """`out[:] = values` for contiguous vectors, of which `out` is float16 or bfloat16."""
    _rounding_kernel(out.dtype == np.float16)(values.view(np.int32), out.view(np.int16))


@helper
def float16(bits: Any) -> Any:
    """Takes the bits of float32 as an int32 vector, and gives those of float16 as int16."""
    magnitude = bits & 0x7FFFFFFF
    if simd.HAS_FLOAT16:
        plain_nan = (bits ^ magnitude) | _INFINITY | 0x400000
        values = simd.where(magnitude < _INFINITY + 1, bits, plain_nan)
        return simd.float16_bits(simd.bitcast(values, np.float32))
    normal = (magnitude + (0xFFF - (112 << 23)) + ((magnitude >> 13) & 1)) >> 13
    # Floats next to 1/2 are as far apart as float16's subnormals, so this sum does the rounding.
    subnormal = simd.bitcast(simd.bitcast(magnitude, np.float32) + 0.5, np.int32) - 0x3F000000
    infinity = (bits & 0) | 0x7C00
    overflow = simd.where(magnitude < _INFINITY + 1, infinity, infinity | 0x200)
    half = simd.where(
        magnitude < (113 << 23), subnormal, simd.where(magnitude < (143 << 23), normal, overflow)
    )
    return simd.convert(half | ((bits >> 16) & 0x8000), np.int16)


@helper
def bfloat16(bits: Any) -> Any:
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    is_number = (bits & 0x7FFFFFFF) < _INFINITY + 1
    return simd.convert(simd.where(is_number, rounded, bits | 0x400000) >> 16, np.int16)


@functools.cache
def _rounding_kernel(is_float16: bool) -> Callable[..., None]:
    @kernel(reads(np.int32), writes(np.int16))
    def round_all(bits: Any, out: Any) -> None:
        whole = len(bits) - len(bits) % _LANES
        for i in range(0, whole, _LANES):
            many = simd.load(bits, i, _LANES, 1)
            simd.store(out, i, float16(many) if is_float16 else bfloat16(many), 1)
        scratch = np.empty(_LANES, np.int16)
        for i in range(whole, len(bits)):
            one = simd.splat(bits[i], _LANES)
            simd.store(scratch, 0, float16(one) if is_float16 else bfloat16(one), 1)
            out[i] = scratch[0]

    return round_all
