"""Recognises maps by their shape. A map has a value for each pixel, but no channel axis.

A map of (B, T, H, W) that was mistaken for (B, H, W, C) would be flipped upside down.
"""

from typing import Literal

Shape = tuple[int, ...]
Guess = Literal["map", "unclear"]


def guess_for_new(shape: Shape, images: list[Shape]) -> Guess | None:
    """Classifies an array that a transform added. `images` are the shapes of images and masks."""
    sizes = {image[-3:-1] for image in images}
    if any(shape == image[:-1] for image in images):
        return "map"
    if len(shape) > 3 and shape[-3:-1] in sizes:
        return None
    per_frame = any(len(image) == 5 and image[1] == shape[1] for image in images)
    if shape[-2:] in sizes:  # (B, H, W) could be (B, T, W) if T equals H
        return "unclear" if per_frame and len(shape) == 3 else "map"
    return "unclear" if per_frame and len(shape) == 4 else None


def guess_for_known(shape: Shape, images: list[Shape]) -> Guess | None:
    """Classifies an image or mask that a transform reshaped, and may have left without C."""
    lost_channels = any(shape in (each[:-1], (each[0], *each[-3:-1])) for each in images)
    return "map" if lost_channels else None


def has_channels_first(shape: Shape, stored: Shape) -> bool:
    """Whether a transform seems to have returned an image of this stored shape as (C, H, W)."""
    planes, height, width = shape[-3:]
    if len(stored) < 3 or None in shape or width == stored[-1] or planes == stored[-3]:
        return False
    return planes in (stored[-1], 3) and planes != height and min(height, width) > 4
