"""Crops and resizes pictures, to the same bytes as Pillow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._arguments import one_of, whole_number
from pixfeed._images.crops import CROPS, Box, Geometry, Size, central, geometry

FILTERS = ("lanczos", "bicubic", "bilinear", "box", "nearest")
_MAX_SIDE = 1 << 16


class Resizing(NamedTuple):
    """The checked arguments of `Dataset.resize`."""

    size: Size
    crop: str | Box
    filter: str

    @classmethod
    def of(cls, size: int | Sequence[int], crop: str | Sequence[int], filter: str) -> "Resizing":
        size, filter = _checked_size(size), one_of("filter", filter, FILTERS)
        crop = one_of("crop", crop, CROPS) if isinstance(crop, str) else _checked_box(crop)
        if crop == "wide" and size[0] > size[1]:
            raise ValueError(
                f'crop="wide" needs a size that is at least as wide as high, but {size} is '
                f"(height, width). Did you mean {size[::-1]}?"
            )
        if crop == "adm":
            if filter not in ("lanczos", "bicubic"):  # the default, and what it uses
                raise ValueError(
                    f'crop="adm" has its own filters, box and then bicubic. Leave out '
                    f'filter={filter!r}, or give crop="center".'
                )
            filter = "bicubic"
        return cls(size, crop, filter)

    @property
    def canvas(self) -> Size:
        """The size of the results."""
        return (self.size[1], self.size[1]) if self.crop == "wide" else self.size

    def geometry(self, picture: Size) -> Geometry:
        """What is done to a picture of this size. Raises MisfitError if the crop rejects it."""
        return geometry(self.crop, picture, self.size)


def resize_into(pixels: NDArray[Any], geometry: Geometry, filter: str, out: NDArray[Any]) -> None:
    """Fills `out`, (H, W, C), from one picture."""
    out[...] = 0
    left, top, right, bottom = central(out.shape[:2], geometry.kept)
    for channel in range(pixels.shape[2]):
        picture = Image.fromarray(pixels[..., channel]).crop(geometry.box)
        for _ in range(geometry.halvings * (filter != "nearest")):
            half = picture.width // 2, picture.height // 2
            picture = picture.resize(half, Image.Resampling.BOX)
        picture = picture.resize(geometry.scaled[::-1], Image.Resampling[filter.upper()])
        out[top:bottom, left:right, channel] = picture.crop(central(geometry.scaled, geometry.kept))


def _checked_size(size: Any) -> Size:
    sides = size if _is_sequence(size) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be a side or (height, width), not {size!r}.")
    height, width = (whole_number("size", side, 1, _MAX_SIDE) for side in sides)
    return height, width


def _checked_box(box: Any) -> Box:
    if not _is_sequence(box) or len(box) != 4:
        raise TypeError(
            f"crop must be a box (left, top, right, bottom) or one of "
            f"{', '.join(map(repr, CROPS))}, not {box!r}."
        )
    left, top, right, bottom = (whole_number("Each edge of crop", edge) for edge in box)
    if right <= left or bottom <= top:
        raise ValueError(f"crop={box!r} is empty. A box is (left, top, right, bottom).")
    return left, top, right, bottom


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
