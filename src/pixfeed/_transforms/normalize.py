"""Scaling pictures to floats."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from pixfeed._arguments import real_number
from pixfeed._kernels.pixels import Scale
from pixfeed._random.draws import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.pending import Pending

_FULL_RANGES = {np.dtype(np.uint8): (0.0, 255.0), np.dtype(bool): (0.0, 1.0)}


@dataclass(frozen=True)
class Normalize(BuiltIn):
    """Turns every picture into float32 as `(x - mean) / std`; by default, bytes into [-1, 1].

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
            uint8 or bool, because nothing else tells whether floats run to 1 or to 255.
    """

    range: tuple[float, float] | None = None
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    source_range: tuple[float, float] | None = None
    _given: Scale | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name, ends in ("range", self.range), ("source_range", self.source_range):
            if ends is not None and not (len(e := _numbers(name, ends)) == 2 and e[0] < e[1]):
                raise ValueError(f"{name} must be (low, high), such as (0, 1), not {ends!r}.")
        if self.mean is None and self.std is None:
            return
        if self.mean is None or self.std is None or (self.range, self.source_range) != (None, None):
            raise ValueError("Give Normalize both mean= and std=, or else ranges alone.")
        scale = _numbers("mean", self.mean), _numbers("std", self.std)
        if min(scale[1], default=0) <= 0:
            raise ValueError(f"std must be above 0, not {self.std!r}.")
        object.__setattr__(self, "_given", scale)

    def _apply(self, draft: Draft, rng: Rng) -> None:
        names = [name for name in draft.pixel_fields() if draft.kinds[name] == "picture"]
        if not names:
            raise ValueError("Normalize found no picture in the batch. Leave it out.")
        for name in names:
            scale = self._scale(name, draft.fields[name])
            if draft.fields[name].scale is not None:
                draft.array(name, "Normalize")
            draft.fields[name] = draft.fields[name]._replace(scale=scale)

    def _scale(self, name: str, pixels: Pending) -> Scale:
        if self._given is None:
            return self._scale_between_ranges(name, pixels.dtype)
        channels = pixels.source.shape[-1]
        if any(len(values) not in (1, channels) for values in self._given):
            raise ValueError(
                f"{name!r} has {channels} channels. Give Normalize one mean and std, or that many."
            )
        if pixels.dtype == np.uint8 and min(self._given[1]) <= 1:
            raise ValueError(
                f"std={self.std!r} is in torchvision's unit, but {name!r} runs from 0 to 255. "
                "Multiply mean and std by 255."
            )
        return self._given

    def _scale_between_ranges(self, name: str, dtype: np.dtype[Any]) -> Scale:
        ends = _FULL_RANGES.get(dtype) if self.source_range is None else self.source_range
        if ends is None:
            raise ValueError(
                f"{name!r} is {dtype}, so Normalize cannot know its range. If it is scaled "
                "already, leave Normalize out; else give source_range=(0, 1), or mean= and std=."
            )
        low, high = (-1, 1) if self.range is None else map(float, self.range)
        std = (float(ends[1]) - float(ends[0])) / (high - low)
        return (float(ends[0]) - low * std,), (std,)


def _numbers(name: str, values: float | Sequence[float]) -> tuple[float, ...]:
    return tuple(real_number(name, value) for value in np.ravel(values).tolist())
