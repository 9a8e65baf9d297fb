"""Pixels are always indexed channels last. If "planar", their memory has the channels first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._util.buffers import Allocate


def empty_pixels(
    allocate: Allocate, shape: tuple[int, ...], dtype: np.dtype[Any], planar: bool
) -> NDArray[Any]:
    """An array of this channels-last shape."""
    if not planar:
        return allocate(shape, dtype)
    *lead, height, width, channels = shape
    planes = allocate((*lead, channels, height, width), dtype)
    return planes.transpose((0, 2, 3, 1) if len(shape) == 4 else (0, 1, 3, 4, 2))


def channels_first(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels.transpose((0, 3, 1, 2) if pixels.ndim == 4 else (0, 1, 4, 2, 3))


def by_plane(values: NDArray[Any], planar: bool) -> NDArray[Any]:
    """A contiguous view as (sample, frame, plane, element). Interleaved values are one plane."""
    if not planar or values.shape[-1] == 1 or values.size == 0:
        return values.reshape(len(values), 1, 1, -1)
    height, width, channels = values.shape[-3:]
    return channels_first(values).reshape(len(values), -1, channels, height * width)
