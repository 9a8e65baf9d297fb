"""Which way up an image is stored. Orientations are EXIF's: 1 to 8, where 1 is upright."""

import re
import struct
from typing import Any

from numpy.typing import NDArray

_TAG = 0x0112
_LONGEST_PREFIX = 60
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF's field type
_IN_XMP = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def find_orientation(exif: bytes, xmp: bytes) -> int:
    """EXIF decides, and then XMP, as in Pillow. Metadata that is damaged says nothing."""
    orientation = _from_exif(exif) if exif else None
    if orientation is None and (found := _IN_XMP.search(xmp)):
        orientation = int(found[1])
    return orientation if orientation and 1 <= orientation <= 8 else 1


def _from_exif(exif: bytes) -> int | None:
    # Pillow's reader costs more than a small image does, and warns about tags of no concern.
    start = 0
    while start < _LONGEST_PREFIX and exif.startswith(b"Exif\0\0", start):  # some tools repeat it
        start += 6
    exif = exif[start:]
    order = {b"II": "<", b"MM": ">"}.get(exif[:2])
    if order is None:
        return None
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        for at in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, at)
            if tag == _TAG and kind in _INTEGERS:
                return int(struct.unpack_from(order + _INTEGERS[kind], exif, at + 8)[0])
    except struct.error:
        pass
    return None


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of (height, width, channels) pixels, the right way up."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels.swapaxes(0, 1) if orientation > 4 else pixels


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation > 4 else (height, width)
