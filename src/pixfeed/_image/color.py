"""Converts colours by an embedded ICC profile."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

from pixfeed._image.decoding import DecodeError

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the colour space in the header


def to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """The bytes of `ImageCms.profileToProfile`, with any alpha kept.

    A profile for another colour space than the image's is ignored, as viewers ignore it.
    """
    mode = _MODES.get(profile[16:20])
    stored = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if mode is None:
        raise DecodeError("its colour profile is damaged, or of an unusual kind")
    if mode != stored and (stored, mode) != ("L", "RGB"):
        return image
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    converted: Image.Image = _transform(profile, mode).apply(image.convert(mode))
    if alpha:
        converted.putalpha(alpha)
    return converted


@functools.lru_cache(32)
def is_srgb(profile: bytes) -> bool:
    """Whether converting by it moves no colour of a coarse grid by more than one level."""
    grid = (np.indices((6, 6, 6), np.uint8) * 51).T.reshape(36, 6, 3)
    if _MODES.get(profile[16:20]) != "RGB":
        return False
    shown = np.asarray(to_srgb(Image.fromarray(grid), profile), np.int16)
    return bool(np.abs(shown - grid).max() <= 1)


@functools.lru_cache(32)  # a dataset has few profiles, and each takes milliseconds to prepare
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        srgb, shared = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # between threads
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=shared)
    except ImageCms.PyCMSError as error:
        raise DecodeError(f"its colour profile is damaged ({error})") from error
