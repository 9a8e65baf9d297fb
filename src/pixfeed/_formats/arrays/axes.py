"""Works out which axis of an array is which."""

import math

from pixfeed._dataset.columns.layout import Layout
from pixfeed._formats.arrays.stored import Stored
from pixfeed._util.errors import DataError

CHANNEL_COUNTS = (1, 2, 3, 4)


def image_axes(array: Stored, asked: str | None) -> str:
    """A letter for each axis of the main image."""
    if array.dtype.hasobject:
        raise DataError(f"{array.name} holds pickled objects. Save it again as plain numbers.")
    if not array.is_numbers:
        raise DataError(f"{array.name} holds {array.dtype}, not pixels. Give an array of numbers.")
    check_not_empty(array)
    shape = pixel_shape(array)
    if asked is not None:
        return _checked(asked, shape, array.name)
    return array.axes or _guess_axes(shape, array.name)


def check_not_empty(array: Stored) -> None:
    if 0 in array.shape:
        raise DataError(f"{array.name} is empty: its shape is {array.shape}. Give one with rows.")


def pixel_shape(array: Stored) -> tuple[int, ...]:
    """The array's shape; but flat rows that are known to be colour planes are unfolded."""
    if array.axes == "NCHW" and len(array.shape) == 2:
        side = math.isqrt(array.shape[1] // 3)
        return array.shape[0], 3, side, side
    return array.shape


def image_layout(array: Stored, axes: str) -> Layout:
    """Makes each row (H, W, C) or (T, H, W, C)."""
    shape = pixel_shape(array)
    if len(shape) != len(axes):
        raise DataError(
            f"{array.name} has the shape {shape}, but the other shards have the axes {axes}. Give "
            "only the files that belong together."
        )
    sides = dict(zip(axes, shape, strict=True))
    sides.pop("N", None)
    sides.setdefault("C", 1)
    order = tuple(list(sides).index(axis) for axis in "THWC" if axis in sides)
    return Layout(axes.index("N") if "N" in axes else None, tuple(sides.values()), order)


def matching_axes(array: Stored, main: Stored, axes: str, is_mask: bool) -> str | None:
    """The axes of an array that has a value for each pixel of `main`, at some scale; or None."""
    model = dict(zip(axes, pixel_shape(main), strict=True))
    grey = axes.replace("C", "")
    fitting = []
    for choice in axes, grey, grey + "C", grey.replace("H", "CH"):
        if len(choice) == len(array.shape):
            sides = dict(zip(choice, array.shape, strict=True))
            if sides.get("T") == model.get("T"):
                fitting.append((choice, sides))
    for choice, sides in fitting:
        if (sides["H"], sides["W"]) == (model["H"], model["W"]):
            return choice
    for choice, sides in fitting:
        in_proportion = sides["H"] * model["W"] == sides["W"] * model["H"]
        if in_proportion and sides["H"] > 4:
            if is_mask:
                return choice
            if sides.get("C", 1) in (1, model.get("C", 1)):
                return choice if "C" in choice else None  # or it may as well be a matrix
    return None


def _guess_axes(shape: tuple[int, ...], name: str) -> str:
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4:
        choices = ["NHW", "HWC"]  # more likely one colour image than many very narrow ones
    elif len(shape) == 3:
        return "NHW"
    elif len(shape) in (4, 5):
        lead = "N" if len(shape) == 4 else "NT"
        last, first = shape[-1] in CHANNEL_COUNTS, shape[-3] in CHANNEL_COUNTS
        if last != first:
            return lead + ("HWC" if last else "CHW")
        choices = [lead + "HWC", lead + "CHW", *["NTHW"] * (len(shape) == 4)]
    else:
        raise DataError(
            f"{name} has the shape {shape}, which is not that of images. Reshape it to "
            "(rows, height, width) or (rows, height, width, channels)."
        )
    options = " or ".join(f'axes="{choice}"' for choice in choices)
    raise DataError(f"The shape {shape} of {name} is ambiguous. Say which it is: {options}.")


def _checked(axes: str, shape: tuple[int, ...], name: str) -> str:
    letters = axes.upper()
    if len(set(letters)) != len(letters) or not set("HW") <= set(letters) <= set("NTHWC"):
        raise ValueError(
            f"axes must have the letters H and W, and may have N (rows), T (frames) and C "
            f'(channels), each once, as in "NCHW"; not {axes!r}.'
        )
    if len(letters) != len(shape):
        raise ValueError(f"axes={axes!r} needs one letter for each axis of {name}: {shape}.")
    return letters
