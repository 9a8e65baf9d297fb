"""Chooses a picture's decoder by its content. Every decoder gives the same bytes."""

from typing import Any

from numpy.typing import NDArray

from pixfeed._images import jpeg, pillow, png
from pixfeed._images.decoding import Decoding


def picture_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, without decoding. Damage may go unnoticed."""
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.size(data, decoding)
    if data[:8] == png.SIGNATURE:
        return png.size(data, decoding)
    return pillow.size(data, decoding)


def decode(data: memoryview, decoding: Decoding, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Any picture as (height, width, channels), with any strides.

    The result is `out`, a contiguous array for this mode, if the decoder could fill that directly.
    """
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.decode(data, decoding, out)
    if data[:8] == png.SIGNATURE:
        return png.decode(data, decoding)
    return pillow.decode(data, decoding)
