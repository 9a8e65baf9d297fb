"""The axes of stored arrays. An ambiguous shape is refused."""

import math
from collections.abc import Sequence

import numpy as np

from pixfeed._dataset.columns.layout import Layout
from pixfeed._formats.arrays.stored import StoredArray
from pixfeed._image.axes import MAX_CHANNELS, are_valid_axes, plausible_layouts, sides_of
from pixfeed._util.errors import DataError, Message, Option

_USUAL_CHANNELS = frozenset((*range(2, 17), 32, 48, 64, 128))  # of latents, and satellites' bands
_MOST_BANDS = 256  # of hyperspectral images


def image_axes(array: StoredArray, asked: str | None) -> str:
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


def channel_notes(shards: Sequence[StoredArray], axes: str) -> list[Message]:
    """A warning where arrays were guessed to be grey images, but each may be one image."""
    if axes != "NHW" or shards[0].axes or not (others := single_image_axes(shards)):
        return []
    name, shape = shards[0].name, shards[0].shape
    problem = f"{name} has the shape {shape}, and is read as {shape[0]:,} grey images."
    remedy = "If it is one image, give " + " or ".join(["{}"] * len(others)) + "; otherwise {}."
    return [Message(problem, remedy, *(Option("axes", each) for each in (*others, "NHW")))]


def single_image_axes(shards: Sequence[StoredArray]) -> list[str]:
    first, middle, last = shards[0].shape
    if len(shards) > 1:  # true shards are longer
        may_be_channels = 1 < first <= _MOST_BANDS
    else:
        may_be_channels = first in ((3, 4) if shards[0].dtype == np.uint8 else _USUAL_CHANNELS)
    shorter, longer = sorted((first, middle))
    may_be_sides = first == middle != last or (2 * last < shorter and longer <= 4 * shorter)
    choices = ("CHW", 0, may_be_channels), ("HWC", 2, may_be_sides)
    return [axes for axes, i, fits in choices if fits and len({s.shape[i] for s in shards}) == 1]


def check_not_empty(array: StoredArray) -> None:
    if 0 in array.shape:
        raise DataError(f"{array.name} is empty: its shape is {array.shape}. Give one with rows.")


def pixel_shape(array: StoredArray) -> tuple[int, ...]:
    """The array's shape, with flat rows of colour planes unfolded to (3, H, W)."""
    if array.axes == "NCHW" and len(array.shape) == 2:
        side = math.isqrt(array.shape[1] // 3)
        return array.shape[0], 3, side, side
    return array.shape


def image_layout(array: StoredArray, axes: str) -> Layout:
    """Makes each row (H, W, C) or (T, H, W, C)."""
    shape = pixel_shape(array)
    if len(shape) != len(axes):
        raise DataError(
            f"{array.name} has the shape {shape}, but the other shards have the axes {axes}. Give "
            "only the files that belong together."
        )
    sides = sides_of(shape, axes)
    sides.pop("N", None)
    sides.setdefault("C", 1)
    order = tuple(list(sides).index(axis) for axis in "THWC" if axis in sides)
    return Layout(axes.index("N") if "N" in axes else None, tuple(sides.values()), order)


def matching_axes(array: StoredArray, main: StoredArray, axes: str, is_mask: bool) -> str | None:
    """The axes of an array that has a value for each pixel of `main`, at some scale; or None."""
    main_sides = sides_of(pixel_shape(main), axes)
    grey = axes.replace("C", "")
    fitting = []
    for choice in axes, grey, grey + "C", grey.replace("H", "CH"):
        if len(choice) == len(array.shape):
            sides = sides_of(array.shape, choice)
            if sides.get("T") == main_sides.get("T"):
                fitting.append((choice, sides))
    for choice, sides in fitting:
        if (sides["H"], sides["W"]) == (main_sides["H"], main_sides["W"]):
            return choice
    for choice, sides in fitting:
        in_proportion = sides["H"] * main_sides["W"] == sides["W"] * main_sides["H"]
        if in_proportion and sides["H"] > MAX_CHANNELS:
            if is_mask:
                return choice
            if sides.get("C", 1) in (1, main_sides.get("C", 1)):
                return choice if "C" in choice else None  # without C it may be a mere matrix
    return None


def _guess_axes(shape: tuple[int, ...], name: str) -> str:
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > MAX_CHANNELS:
        choices = ["NHW", "HWC"]  # more likely one colour image than many very narrow ones
    elif len(shape) == 3:
        return "NHW"
    elif len(shape) in (4, 5):
        lead = "N" if len(shape) == 4 else "NT"
        if len(layouts := plausible_layouts(shape)) == 1:
            return lead + layouts[0]
        choices = [lead + "HWC", lead + "CHW", *["NTHW"] * (len(shape) == 4)]
    else:
        problem = (
            f"{name} has the shape {shape}, which is not that of images. Reshape it to "
            "(rows, height, width) or (rows, height, width, channels)."
        )
        remedy = "If it is one grey image, give {axes}." if len(shape) == 2 else ""
        raise DataError(Message(problem, remedy, axes="HW"))
    raise ambiguous_shape(shape, name, choices)


def ambiguous_shape(shape: Sequence[int], name: str, choices: Sequence[str]) -> DataError:
    remedy = "Say which it is: " + " or ".join(["{}"] * len(choices)) + "."
    options = (Option("axes", choice) for choice in choices)
    return DataError(Message(f"The shape {tuple(shape)} of {name} is ambiguous.", remedy, *options))


def _checked(axes: str, shape: tuple[int, ...], name: str) -> str:
    letters = axes.upper()
    if not are_valid_axes(letters):
        raise ValueError(
            "axes must have the letters H and W, and may have N (rows), T (frames) and C "
            f'(channels), each once, as in "NCHW"; not {axes!r}.'
        )
    if len(letters) != len(shape):
        raise ValueError(
            Message("", "{axes} needs one letter for each axis of {}: {}.", name, shape, axes=axes)
        )
    return letters
