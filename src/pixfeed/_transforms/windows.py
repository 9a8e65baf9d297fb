"""A window of each image of a batch, each at a place of its own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pixfeed._image.crops import Size


def view_windows(
    source: NDArray[Any], rows: NDArray[np.int64], corners: NDArray[np.int64], size: Size
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """A view, and those of its rows that are the windows at these (top, left) of `source[rows]`.

    A row of the view starts at every pixel in memory, so to gather rows is to crop.
    """
    steps = np.array([source.strides[axis] for axis in (0, -3, -2)])
    if steps.min() < 0:
        return view_windows(np.ascontiguousarray(source[rows]), np.arange(len(rows)), corners, size)
    unit = math.gcd(*steps.tolist()) or source.itemsize
    places = rows * (steps[0] // unit) + corners @ (steps[1:] // unit)
    shape = (int(places.max()) + 1, *source.shape[1:-3], *size, source.shape[-1])
    return as_strided(source, shape, (unit, *source.strides[1:]), writeable=False), places


def copy_windows(
    images: Sequence[NDArray[Any]], corners: NDArray[np.int64], out: NDArray[Any]
) -> None:
    """For images of differing sizes, which no view can hold."""
    height, width = out.shape[-3:-1]
    for place, image, (top, left) in zip(out, images, corners.tolist(), strict=True):
        place[...] = image[..., top : top + height, left : left + width, :]
