"""The arguments of a resize."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.crops import CROPS, Box, Geometry, Size, geometry
from pixfeed._kernels.taps import FILTERS
from pixfeed._util.arguments import one_of, whole_number
from pixfeed._util.errors import Message

MAX_NEW_SIDE = 1 << 16  # that an image can be resized to
_DRAFT_SCALES = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])  # the largest that is at most the index


class Resizing(NamedTuple):
    """The checked arguments of `Dataset.resize`."""

    size: Size
    crop: str | Box
    filter: str
    draft: bool = False
    native: bool = False  # as in FieldSpec

    @classmethod
    def of(cls, size: int | Sequence[int], crop: str | Sequence[int], filter: str) -> "Resizing":
        size, filter = checked_size(size), one_of("filter", filter, FILTERS)
        crop = one_of("crop", crop, CROPS) if isinstance(crop, str) else _checked_box(crop)
        if crop == "wide" and size[0] > size[1]:
            raise ValueError(
                f'crop="wide" needs a size that is at least as wide as high, but {size} is '
                f"(height, width). Did you mean {size[::-1]}?"
            )
        if crop == "adm":
            if filter not in ("lanczos", "bicubic"):  # the default, and what it uses
                problem = 'crop="adm" has its own filters, box and then bicubic.'
                remedy = "Leave out {filter}, or give {crop}."
                raise ValueError(Message(problem, remedy, filter=filter, crop="center"))
            filter = "bicubic"
        return cls(size, crop, filter)

    @property
    def canvas(self) -> Size:
        """The size of the results."""
        return (self.size[1], self.size[1]) if self.crop == "wide" else self.size

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a fingerprint covers."""
        return self.size, self.crop, self.filter, *(["draft"] if self.draft else [])

    def draft_scales(self, images: NDArray[np.int64], targets: NDArray[np.int64]) -> Any:
        """By what JPEGs of these sizes may be divided as they are decoded: 1, 2, 4 or 8."""
        largest: Any = 8
        extents = images
        if not isinstance(self.crop, str):  # the box must keep its place exactly
            left, top, right, bottom = self.crop
            largest, extents = math.gcd(8, *self.crop), np.array([bottom - top, right - left])
            largest = np.where((images >= (bottom, right)).all(axis=1), largest, 1)
        elif self.crop == "wide" or self.crop.startswith("celeba"):  # they count stored pixels
            largest = 1
        room = np.minimum((extents // targets).min(axis=1), largest)
        return _DRAFT_SCALES[room]

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        blends = self.native or dtype in (np.uint8, np.float32, np.float64)
        if self.filter != "nearest" and not blends:  # other integers may be ids
            problem = f"The {self.filter} filter takes images of uint8, float32 or float64, not"
            remedy = "{}. Convert them, or give {filter}."
            raise TypeError(Message(problem, remedy, dtype, filter="nearest"))

    def geometry(self, image: Size) -> Geometry:
        """What is done to an image of this size. Raises CropError if the crop rejects it."""
        return geometry(self.crop, image, self.size)


def checked_size(size: Any) -> Size:
    sides = size if is_sequence(size) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be a side or (height, width), not {size!r}.")
    height, width = (whole_number("size", side, 1, MAX_NEW_SIDE) for side in sides)
    return height, width


def _checked_box(box: Any) -> Box:
    if not is_sequence(box) or len(box) != 4:
        raise TypeError(
            f"crop must be a box (left, top, right, bottom) or one of "
            f"{', '.join(map(repr, CROPS))}, not {box!r}."
        )
    left, top, right, bottom = (whole_number("Each edge of crop", edge) for edge in box)
    if right <= left or bottom <= top:
        raise ValueError(f"crop={box!r} is empty. A box is (left, top, right, bottom).")
    return left, top, right, bottom


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
