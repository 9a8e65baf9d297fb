"""Works out which axis of an array is which."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.array import ArrayColumn
from pixfeed._errors import DataError
from pixfeed._storage.files import File

_CHANNEL_COUNTS = (1, 2, 3, 4)


def picture_column(
    array: NDArray[Any], axes: str | None, name: str, file: File | None = None
) -> ArrayColumn:
    """The array as (N, H, W, C) or (N, T, H, W, C), without a copy. `name` is for messages."""
    if array.dtype.kind not in "buif":
        raise DataError(f"{name} holds {array.dtype}, not pixels. Give an array of numbers.")
    if array.size == 0:
        raise DataError(f"{name} is empty: its shape is {array.shape}. Give one with pictures.")
    axes = _guess_axes(array.shape, name) if axes is None else _checked(axes, array.shape, name)
    for missing in {"N", "C"} - set(axes):
        array, axes = array[..., np.newaxis], axes + missing
    order = [axes.index(axis) for axis in "NTHWC" if axis in axes]
    return ArrayColumn(array.transpose(order), "picture", file)


def _guess_axes(shape: tuple[int, ...], name: str) -> str:
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4:
        choices = ["NHW", "HWC"]  # more likely one colour picture than many very narrow ones
    elif len(shape) == 3:
        return "NHW"
    elif len(shape) in (4, 5):
        lead = "N" if len(shape) == 4 else "NT"
        last, first = shape[-1] in _CHANNEL_COUNTS, shape[-3] in _CHANNEL_COUNTS
        if last != first:
            return lead + ("HWC" if last else "CHW")
        choices = [lead + "HWC", lead + "CHW", *["NTHW"] * (len(shape) == 4)]
    else:
        raise DataError(
            f"{name} has the shape {shape}, which is not that of pictures. Reshape it to "
            "(rows, height, width) or (rows, height, width, channels)."
        )
    options = " or ".join(f'axes="{choice}"' for choice in choices)
    raise DataError(f"The shape {shape} of {name} is ambiguous. Say which it is: {options}.")


def _checked(axes: str, shape: tuple[int, ...], name: str) -> str:
    letters = axes.upper() if isinstance(axes, str) else ""
    if len(set(letters)) != len(letters) or not set("HW") <= set(letters) <= set("NTHWC"):
        raise ValueError(
            f"axes must have the letters H and W, and may have N (rows), T (frames) and C "
            f'(channels), each once, as in "NCHW"; not {axes!r}.'
        )
    if len(letters) != len(shape):
        raise ValueError(f"axes={axes!r} needs one letter for each axis of {name}: {shape}.")
    return letters
