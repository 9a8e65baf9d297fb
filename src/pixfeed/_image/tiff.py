"""TIFFs that Pillow cannot read exactly: several bands of 16 bits or floats, or many bands."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from pixfeed._image.decoding import DecodeError, Decoding, check_size
from pixfeed._image.orientation import upright, upright_size
from pixfeed._util.extras import needs

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


def size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    with _first_page(data, decoding) as (page, orientation):
        return upright_size(page.imagelength, page.imagewidth, orientation)


def decode(data: memoryview, decoding: Decoding) -> NDArray[Any]:
    with _first_page(data, decoding) as (page, orientation):
        planes, _, height, width, _ = page.shaped
        samples = page.asarray(maxworkers=1).reshape(planes, height, width, -1)
        return upright(samples.transpose(1, 2, 0, 3).reshape(height, width, -1), orientation)


@contextlib.contextmanager
def _first_page(data: memoryview, decoding: Decoding) -> Iterator[tuple[Any, int]]:
    with needs("tifffile", "Reading a TIFF of several bands", '"tifffile[codecs]"'):
        import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.imagedepth != 1 or page.dtype is None or page.dtype.kind not in "uif":
            raise DecodeError("it is a volume, or its samples are no plain numbers")
        # The limit is meant for up to four channels.
        check_size(page.imagelength, page.imagewidth, decoding.max_pixels)
        if page.size > 4 * decoding.max_pixels:
            raise DecodeError(f"it claims to have {page.size:,} samples")
        orientation = int(page.tags.valueof("Orientation", 1))
        yield page, orientation if 1 <= orientation <= 8 else 1
