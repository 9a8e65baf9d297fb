"""Fewer levels and continuous ones, for models that are scored by likelihood."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from pixfeed._kernels.rng import Rng
from pixfeed._kernels.uniform_noise import dequantize
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.layout import by_plane, empty_pixels
from pixfeed._transforms.lazy.deferred import Deferred
from pixfeed._transforms.spec import FLOAT32
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, whole_number


@dataclass(frozen=True)
class BitDepth(BuiltIn):
    """Keeps the top `bits` of every uint8 image: with 5, x becomes `8 * floor(x / 8)`.

    >>> batch = pf.Loader(data, 8, transforms=[pf.BitDepth(5, into="target")]).at(0)
    >>> np.array_equal(batch["target"], batch["image"] // 8 * 8)
    True

    Args:
        bits: From 1 to 8.
        field: The one image to cut, in place of all.
        into: A new field for the result. `field`, by default `image`, then stays as it is.
    """

    bits: int
    _: KW_ONLY
    field: str | None = None
    into: str | None = None

    def __post_init__(self) -> None:
        whole_number("bits", self.bits, 1, 8)
        check_names(field=self.field, into=self.into)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        kept = 256 - _step(self.bits)
        for name in batch.images_to_change(self.field, self.into, "BitDepth"):
            _check_bytes(batch, name, "BitDepth")
            pixels = batch.operand(name, "BitDepth")
            if isinstance(pixels, Deferred):
                batch.set_pixels(name, pixels.then(pixels.dtype, lambda x: x & kept))
            else:
                out = empty_pixels(batch.allocate, pixels.shape, pixels.dtype, batch.planar)
                batch.set_pixels(name, np.bitwise_and(pixels, kept, out=out))
            batch.mark(name, quantized=self.bits < 8)


@dataclass(frozen=True)
class Dequantize(BuiltIn):
    """Spreads each level of every uint8 image uniformly up to the next: x becomes `x + u`.

    The result is float32 in [0, 256). Normalize after it knows that, and takes 256 for white.

    >>> transforms = [pf.Dequantize(), pf.Normalize(range=(0, 1))]
    >>> batch = pf.Loader(data, 8, transforms=transforms).at(0)
    >>> np.array_equal(np.floor(256 * batch["image"]), data[batch["index"]]["image"])
    True

    Args:
        bits: Cuts to this depth first, as BitDepth does: with 5, `8 * (floor(x / 8) + u)`.
        field: The one image to dequantise, in place of all.
        into: A new field for the result. `field`, by default `image`, then stays as it is.
    """

    bits: int = 8
    _: KW_ONLY
    field: str | None = None
    into: str | None = None

    def __post_init__(self) -> None:
        whole_number("bits", self.bits, 1, 8)
        check_names(field=self.field, into=self.into)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        for name in batch.images_to_change(self.field, self.into, "Dequantize"):
            if self.bits == 8 and batch.specs[name].quantized:
                raise ValueError(
                    f"BitDepth has cut {name!r}, so noise for 8 bits would not fill its steps. "
                    "Give Dequantize the same bits=; it then cuts by itself."
                )
            _check_bytes(batch, name, "Dequantize")
            pixels, planar = batch.array(name, "Dequantize"), batch.planar
            out = empty_pixels(batch.allocate, pixels.shape, FLOAT32, planar)
            source, step = by_plane(pixels, planar), _step(self.bits)
            dequantize(rng._next_stream(), source, step, by_plane(out, planar))
            batch.set_pixels(name, out)
            batch.mark(name, dequantized=True)


def _step(bits: int) -> int:
    return 256 >> int(bits)


def _check_bytes(batch: WorkingBatch, name: str, asker: str) -> None:
    if (dtype := batch.fields[name].dtype) != np.uint8:
        raise ValueError(
            f"{asker} needs uint8, but {name!r} is {dtype}. Put it before pf.Normalize(), or "
            "choose another image with field=."
        )
