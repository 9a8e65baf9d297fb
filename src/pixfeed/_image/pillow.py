"""Decodes with Pillow, whatever its global flags say, and converts to the mode asked for."""

import contextlib
import io
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from pixfeed._image.decoding import DecodeError, Decoding, check_size
from pixfeed._image.orientation import find_orientation, upright, upright_size

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_UNSIGNED, _WHITE_IS_ZERO = 1, 0  # values of TIFF tags

# Training code often sets LOAD_TRUNCATED_IMAGES, which hides damage. Other threads may rely on the
# flag, so it stays as it is; this is Pillow's loader with a private copy of it.
_load_strictly = types.FunctionType(
    ImageFile.ImageFile.load.__code__, vars(ImageFile) | {"LOAD_TRUNCATED_IMAGES": False}
)


def size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, from the header."""
    with reporting_damage():
        image = open_image(data)
        if image.format == "TIFF" and "xmp" in image.info:
            load(image)  # only now would Pillow turn it
        return upright_size(image.height, image.width, _orientation(image, decoding))


def decode(data: memoryview, decoding: Decoding) -> NDArray[Any]:
    """A BMP, GIF, TIFF or WebP image."""
    with reporting_damage():
        image = open_image(data)
        load(image)
        if image.format == "TIFF" and (decoding.mode == "ids" or not decoding.plain_convert):
            pixels = _from_tiff(image, decoding)
        else:
            pixels = convert(image, decoding)
        return upright(pixels, _orientation(image, decoding))


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (DecodeError, MemoryError):
        raise
    except Exception as error:  # Pillow reports damage with many kinds of error
        raise DecodeError(f"it is damaged, or of an unusual kind ({error})") from error


def open_image(data: bytes | memoryview) -> ImageFile.ImageFile:
    """`Image.open`, with our limit on the size in place of Pillow's."""
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(bytes(data[:16])) is True:
            image = factory(io.BytesIO(data), "")
            check_size(image.height, image.width)
            return image
    raise DecodeError(
        "it is not a PNG, JPEG, WebP, BMP, TIFF or GIF image" if data else "it is empty"
    )


def load(image: ImageFile.ImageFile) -> None:
    """Decodes the first frame, all of it."""
    if image.format in ("JPEG", "MPO") and image.fp:
        vars(image)["load_read"] = image.fp.read  # JPEG's own would make an ending up
    if image.tile and not getattr(image, "use_load_libtiff", False):
        _load_strictly(image)
    image.load()


def convert(image: Image.Image, decoding: Decoding) -> NDArray[Any]:
    """An image of at most 8 bits a sample as (height, width, channels)."""
    if decoding.mode == "ids":
        return samples_of(image)
    if decoding.mode != "RGBA" and image.has_transparency_data:
        if decoding.plain_convert:
            image.info.pop("transparency", None)  # Pillow would drop it too, with a warning
        else:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
    return samples_of(image if image.mode == decoding.mode else image.convert(decoding.mode))


def samples_of(image: Image.Image) -> NDArray[Any]:
    """Pillow's own numbers as (height, width, channels), with one bit as 0 or 1."""
    pixels = np.asarray(image.convert("L")) // 255 if image.mode == "1" else np.asarray(image)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return pixels.reshape(image.height, image.width, -1)


def image_of(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _orientation(image: Image.Image, decoding: Decoding) -> int:
    if decoding.plain_convert or image.format == "TIFF":  # Pillow always turns a TIFF itself
        return 1
    return find_orientation(image.info.get("exif", b""), image.info.get("xmp", b""))


def _from_tiff(image: Any, decoding: Decoding) -> NDArray[Any]:
    tags = image.tag_v2
    bits = tags.get(ExifTags.Base.BitsPerSample, (1,))[0]
    unsigned = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation, 0) == _WHITE_IS_ZERO
    if decoding.mode == "ids":
        if image.mode == "F" or (bits > 8 and len(image.getbands()) > 1):
            raise DecodeError("a TIFF mask must hold integers, and only 8 bits if in colour")
        ids = samples_of(image)
        if image.mode in ("1", "L"):  # Pillow has made shades of them
            ids = ids // (1 if bits == 1 else 255 // (2**bits - 1))
            ids = 2**bits - 1 - ids if inverted else ids
        return ids.view(f"{'u' if unsigned else 'i'}{ids.itemsize}")
    if bits > 16 or not unsigned:
        raise DecodeError(
            "its samples are floats, signed or of 32 bits, so their range is unknown; save it with "
            "8 or 16 bits, or as an array"
        )
    if image.mode.startswith("I;16"):
        shades = (samples_of(image) >> (bits - 8)).astype(np.uint8)
        image = image_of(~shades if inverted else shades)
    return convert(image, decoding)
