"""Converts colours by an embedded ICC profile."""

import functools
import io
from typing import Any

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


@functools.lru_cache(32)  # a dataset has few profiles, and each takes milliseconds to prepare
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        srgb, shared = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # between threads
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=shared)
    except ImageCms.PyCMSError as error:
        raise DecodeError(f"its colour profile is damaged ({error})") from error
