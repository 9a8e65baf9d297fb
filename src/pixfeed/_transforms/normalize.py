"""Scaling images to floats."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from pixfeed._kernels.pixels import Scale
from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, flag, real_number
from pixfeed._util.lazy import lazy

_FULL_RANGES = {np.dtype(np.uint8): (0.0, 255.0), np.dtype(bool): (0.0, 1.0)}


@dataclass(frozen=True)
class Normalize(BuiltIn):
    """Turns every image into float32 as `(x - mean) / std`; by default, bytes into [-1, 1].

    >>> unit = pf.Normalize(range=(0, 1))
    >>> standard = pf.Normalize(mean=(125.3, 123.0, 113.9), std=(63.0, 62.1, 66.7))
    >>> pf.Loader(data, 8, transforms=[unit]).at(0)["image"].dtype
    dtype('float32')

    Args:
        range: What black and white become.
        mean: With `std`, in place of `range`: one number or one a channel, in the pixels' own
            unit, which for bytes is 0 to 255.
        std: See `mean`.
        source_range: What black and white are now. Needed with `range` unless the pixels are
            uint8, bool or straight from Dequantize, because nothing else tells whether floats run
            to 1 or to 255.
        field: The one image to scale, in place of all.
        into: A new field for the result. `field`, by default `image`, then stays as it is.
        divide_first: Computes `x / std - mean / std`, which may round to the next float32. For
            bytes that is `x / 127.5 - 1`: the very floats of ADM, DiT, EDM and diffusers.
    """

    range: tuple[float, float] | None = None
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    source_range: tuple[float, float] | None = None
    field: str | None = None
    into: str | None = None
    divide_first: bool = False

    def __post_init__(self) -> None:
        check_names(field=self.field, into=self.into)
        flag("divide_first", self.divide_first)
        for name, ends in ("range", self.range), ("source_range", self.source_range):
            if ends is not None and not (len(e := _numbers(name, ends)) == 2 and e[0] < e[1]):
                raise ValueError(f"{name} must be (low, high), such as (0, 1), not {ends!r}.")
        has_range = self.range is not None or self.source_range is not None
        if (self.mean is None) != (self.std is None) or (has_range and self.mean is not None):
            raise ValueError("Give Normalize both mean= and std=, or else ranges alone.")
        if self._given is not None and min(self._given[1], default=0) <= 0:
            raise ValueError(f"std must be above 0, not {self.std!r}.")

    @lazy
    def _given(self) -> Scale | None:
        if self.mean is None or self.std is None:
            return None
        return _numbers("mean", self.mean), _numbers("std", self.std)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        names = batch.images_to_change(self.field, self.into, "Normalize")
        if self.field is None and self.into is None:
            self._check_all_can_be_scaled(batch, names)
        for name in names:
            batch.refuse_rounded(name, "Normalize")
            shown = (self.field or "image") if self.into else name
            scale = self._scale(shown, batch.fields[name], batch.specs[name].dequantized)
            if self.divide_first:
                scale = (0.0,), scale[1], tuple(np.divide(scale[0], scale[1]).tolist())
            if batch.fields[name].scale is not None:
                batch.operand(name, "Normalize")
            batch.fields[name] = batch.fields[name]._replace(scale=scale)
            if batch.specs[name].dequantized:
                batch.mark(name, dequantized=False)

    def _check_all_can_be_scaled(self, batch: WorkingBatch, names: list[str]) -> None:
        if any(batch.specs[name].noised for name in names):
            raise ValueError(
                "Normalize would scale the noise too. Put it before the transform that adds the "
                "noise, or choose one image with field=."
            )
        if len(names) == 1 or (self._given is None and self.source_range is None):
            return
        by_unit = {
            _is_bytes(batch.fields[name], batch.specs[name].dequantized): name for name in names
        }
        if len(by_unit) > 1:
            raise ValueError(
                f"{by_unit[True]!r} runs from 0 to 255, but {by_unit[False]!r} is "
                f"{batch.fields[by_unit[False]].dtype}, so the same numbers cannot suit both. Tell "
                "Normalize which to scale with field=."
            )

    def _scale(self, name: str, pixels: LazyBatch, dequantized: bool) -> Scale:
        if self._given is None:
            return self._scale_between_ranges(name, pixels, dequantized)
        channels = pixels.source.shape[-1]
        if any(len(values) not in (1, channels) for values in self._given):
            raise ValueError(
                f"{name!r} has {channels} channels. Give Normalize one mean and std, or that many."
            )
        if _is_bytes(pixels, dequantized) and min(self._given[1]) <= 1:
            raise ValueError(
                f"std={self.std!r} is in torchvision's unit, but {name!r} runs from 0 to 255. "
                "Multiply mean and std by 255."
            )
        return self._given

    def _scale_between_ranges(self, name: str, pixels: LazyBatch, dequantized: bool) -> Scale:
        known = (0.0, 256.0) if dequantized else _FULL_RANGES.get(pixels.dtype)
        ends = known if self.source_range is None else self.source_range
        if ends is None:
            raise ValueError(
                f"{name!r} is {pixels.dtype}, so Normalize cannot know its range. If it is scaled "
                "already, leave Normalize out or choose another image with field=; else give "
                "source_range=(black, white), or mean= and std=."
            )
        low, high = (-1, 1) if self.range is None else map(float, self.range)
        std = (float(ends[1]) - float(ends[0])) / (high - low)
        return (float(ends[0]) - low * std,), (std,)


def _is_bytes(pixels: LazyBatch, dequantized: bool) -> bool:
    return pixels.dtype == np.uint8 or dequantized


def _numbers(name: str, values: float | Sequence[float]) -> tuple[float, ...]:
    return tuple(real_number(name, value) for value in np.ravel(values).tolist())
