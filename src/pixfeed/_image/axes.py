"""Which axis of an array is which, as a string such as "NCHW".

N counts rows, T frames and C channels; H and W are the height and the width. What to do about an
ambiguous shape is left to the caller.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

AXES = "NTHWC"  # the order in which pixfeed keeps them
MAX_CHANNELS = 4  # of an image whose axes have to be guessed


def are_valid_axes(axes: str) -> bool:
    """Whether it has H and W, only known letters, and none twice."""
    return len(set(axes)) == len(axes) and set("HW") <= set(axes) <= set(AXES)


def sides_of(shape: Sequence[int], axes: str) -> dict[str, int]:
    """The length of each axis, by its letter."""
    return dict(zip(axes, shape, strict=True))


def plausible_layouts(shape: Sequence[int], scaled_from: Sequence[int] | None = None) -> list[str]:
    """Those of "HWC" and "CHW" that fit the last three axes of `shape`.

    An image fits if it has few channels. A latent may have any number, so it fits if it has the
    aspect ratio of `scaled_from`, the height and width of its image.
    """

    def fits(sides: dict[str, int]) -> bool:
        if scaled_from is None:
            return sides["C"] <= MAX_CHANNELS
        height, width = scaled_from
        # Each side may have been rounded up or down.
        return abs(sides["H"] * width - sides["W"] * height) < height + width

    return [axes for axes in ("HWC", "CHW") if fits(sides_of(shape[-3:], axes))]


def rearranged(values: NDArray[Any], axes: str, target: str = AXES) -> NDArray[Any]:
    """A view with the axes of `target`. Those that `values` lacks get a length of 1."""
    missing = "".join(axis for axis in target if axis not in axes)
    values = values.reshape(values.shape + (1,) * len(missing))
    return values.transpose([(axes + missing).index(axis) for axis in target])
