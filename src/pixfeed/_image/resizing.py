"""Crops and resizes images, to the same bytes as Pillow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray

from pixfeed._image.crops import CROPS, Box, Geometry, Size, central, geometry
from pixfeed._kernels.resize import resample_bytes, resample_floats, resample_rgba
from pixfeed._kernels.taps import FILTERS, taps
from pixfeed._util.arguments import one_of, whole_number
from pixfeed._util.errors import Message

PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
MAX_NEW_SIDE = 1 << 16  # that an image can be resized to


class Resizing(NamedTuple):
    """The checked arguments of `Dataset.resize`."""

    size: Size
    crop: str | Box
    filter: str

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

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        if self.filter != "nearest" and dtype not in (np.uint8, np.float32, np.float64):
            problem = f"The {self.filter} filter takes images of uint8, float32 or float64, not"
            remedy = "{}. Convert them, or give {filter}."
            raise TypeError(Message(problem, remedy, dtype, filter="nearest"))

    def geometry(self, image: Size) -> Geometry:
        """What is done to an image of this size. Raises CropError if the crop rejects it."""
        return geometry(self.crop, image, self.size)


def resize_into(
    images: NDArray[Any],
    geometry: Geometry,
    filter: str,
    out: NDArray[Any],
    corner: tuple[int, ...] | None = None,
) -> None:
    """Fills the contiguous `out` from images of one size. Both are (N, H, W, C).

    With a `corner`, `out` is only the window of the result at that top and left.
    """
    (left, top, right, bottom), scaled, kept, halvings, _ = geometry
    images = images[:, top:bottom, left:right]
    if filter != "nearest":  # which would drift from the pixel centres at each step
        for _ in range(halvings):
            count, height, width, channels = images.shape
            halved = np.empty((count, height // 2, width // 2, channels), out.dtype)
            _scale(images, (height // 2, width // 2), "box", halved)
            images = halved
    top, left = geometry.corner
    if corner is not None:
        _scale(images, scaled, filter, out, (top + corner[0], left + corner[1]))
    elif out.shape[1] == kept[0]:
        _scale(images, scaled, filter, out, (top, left))
    else:  # a band between black bars
        band = np.empty((len(out), *kept, out.shape[3]), out.dtype)
        _scale(images, scaled, filter, band, (top, left))
        _, top, _, bottom = central(out.shape[1:3], kept)
        out[:, :top], out[:, top:bottom], out[:, bottom:] = 0, band, 0


def _scale(
    images: NDArray[Any], scaled: Size, filter: str, out: NDArray[Any], corner: Size = (0, 0)
) -> None:
    """One `Image.resize`, of whose result only the part that fits `out` at `corner` is computed."""
    size, kept, (top, left) = images.shape[1:3], out.shape[1:3], corner
    if size == scaled:
        out[...] = images[:, top : top + kept[0], left : left + kept[1]]
        return
    in_bytes = filter == "nearest" or out.dtype == np.uint8
    rows, down = taps(size[0], scaled[0], top, kept[0], filter, in_bytes)
    columns, across = taps(size[1], scaled[1], left, kept[1], filter, in_bytes)
    if filter == "nearest":  # moves whole pixels, so any dtype and either order will do
        resample, down_first = resample_bytes, scaled[0] < size[0]
    else:
        of_bytes = resample_rgba if out.shape[3] == 4 else resample_bytes
        resample, down_first = of_bytes if in_bytes else resample_floats, _down_first(size, scaled)
    resample(images[:, rows, columns], down, across, down_first, out)


def _down_first(size: Size, scaled: Size) -> bool:
    """Whether the installed Pillow starts with the vertical pass. Each pass rounds, so it shows."""
    fewer_rows, fewer_columns = size[0] - scaled[0], size[1] - scaled[1]
    if PILLOW >= (13, 0):
        return fewer_rows > max(0, 2 * fewer_columns)
    return PILLOW >= (12, 2) and fewer_rows > 0 and size[0] > 100 * size[1]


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
