"""Any PNG, one at a time. Pillow unpacks it; what Pillow skips or gets wrong is done here."""

import contextlib
import struct
import zlib
from typing import Any, NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._image import pillow
from pixfeed._image.decoding import DecodeError, Decoding, check_size
from pixfeed._image.orientation import find_orientation, upright, upright_size
from pixfeed._util.limits import MAX_METADATA_BYTES

SIGNATURE = b"\x89PNG\r\n\x1a\n"

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
_SAMPLES = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
_DEPTHS = {GREY: (1, 2, 4, 8, 16), PALETTE: (1, 2, 4, 8)}  # the others have 8 or 16
# The first column and row of each interlaced pass, and its steps across and down.
_ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
_ADAM7 += [(0, 1, 1, 2)]
_TEXTS = b"tEXt", b"zTXt", b"iTXt"
MAX_INFLATION = 1032  # deflate packs no tighter


class _File(NamedTuple):
    height: int
    width: int
    depth: int
    colour: int
    orientation: int
    chunks: dict[bytes, bytes]  # those that make the pixels, with all data in one
    inflated_size: int
    profile: bytes  # the content of its iCCP chunk


def size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, without inflating."""
    file = _parse(data, decoding)
    return upright_size(file.height, file.width, file.orientation)


def decode(data: memoryview, decoding: Decoding) -> NDArray[Any]:
    file = _parse(data, decoding)
    try:  # Pillow would leave the rest of a short image black
        raw = zlib.decompressobj().decompress(file.chunks[b"IDAT"], file.inflated_size)
    except zlib.error as error:
        raise DecodeError(f"its pixels are damaged ({error})") from error
    if len(raw) < file.inflated_size:
        raise DecodeError("its pixels are cut off")
    chunks = file.chunks | {b"IDAT": zlib.compress(raw, 0), b"IEND": b""}  # not to inflate twice
    bare = SIGNATURE + b"".join(_chunk(kind, content) for kind, content in chunks.items())
    with pillow.reporting_damage():
        profile = _profile(file) if decoding.color else None
        if file.colour == PALETTE or (decoding.plain_convert and decoding.mode != "ids"):
            pixels = pillow.convert(_load(bare, file), decoding, profile)
        else:
            pixels = _stored_samples(bare, file)
            if decoding.mode == "native":
                pixels = pixels * (255 // (2**file.depth - 1)) if file.depth < 8 else pixels
            elif decoding.mode != "ids":
                image = pillow.image_of(_to_8_bits(pixels, file))
                pixels = pillow.convert(image, decoding, profile)
    return upright(pixels, file.orientation)


def is_deep(data: memoryview) -> bool:
    """Whether it has 16 bits a sample."""
    return bytes(data[24:25]) == b"\x10"


def is_animated(data: memoryview) -> bool:
    at = len(SIGNATURE)
    while (kind := bytes(data[at + 4 : at + 8])) not in (b"acTL", b"IDAT", b""):
        at += 12 + int.from_bytes(data[at : at + 4])
    return kind == b"acTL" and int.from_bytes(data[at + 8 : at + 12]) > 1


def _profile(file: _File) -> bytes | None:
    return _text(b"zTXt", file.profile.partition(b"\0")[2]) if file.profile else None


def _load(data: bytes, file: _File, unpacking: str | None = None) -> Image.Image:
    image = pillow.open_image(data, file.height * file.width)
    if unpacking:
        image.tile = [image.tile[0]._replace(args=unpacking)]
    pillow.load(image)
    return image


def _stored_samples(data: bytes, file: _File) -> NDArray[Any]:
    if file.depth == 16 and file.colour == GREY_ALPHA:
        return pillow.samples_of(_load(data, file, "RGBA")).view(">u2").astype(np.uint16)
    image = _load(data, file)
    samples = pillow.samples_of(image)
    if file.depth == 16 and file.colour != GREY:
        # Pillow keeps each sample's high byte; told the wrong byte order, it keeps the low one.
        low = pillow.samples_of(_load(data, file, f"{image.mode};16L"))
        return np.asarray(samples.astype(np.uint16) << 8 | low)
    return samples // (255 // (2**file.depth - 1)) if file.depth in (2, 4) else samples


def _to_8_bits(samples: NDArray[Any], file: _File) -> NDArray[np.uint8]:
    """With an alpha channel in place of a transparent key, which counts at the full depth."""
    top = 2**file.depth - 1
    pixels = np.asarray(samples >> 8 if file.depth == 16 else samples * (255 // top), np.uint8)
    if key := file.chunks.get(b"tRNS"):
        opaque = (samples != np.frombuffer(key, ">u2") & top).any(axis=2, keepdims=True)
        pixels = np.concatenate([pixels, opaque * np.uint8(255)], axis=2)
    return pixels


def _parse(data: memoryview, decoding: Decoding) -> _File:
    (first, header), *rest = _read_chunks(data)
    if first != b"IHDR" or len(header) != 13:
        raise DecodeError("it has no header")
    width, height, depth, colour, methods, interlaced = struct.unpack(">IIBBHB", header)
    if colour not in _SAMPLES or depth not in _DEPTHS.get(colour, (8, 16)):
        raise DecodeError(f"PNG has no colour type {colour} with {depth} bits")
    if methods or interlaced > 1:
        raise DecodeError("its header names a method that PNG does not have")
    check_size(height, width, decoding.max_pixels)

    found = dict(rest)
    for kind in found.keys() - {b"PLTE", b"IDAT", b"IEND"}:
        if not kind[0] & 0x20:
            raise DecodeError(f"it has an unexpected {kind.decode('latin-1')!r} chunk")
    for kind in b"PLTE", b"tRNS":
        if kind in found and sum(each == kind and len(body) > 0 for each, body in rest) > 1:
            raise DecodeError(f"it has two {kind.decode()!r} chunks")
    chunks = {b"IHDR": bytes(header)}
    if colour == PALETTE:
        chunks[b"PLTE"] = palette = bytes(found.get(b"PLTE", b""))
        if len(palette) not in range(3, 769, 3):
            raise DecodeError("its palette is missing or damaged")
    if b"tRNS" in found and colour in (GREY, RGB, PALETTE):
        chunks[b"tRNS"] = bytes(found[b"tRNS"][:256])
        if colour != PALETTE and len(chunks[b"tRNS"]) != 2 * _SAMPLES[colour]:
            raise DecodeError("its transparency chunk is damaged")
    chunks[b"IDAT"] = b"".join(content for kind, content in rest if kind == b"IDAT")

    inflated_size = 0
    for left, top, across, down in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if bits := len(range(left, width, across)) * _SAMPLES[colour] * depth:
            inflated_size += len(range(top, height, down)) * (1 + (bits + 7) // 8)
    if inflated_size > MAX_INFLATION * len(chunks[b"IDAT"]):
        raise DecodeError("its pixels are missing")
    orientation = 1 if decoding.plain_convert else _orientation(rest)
    profile = bytes(found.get(b"iCCP", b""))
    return _File(height, width, depth, colour, orientation, chunks, inflated_size, profile)


def _read_chunks(data: memoryview) -> list[tuple[bytes, memoryview]]:
    chunks, at, kind = [], len(SIGNATURE), b""
    while kind != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if end + 4 > len(data):
            raise DecodeError("it is cut off")
        kind = bytes(data[at + 4 : at + 8])
        if deflate.crc32(data[at + 4 : end]) == int.from_bytes(data[end : end + 4]):
            chunks.append((kind, data[at + 8 : end]))
        elif kind not in _TEXTS:  # tools that edit text often leave its checksum as it was
            raise DecodeError(f"its {kind.decode('latin-1')!r} chunk fails its checksum")
        at = end + 4
    return chunks


def _chunk(kind: bytes, content: bytes) -> bytes:
    checksum: int = deflate.crc32(content, deflate.crc32(kind))
    return b"".join([len(content).to_bytes(4), kind, content, checksum.to_bytes(4)])


def _orientation(chunks: list[tuple[bytes, memoryview]]) -> int:
    texts = {}  # only the last of each keyword is inflated
    for kind, content in chunks:
        if kind == b"eXIf":
            texts[b"exif"] = kind, bytes(content)
        elif kind in _TEXTS:
            key, _, rest = bytes(content).partition(b"\0")
            texts[key] = kind, rest
    exif = profile = xmp = b""
    for key, (kind, rest) in texts.items():
        with contextlib.suppress(zlib.error, ValueError, IndexError):
            if key == b"exif":
                exif = _text(kind, rest)
            elif key == b"Raw profile type exif":  # as ImageMagick writes it
                profile = bytes.fromhex(_text(kind, rest).split(b"\n", 3)[3].decode())
            elif key == b"XML:com.adobe.xmp":
                xmp = _text(kind, rest)
    return find_orientation(exif or profile, xmp)


def _text(kind: bytes, content: bytes) -> bytes:
    """The text of a chunk, given what follows its keyword."""
    if kind == b"iTXt":
        compressed, text = bool(content[0]), content[2:].split(b"\0", 2)[2]
    else:
        compressed, text = (True, content[1:]) if kind == b"zTXt" else (False, content)
    return zlib.decompressobj().decompress(text, MAX_METADATA_BYTES) if compressed else text
