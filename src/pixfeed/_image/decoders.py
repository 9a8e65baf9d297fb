"""Chooses an image's decoder by its content. Every decoder gives the same bytes."""

from typing import Any

from numpy.typing import NDArray

from pixfeed._image import jpeg, pillow, png
from pixfeed._image.decoding import Decoding

_CREDIBLE_PIXELS = 64  # for each byte of a file; photographs have a few


def image_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, from the header unless that is in doubt."""
    if data[:8] == png.SIGNATURE:
        return png.size(data, decoding)  # checksums vouch for it
    read_size = jpeg.size if data[:3] == jpeg.SIGNATURE else pillow.size
    height, width = read_size(data, decoding)
    if height * width > _CREDIBLE_PIXELS * len(data):
        decode(data, decoding)  # or a damaged header could set the size of whole batches
    return height, width


def stated_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The upright height and width, if the pixels are sound. A JPEG may end after its header."""
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.stated_size(data, decoding)
    return (png.size if data[:8] == png.SIGNATURE else pillow.size)(data, decoding)


def decode(data: memoryview, decoding: Decoding, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Any image as (height, width, channels), with any strides.

    The result is `out`, a contiguous array for this mode, if the decoder could fill that directly.
    """
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.decode(data, decoding, out)
    if data[:8] == png.SIGNATURE:
        return png.decode(data, decoding)
    return pillow.decode(data, decoding)
