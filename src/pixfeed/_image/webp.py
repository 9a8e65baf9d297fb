"""Still WebP images, through the libwebp that Pillow has loaded. Pillow would hold the GIL."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_ALPHA_FLAG = 0x10  # of the extended header


def decode(data: memoryview, image: Image.Image) -> NDArray[np.uint8] | None:
    """The pixels of an opened file in its own mode. None leaves it to Pillow to decode."""
    function, file = _decoder(image.mode), np.frombuffer(_image_chunks(data), np.uint8)
    if function is None or not len(file):
        return None
    out = np.empty((image.height, image.width, len(image.mode)), np.uint8)
    is_done = function(file.ctypes.data, len(file), out.ctypes.data, out.size, out.strides[0])
    return out if is_done else None


def _image_chunks(data: memoryview) -> memoryview:
    """Only these, or libwebp would read damaged pixels on into the metadata. Empty if unusual."""
    start = 12
    while (kind := bytes(data[start : start + 4])) in (b"VP8X", b"ICCP"):
        start = _chunk_end(data, start)
    has_alpha = kind == b"ALPH" and start > 12 and data[20] & _ALPHA_FLAG
    last = _chunk_end(data, start) if has_alpha else start
    is_still = bytes(data[last : last + 4]) in (b"VP8 ", b"VP8L")
    return data[start : _chunk_end(data, last) if is_still else start]


def _chunk_end(data: memoryview, start: int) -> int:
    size = int.from_bytes(data[start + 4 : start + 8], "little")
    return start + 8 + size + size % 2


@functools.cache
def _decoder(mode: str) -> Any:
    """None where Pillow's build hides the library, as on Windows."""
    from PIL import _webp

    try:
        function = ctypes.CDLL(_webp.__file__)[f"WebPDecode{mode}Into"]
    except (OSError, AttributeError):
        return None
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    function.argtypes, function.restype = (pointer, size, pointer, size, ctypes.c_int), pointer
    return function
