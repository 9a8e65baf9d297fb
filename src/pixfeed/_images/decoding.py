"""Decodes any picture with Pillow: upright, 8 bits, transparency laid on white."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF")


class BadPictureError(Exception):
    """Says what is wrong with a picture's bytes. The caller knows the file's name."""


@dataclass(frozen=True)
class Decoding:
    """How encoded pictures become pixels."""

    mode: str = "RGB"  # a key of CHANNELS, or "ids" for a mask's stored values
    plain_convert: bool = False  # nothing but Pillow's `convert(mode)`


def decode(data: memoryview, decoding: Decoding) -> NDArray[np.uint8]:
    """The picture as (height, width, channels)."""
    try:
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=_FORMATS))
        pixels = np.asarray(_convert(picture, decoding.mode))
    except UnidentifiedImageError as error:
        raise BadPictureError("it is not a picture" if data else "it is empty") from error
    except Exception as error:  # Pillow reports damage with many kinds of error
        raise BadPictureError(str(error)) from error
    return pixels.reshape(*pixels.shape[:2], -1)


def _convert(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I;16"):
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert(mode)
