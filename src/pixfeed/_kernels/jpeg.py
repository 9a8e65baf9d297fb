"""Reads the headers of a batch's JPEG files, as far as they are plain.

A plain file has 8 bits, Huffman codes, a well-formed header and at most one block of EXIF. The
results equal those of `_image/jpeg.py` and `_image/orientation.py`, which read all other files.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import helper, kernel, reads, writes

_BASELINE, _PROGRESSIVE, _HUFFMAN, _SCAN, _APP1 = 0xC0, 0xC2, 0xC4, 0xDA, 0xE1
_SIGNATURE, _INTEL, _MOTOROLA, _EXIF = map(int.from_bytes, (b"\xff\xd8", b"II", b"MM", b"Exif\0\0"))
_XMP = np.frombuffer(b"http://ns.adobe.com/xap/1.0/\0", np.uint8)
_XMP_KEY = np.frombuffer(b"tiff:Orientation", np.uint8)
_EQUALS_QUOTE, _CLOSE, _ZERO = map(int.from_bytes, (b'="', b">", b"0"))
_TAG, _BYTE, _SHORT, _LONG, _SIGNED_SHORT, _SIGNED_LONG = 0x0112, 1, 3, 4, 8, 9
_UNSTATED = -1


def plain_jpeg_headers(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each file's height, width, components and orientation; or zeros."""
    headers = np.zeros((len(starts), 4), np.int64)
    _read_headers(data, starts, stops, headers)
    return headers


@helper
def _number(data: Any, at: int, size: int, stop: int, little: bool) -> Any:
    """An unsigned one, or `_UNSTATED` if it reaches past `stop`."""
    if at + size > stop:
        return _UNSTATED
    value = np.int64(0)
    for i in range(size):
        value = value << 8 | np.int64(data[at + (size - 1 - i if little else i)])
    return value


@helper
def _has(data: Any, at: int, stop: int, text: Any) -> bool:
    same = 0
    while same < len(text) and at + same < stop and data[at + same] == text[same]:
        same += 1
    return same == len(text)


@helper
def _exif_orientation(data: Any, start: int, stop: int) -> Any:
    order = _number(data, start, 2, stop, False)
    little = order == _INTEL
    table = _number(data, start + 4, 4, stop, little)
    if table < 0 or not (little or order == _MOTOROLA):
        return _UNSTATED
    for entry in range(_number(data, start + table, 2, stop, little)):
        at = start + table + 2 + 12 * entry
        if at + 4 > stop:
            break
        kind = _number(data, at + 2, 2, stop, little)
        size = (kind == _BYTE) + 2 * ((kind == _SHORT) | (kind == _SIGNED_SHORT))
        size += 4 * ((kind == _LONG) | (kind == _SIGNED_LONG))
        if size and _number(data, at, 2, stop, little) == _TAG:
            return _number(data, at + 8, size, stop, little)
    return _UNSTATED


@helper
def _xmp_orientation(data: Any, start: int, stop: int) -> Any:
    for at in range(start, stop):
        if data[at] == _XMP_KEY[0] and _has(data, at, stop, _XMP_KEY):
            after = at + len(_XMP_KEY)
            gap = 2 * (_number(data, after, 2, stop, False) == _EQUALS_QUOTE)
            gap += _number(data, after, 1, stop, False) == _CLOSE
            digit = _number(data, after + gap, 1, stop, False) - _ZERO
            if gap and 0 <= digit <= 9:
                return digit
    return _UNSTATED


@kernel(
    reads(np.uint8),
    reads(np.int64, strided=True),
    reads(np.int64, strided=True),
    writes(np.int64, 2),
    hold_gil=True,
)
def _read_headers(data: Any, starts: Any, stops: Any, headers: Any) -> None:
    for i in range(len(starts)):
        at, stop, frame, exif, xmp = starts[i] + 2, stops[i], 0, (0, 0), (0, 0)
        if _number(data, starts[i], 2, stop, False) != _SIGNATURE:
            continue
        while at + 10 <= stop and data[at] == 0xFF:
            marker, end = data[at + 1], at + 2 + _number(data, at + 2, 2, stop, False)
            if marker == _SCAN and frame:
                orientation = _exif_orientation(data, exif[0], exif[1])
                if orientation == _UNSTATED:
                    orientation = _xmp_orientation(data, xmp[0], xmp[1])
                headers[i, 0] = _number(data, frame + 5, 2, stop, False)
                headers[i, 1] = _number(data, frame + 7, 2, stop, False)
                headers[i, 2] = data[frame + 9]
                headers[i, 3] = orientation if 1 <= orientation <= 8 else 1
                break
            if end > stop:
                break
            if _BASELINE <= marker <= _PROGRESSIVE and not frame and data[at + 4] == 8:
                frame = at
            elif marker == _APP1 and _number(data, at + 4, 6, end, False) == _EXIF:
                if exif[0] or _number(data, at + 10, 6, end, False) == _EXIF:
                    break
                exif = at + 10, end
            elif marker == _APP1 and _has(data, at + 4, end, _XMP):
                xmp = at + 4, end
            elif marker != _HUFFMAN and (marker <= _SCAN or marker == 0xFF):
                break
            at = end
