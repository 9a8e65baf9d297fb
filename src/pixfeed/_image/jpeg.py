"""JPEG, through simplejpeg where that gives Pillow's bytes."""

import itertools
import re
import struct
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from pixfeed._image import pillow
from pixfeed._image.decoding import DecodeError, Decoding, check_size
from pixfeed._image.orientation import find_orientation, upright, upright_size
from pixfeed._util.limits import MAX_JPEG_SCANS

SIGNATURE = b"\xff\xd8\xff"
_COLORSPACES = {"L": "GRAY", "RGB": "RGB", "RGBA": "RGBA"}  # simplejpeg's names for the modes

_APP0, _APP1, _SCAN = 0xE0, 0xE1, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_USUAL_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)  # neither lossless nor hierarchical
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
_NO_SEGMENT = frozenset((0x00, 0x01, 0xFF, *range(0xD0, 0xDA)))
_NEXT_SEGMENT = re.compile(rb"\xff[^\x00\x01\xff\xd0-\xd9]")
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_SEGMENT, _FRAME = struct.Struct(">BBH").unpack_from, struct.Struct(">BHHB").unpack_from
_END, _SCAN_OR_END = re.compile(rb"\xff\xd9"), re.compile(rb"\xff[\xd9\xda]")
# A Huffman code for 64 pixels takes a bit or more. Arithmetic codes, which are rare, have no floor.
PIXELS_PER_BYTE, _FREE_PIXELS = 1024, 1 << 22
# After these warnings libjpeg makes pixels up, and Pillow passes them on without a word.
_LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)


class _Header(NamedTuple):
    height: int
    width: int
    components: int
    frame: int
    orientation: int
    scan: int  # where the pixels begin
    tables: list[slice]  # the segments before that, but for metadata


def size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, from the header."""
    header = _read_header(data, decoding)
    if not (_END.match(data[-2:]) or _END.search(data, header.scan)):
        decode(data, decoding)  # it seems cut off, so it should not speak for other images
    return upright_size(header.height, header.width, header.orientation)


def stated_size(head: memoryview, decoding: Decoding) -> tuple[int, int]:
    """What the header says, which is all that `head` needs to hold."""
    header = _read_header(head, decoding)
    return upright_size(header.height, header.width, header.orientation)


def scalable_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The upright size of a file that `decode` can scale, and zeros for any other."""
    if data[:3] != SIGNATURE or _read_header(data, decoding).frame not in _USUAL_FRAMES:
        return 0, 0
    return stated_size(data, decoding)


def decode(data: memoryview, decoding: Decoding, scale: int = 1) -> NDArray[Any]:
    """With a `scale` of 2, 4 or 8, it is so many times smaller, as after Pillow's `draft`."""
    header = _read_header(data, decoding)
    height, width, components, frame, orientation, scan, _ = header
    if height * width > _FREE_PIXELS + PIXELS_PER_BYTE * len(data):
        raise DecodeError(f"it claims to be {width}x{height}, but has only {len(data):,} bytes")
    if frame in _PROGRESSIVE_FRAMES:
        _check_scans(data[scan:])
    usual = frame in _USUAL_FRAMES and components in (1, 3)
    mode = decoding.mode
    if mode == "ids" or (mode == "L" and components > 1):  # Pillow's grey is not JPEG's own
        mode = "L" if components == 1 else "RGB"
    pixels: NDArray[np.uint8] | None = None
    try:  # even an unusual one, since only this tells whether pixels are lost
        colorspace, smallest = "CMYK" if components == 4 else _COLORSPACES[mode], int(scale > 1)
        pixels = simplejpeg.decode_jpeg(data, colorspace, min_height=smallest, min_width=smallest)
    except ValueError as error:
        _refuse_lost_pixels(error)
        _check_past_warning(data, header, colorspace)
    if pixels is None or not usual or scale > 1:
        with pillow.reporting_damage():
            image = pillow.open_image(data, decoding.max_pixels)
            if scale > 1:
                image.draft(None, (width // scale, height // scale))
            pillow.load(image)
            pixels = pillow.convert(image, decoding)
    elif decoding.mode == "L" and components > 1:
        pixels = pillow.convert(pillow.image_of(pixels), decoding)
    return pixels if orientation == 1 else upright(pixels, orientation)


def _refuse_lost_pixels(error: ValueError) -> None:
    if _LOST_PIXELS.search(str(error)):
        raise DecodeError(f"it is cut off or damaged ({error})") from error


def _check_past_warning(data: memoryview, header: _Header, colorspace: str) -> None:
    """libjpeg tells only its first warning, so a harmless one can hide that pixels are lost."""
    if not _END.search(data, header.scan):
        raise DecodeError("it is cut off or damaged (it has no end marker)")
    scans = bytearray(data[header.scan :])
    end = 2 + int.from_bytes(scans[2:4])
    if header.frame in _SEQUENTIAL_FRAMES:  # some cameras write zeros for the scan's range
        scans[end - 3 : end] = 0, 63, 0
    tidy = b"".join([data[:2], *(data[each] for each in header.tables), scans])
    try:
        simplejpeg.decode_jpeg(tidy, colorspace, min_height=1, min_width=1)
    except ValueError as error:
        _refuse_lost_pixels(error)


def _check_scans(data: memoryview) -> None:
    markers = itertools.islice(_SCAN_OR_END.finditer(data), MAX_JPEG_SCANS + 1)
    scans = itertools.takewhile(lambda found: found[0][1] == _SCAN, markers)
    if len(list(scans)) > MAX_JPEG_SCANS:
        raise DecodeError(f"it has more than {MAX_JPEG_SCANS:,} scans")


def _read_header(data: memoryview, decoding: Decoding) -> _Header:
    at, frame, exif, xmp = 2, 0, bytearray(), b""
    tables = []
    try:
        while True:
            lead, marker, length = _SEGMENT(data, at)
            if lead != 0xFF or marker in _NO_SEGMENT:  # decoders skip padding and stray bytes
                at = found.start() if (found := _NEXT_SEGMENT.search(data, at)) else len(data)
                continue
            if marker == _SCAN:
                break
            if marker < _APP0:
                tables.append(slice(at, at + 2 + length))
            if marker == _APP1:
                content = bytes(data[at + 4 : at + 2 + length])
                if content.startswith(_EXIF):
                    exif += content[len(_EXIF) :]
                elif content.startswith(_XMP):
                    xmp = content
            elif marker in _FRAMES:
                if frame:
                    raise DecodeError("it has two frame headers")
                frame = marker
                bits, height, width, components = _FRAME(data, at + 4)
            at += 2 + length
    except struct.error:
        raise DecodeError("it is cut off") from None
    if not frame:
        raise DecodeError("it has no frame header")
    if bits != 8:
        raise DecodeError(f"it is a {bits}-bit JPEG, and only 8-bit ones are read")
    check_size(height, width, decoding.max_pixels)
    turns = (exif or xmp) and not decoding.plain_convert
    orientation = find_orientation(bytes(exif), xmp) if turns else 1
    return _Header(height, width, components, frame, orientation, at, tables)
