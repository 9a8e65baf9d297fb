"""Tells by its shape whether a user's array is a map: a value for each pixel, with no channel axis.

Taken for (B, H, W, C), a map of (B, T, H, W) would be mirrored upside down.
"""

from typing import Literal

Shape = tuple[int, ...]
Guess = Literal["map", "unclear"]


def guess_for_new(shape: Shape, images: list[Shape]) -> Guess | None:
    """For an array that a transform has added, beside images and masks of these shapes."""
    sizes = {image[-3:-1] for image in images}
    if any(shape == image[:-1] for image in images):
        return "map"
    if len(shape) > 3 and shape[-3:-1] in sizes:
        return None
    per_frame = any(len(image) == 5 and image[1] == shape[1] for image in images)
    if shape[-2:] in sizes:  # with three axes, the frames may be as many as the height
        return "unclear" if per_frame and len(shape) == 3 else "map"
    return "unclear" if per_frame and len(shape) == 4 else None


def guess_for_known(shape: Shape, images: list[Shape]) -> Guess | None:
    """For an image or mask that a transform has reshaped, and may have left without channels."""
    lost = any(shape in (each[:-1], (each[0], *each[-3:-1])) for each in images)
    return "map" if lost else None
