"""The arithmetic of `finish="device"`, as operations that torch and JAX both have.

It follows the kernels step by step, `philox.py` and `normal.py` above all, so that the results
differ only where a device rounds differently.
"""

import functools
import math
import sys
from typing import Any

import numpy as np

from pixfeed._kernels.pixels import Scale
from pixfeed._kernels.rng import Stream
from pixfeed._transforms.backends import backend_of
from pixfeed._transforms.frameworks.handoff import is_torch
from pixfeed._transforms.layout import channels_first
from pixfeed._transforms.lazy.deferred import Deferred
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import FLOAT32

_LOW = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def sent(pixels: Array, planar: bool) -> Deferred:
    """These very values, once they are on the device."""
    laid_out = channels_first(pixels) if planar else pixels
    return Deferred(pixels.shape, pixels.dtype, lambda tensor: tensor, (laid_out,))


def cast(pixels: Deferred, dtype: np.dtype[Any]) -> Deferred:
    if pixels.dtype == dtype:
        return pixels
    return pixels.then(dtype, lambda x: _cast(_cast(x, "float32"), dtype.name))


def scaled(pixels: Deferred, scale: Scale, planar: bool) -> Deferred:
    constants = np.zeros((pixels.shape[0], 3, pixels.shape[-1]), np.float32)
    for i, values in enumerate(scale):
        constants[:, i] = values
    frames = (None,) * (len(pixels.shape) - 4)
    sides = (slice(None), None, None) if planar else (None, None, slice(None))

    def compute(x: Any, constants: Any) -> Any:
        mean, std, shift = (constants[:, i][:, *frames, *sides] for i in range(3))
        values = (_cast(x, "float32") - mean) / std
        return values - shift if len(scale) == 3 else values

    return pixels.then(FLOAT32, compute, constants)


def noised(clean: Deferred, stream: Stream, weights: Array, planar: bool) -> list[Deferred]:
    """The noise and its mixes with `clean`, as the kernel `mix_noise` makes them."""
    key, call, positions = stream
    counters = np.empty((len(positions), 5), np.uint32)
    counters[:, :3] = key & _LOW, key >> 32, call
    counters[:, 3], counters[:, 4] = positions & _LOW, (positions >> 32) & _LOW
    shape, clean = clean.shape[1:], cast(clean, FLOAT32)

    def draw(x: Any, counters: Any) -> Any:
        if is_torch(x):
            return _normals(counters, shape, planar).contiguous()
        return sys.modules["jax"].device_put(_jitted_normals()(counters, shape, planar), x.sharding)

    def mix(x: Any, noise: Any, shares: Any) -> Any:
        first, second = (shares[:, i][:, *(None,) * len(shape)] for i in range(2))
        return x * first + noise * second

    noise = clean.then(FLOAT32, draw, counters.view(np.int32))  # older torches have no uint32
    return [noise, *(clean.then(FLOAT32, mix, noise, w.copy()) for w in weights.swapaxes(0, 1))]


def _cast(tensor: Any, dtype: str) -> Any:
    return backend_of(tensor).cast(tensor, dtype)


def _module(tensor: Any) -> Any:
    return sys.modules["torch" if is_torch(tensor) else "jax.numpy"]


@functools.cache
def _jitted_normals() -> Any:
    return sys.modules["jax"].jit(_normals, static_argnums=(1, 2))


def _normals(counters: Any, shape: tuple[int, ...], planar: bool) -> Any:
    xp, size = _module(counters), math.prod(shape)
    words = _philox(counters, -(-size // 4))
    normals = xp.stack([*_box_muller(*words[:2]), *_box_muller(*words[2:])], -1)
    normals = normals.reshape(len(normals), -1)[:, :size].reshape(len(normals), *shape)
    return xp.moveaxis(normals, -1, -3) if planar else normals


def _philox(counters: Any, count: int) -> list[Any]:
    """The four words of each sample's first `count` blocks, as int32."""
    xp = _module(counters)
    if is_torch(counters):  # it has no arithmetic on uint32, and JAX by default none on int64
        words, c0 = counters.long() & _LOW, xp.arange(count, device=counters.device)
        multiply, constant = _multiply_int64, int
    else:
        words, c0 = counters.view(xp.uint32), xp.arange(count, dtype=xp.uint32)
        multiply, constant = _multiply_uint32, xp.uint32
    k0, k1, c1, c2, c3 = (words[:, i : i + 1] for i in range(5))
    for _ in range(10):
        high0, low0 = multiply(c0, _MULTIPLIERS[0])
        high1, low1 = multiply(c2, _MULTIPLIERS[1])
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0 = (k0 + constant(_KEY_STEPS[0])) & constant(_LOW)
        k1 = (k1 + constant(_KEY_STEPS[1])) & constant(_LOW)
    return [word.int() if is_torch(word) else word.view(xp.int32) for word in (c0, c1, c2, c3)]


def _multiply_int64(words: Any, factor: int) -> tuple[Any, Any]:
    """The high and the low word of the products, which may wrap into the sign."""
    product = words * factor
    return (product >> 32) & _LOW, product & _LOW


def _multiply_uint32(words: Any, factor: int) -> tuple[Any, Any]:
    """Likewise, from the products of their halves."""
    top, bottom = words >> 16, words & 0xFFFF
    middle = top * (factor & 0xFFFF) + (bottom * (factor & 0xFFFF) >> 16)
    carry = (middle & 0xFFFF) + bottom * (factor >> 16)
    return top * (factor >> 16) + (middle >> 16) + (carry >> 16), words * np.uint32(factor)


def _box_muller(first: Any, second: Any) -> tuple[Any, Any]:
    xp = _module(first)
    bits = (_cast((first >> 1) & 0x7FFFFFFF, "float32") + 0.5).view(xp.int32) - 0x3F3504F3
    exponent = _cast(31 - (bits >> 23), "float32")
    mantissa = ((bits & 0x7FFFFF) + 0x3F3504F3).view(xp.float32)
    z = (1.0 - mantissa) / (1.0 + mantissa)
    zz = z * z
    series = z * (4.0 + zz * (4 / 3 + zz * (4 / 5 + zz * (4 / 7))))
    radius = xp.sqrt(exponent * 1.3862943611198906 + series)

    x = (_cast(second >> 2, "float32") + 0.5) * (math.pi / 2**31)
    xx = x * x
    sine = x + x * xx * (-1 / 6 + xx * (1 / 120 + xx * (-1 / 5040)))
    cosine = 1.0 + xx * (-1 / 2 + xx * (1 / 24 + xx * (-1 / 720 + xx * (1 / 40320))))
    radius, swap = xp.where((second & 1) != 0, -radius, radius), (second & 2) != 0
    return radius * xp.where(swap, sine, cosine), radius * xp.where(swap, cosine, sine)
