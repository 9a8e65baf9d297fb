"""What all decoders share: their options and their error."""

from dataclasses import dataclass

from pixfeed._util.limits import MAX_PIXELS, MAX_SIDE

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


class DecodeError(Exception):
    """Says what is wrong with an image's bytes. The caller knows the file's name."""


@dataclass(frozen=True)
class Decoding:
    """How encoded images become pixels."""

    mode: str = "RGB"  # a key of CHANNELS, or "ids" for a mask's stored values
    plain_convert: bool = False  # nothing but Pillow's `convert(mode)`


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise DecodeError(
            f"it claims to be {width}x{height}, but an image has 1 to {MAX_PIXELS:,} pixels, "
            f"and at most {MAX_SIDE:,} a side"
        )
