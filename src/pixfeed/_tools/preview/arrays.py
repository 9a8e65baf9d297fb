"""Brings any framework's array to NumPy, and guesses its axes for display."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.axes import MAX_CHANNELS, are_valid_axes, plausible_layouts, rearranged
from pixfeed._transforms.frameworks.handoff import is_torch


def to_numpy(array: Any) -> NDArray[Any]:
    """The values on the host, with floats of less than 32 bits widened."""
    if is_torch(array):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.itemsize < 4 else array
    values = np.asarray(array)
    is_narrow = "float" in values.dtype.name and values.itemsize < 4  # ml_dtypes' kind is not "f"
    return values.astype(np.float32) if is_narrow else values


def guess_axes(shape: tuple[int, ...], stacked: bool | None, planar: bool) -> tuple[str, bool]:
    """The likeliest axes, and whether others are as plausible.

    Args:
        stacked: Whether the first axis counts samples, if that is known.
        planar: Whether channels come first where the shape gives no hint.
    """
    if stacked is None:
        if len(shape) == 3 and shape[-1] > MAX_CHANNELS and shape[0] in (1, 3):
            return "CHW", shape[0] == 3
        stacked = len(shape) > 3 or (len(shape) == 3 and shape[-1] > MAX_CHANNELS)
    if stacked:
        axes, unsure = guess_axes(shape[1:], False, planar)
        return "N" + axes, unsure
    if len(shape) == 2:
        return "HW", False
    if len(shape) == 4 and shape[0] in (1, 3) and min(shape[1:]) > MAX_CHANNELS:
        return "CTHW", True
    first, middle, last = shape[-3:]
    layouts = plausible_layouts(shape)
    unsure = len(layouts) != 1
    if not unsure:
        planar = layouts == ["CHW"]
    elif (first == middle) != (middle == last):  # most images are square
        planar = middle == last
    return "T" * (len(shape) == 4) + ("CHW" if planar else "HWC"), unsure


def check_axes(axes: object, shape: tuple[int, ...], name: str) -> str:
    if not (isinstance(axes, str) and are_valid_axes(axes) and len(axes) == len(shape)):
        raise ValueError(
            f"axes={axes!r} does not fit {name}, of shape {shape}. Give one letter for each axis: "
            "H, W, and any of N (samples), T (frames) and C (channels)."
        )
    return axes


def arranged(values: NDArray[Any], axes: str) -> NDArray[Any]:
    """A view as (N, T, H, W, C)."""
    return rearranged(values, axes)
