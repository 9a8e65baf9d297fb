"""Philox4x32-10 (Salmon et al., 2011) and the draws made from it.

Saved runs depend on every bit computed here. A sample's stream of 32-bit words is the output for
the counters (0, call, position), (1, call, position) and so on, the position taking two words.
"""

from typing import Any

import numpy as np

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, kernel, reads, writes

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
STREAM = np.uint64, np.uint64, reads(np.int64)  # key, call, positions
GROUP = 32  # the words from one vector of 8 counters
CHUNK = 1024  # draws made at a time, so that they stay in the first-level cache
_EIGHT = np.arange(8, dtype=np.uint64)


@helper
def _round(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> Any:
    p0, p1 = (c0 & _LOW) * _MULTIPLIERS[0], (c2 & _LOW) * _MULTIPLIERS[1]
    counter = (p1 >> _HALF) ^ (c1 ^ k0), p1, (p0 >> _HALF) ^ (c3 ^ k1), p0
    return (*counter, k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1])


@helper
def _five_rounds(*state: Any) -> Any:
    return _round(*_round(*_round(*_round(*_round(*state)))))


@helper
def philox(key: Any, c0: Any, c1: Any, c2: Any, c3: Any) -> tuple[Any, Any, Any, Any]:
    """Four words for one counter. Each word is the low half of a uint64, or of a vector of them."""
    # Written out, because LLVM would keep a loop, and spread each round's key over the lanes anew.
    c0, c1, c2, c3, _, _ = _five_rounds(*_five_rounds(c0, c1, c2, c3, key & _LOW, key >> _HALF))
    return c0 & _LOW, c1 & _LOW, c2 & _LOW, c3 & _LOW


@helper
def words(key: Any, call: Any, position: Any, block: Any) -> tuple[Any, Any, Any, Any]:
    """Words `4 * block` to `4 * block + 3` of a sample's stream."""
    return philox(key, np.uint64(block), call, np.uint64(position), np.uint64(position) >> _HALF)


@helper
def word_group(key: Any, call: Any, position: Any, block: Any) -> Any:
    """Eight blocks from `block` on, as one vector: their first words, their second, and so on."""
    c0, c2 = simd.load(_EIGHT, 0, 8, 1) + block, simd.splat(np.uint64(position), 8)
    return simd.convert(simd.join(philox(key, c0, simd.splat(call, 8), c2, c2 >> 32)), np.uint32)


@helper
def draw_uniform(key: Any, call: Any, position: Any, start: Any, count: Any, out: Any) -> None:
    """Puts uniforms in `out`, from number `start` (a multiple of 4) on, in whole groups."""
    for i in range(0, count, GROUP):
        tops = simd.transpose(word_group(key, call, position, (start + i) >> 2), 4) >> 8
        simd.store(out, i, simd.convert(simd.bitcast(tops, np.int32), np.float32) * 2.0**-24, 1)


@helper
def _uniform(word: Any) -> Any:
    return np.int32(word >> np.uint64(8)) * 2.0**-24


@helper
def _below(high: Any, first: Any, second: Any) -> Any:
    top, bottom = np.uint64(high) >> _HALF, np.uint64(high) & _LOW
    middle = first * bottom + (second * bottom >> _HALF)
    carry = (middle & _LOW) + second * top
    return first * top + (middle >> _HALF) + (carry >> _HALF)


@kernel(*STREAM, writes(np.float32, 2), hold_gil=True)
def fill_uniform(key: Any, call: Any, positions: Any, out: Any) -> None:
    """Multiples of 2**-24 in [0, 1), from the top of one word each."""
    count, size = out.shape
    if size == 1:  # the usual case, in a loop that LLVM vectorises
        for i in range(count):
            out[i, 0] = _uniform(words(key, call, positions[i], 0)[0])
        return
    for i in range(count):
        for start in range(0, size, 4):
            block = words(key, call, positions[i], start // 4)
            for j in range(min(4, size - start)):
                out[i, start + j] = _uniform(block[j])


@kernel(*STREAM, writes(np.float32, 2))
def fill_many_uniform(key: Any, call: Any, positions: Any, out: Any) -> None:
    """The same values as `fill_uniform`, a vector at a time and without the GIL."""
    scratch = np.empty(GROUP, np.float32)
    count, size = out.shape
    whole = size - size % GROUP
    for i in range(count):
        draw_uniform(key, call, positions[i], 0, whole, out[i])
        draw_uniform(key, call, positions[i], whole, size - whole, scratch)
        for j in range(whole, size):
            out[i, j] = scratch[j - whole]


@kernel(*STREAM, reads(np.int64), writes(np.int64, 2), hold_gil=True)
def fill_integers(key: Any, call: Any, positions: Any, highs: Any, out: Any) -> None:
    """`floor(high * u)`, where u is a fraction of 64 bits: two words, the high one first."""
    count, size = out.shape
    if size == 1:  # as in `fill_uniform`
        for i in range(count):
            first, second, _, _ = words(key, call, positions[i], 0)
            out[i, 0] = _below(highs[i], first, second)
        return
    for i in range(count):
        for start in range(0, size, 2):
            block = words(key, call, positions[i], start // 2)
            for j in range(min(2, size - start)):
                out[i, start + j] = _below(highs[i], block[2 * j], block[2 * j + 1])
