"""Decodes with Pillow, whatever its global flags say, and converts to the mode asked for."""

import contextlib
import io
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from pixfeed._images.decoding import BadPictureError, Decoding, check_size
from pixfeed._images.orientation import find_orientation, upright, upright_size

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
        picture = open_picture(data)
        if picture.format == "TIFF" and "xmp" in picture.info:
            load(picture)  # only now would Pillow turn it
        return upright_size(picture.height, picture.width, _orientation(picture, decoding))


def decode(data: memoryview, decoding: Decoding) -> NDArray[Any]:
    """A BMP, GIF, TIFF or WebP picture."""
    with reporting_damage():
        picture = open_picture(data)
        load(picture)
        if picture.format == "TIFF" and (decoding.mode == "ids" or not decoding.plain_convert):
            pixels = _from_tiff(picture, decoding)
        else:
            pixels = convert(picture, decoding)
        return upright(pixels, _orientation(picture, decoding))


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (BadPictureError, MemoryError):
        raise
    except Exception as error:  # Pillow reports damage with many kinds of error
        raise BadPictureError(f"it is damaged, or of an unusual kind ({error})") from error


def open_picture(data: bytes | memoryview) -> ImageFile.ImageFile:
    """`Image.open`, with our limit on the size in place of Pillow's."""
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(bytes(data[:16])) is True:
            picture = factory(io.BytesIO(data), "")
            check_size(picture.height, picture.width)
            return picture
    raise BadPictureError(
        "it is not a PNG, JPEG, WebP, BMP, TIFF or GIF picture" if data else "it is empty"
    )


def load(picture: ImageFile.ImageFile) -> None:
    """Decodes the first frame, all of it."""
    if picture.format in ("JPEG", "MPO") and picture.fp:
        vars(picture)["load_read"] = picture.fp.read  # JPEG's own would make an ending up
    if picture.tile and not getattr(picture, "use_load_libtiff", False):
        _load_strictly(picture)
    picture.load()


def convert(picture: Image.Image, decoding: Decoding) -> NDArray[Any]:
    """A picture of at most 8 bits a sample as (height, width, channels)."""
    if decoding.mode == "ids":
        return samples_of(picture)
    if decoding.mode != "RGBA" and picture.has_transparency_data:
        if decoding.plain_convert:
            picture.info.pop("transparency", None)  # Pillow would drop it too, with a warning
        else:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return samples_of(picture if picture.mode == decoding.mode else picture.convert(decoding.mode))


def samples_of(picture: Image.Image) -> NDArray[Any]:
    """Pillow's own numbers as (height, width, channels), with one bit as 0 or 1."""
    pixels = np.asarray(picture.convert("L")) // 255 if picture.mode == "1" else np.asarray(picture)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return pixels.reshape(picture.height, picture.width, -1)


def picture_of(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _orientation(picture: Image.Image, decoding: Decoding) -> int:
    if decoding.plain_convert or picture.format == "TIFF":  # Pillow always turns a TIFF itself
        return 1
    return find_orientation(picture.info.get("exif", b""), picture.info.get("xmp", b""))


def _from_tiff(picture: Any, decoding: Decoding) -> NDArray[Any]:
    tags = picture.tag_v2
    bits = tags.get(ExifTags.Base.BitsPerSample, (1,))[0]
    unsigned = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation, 0) == _WHITE_IS_ZERO
    if decoding.mode == "ids":
        if picture.mode == "F" or (bits > 8 and len(picture.getbands()) > 1):
            raise BadPictureError("a TIFF mask must hold integers, and only 8 bits if in colour")
        ids = samples_of(picture)
        if picture.mode in ("1", "L"):  # Pillow has made shades of them
            ids = ids // (1 if bits == 1 else 255 // (2**bits - 1))
            ids = 2**bits - 1 - ids if inverted else ids
        return ids.view(f"{'u' if unsigned else 'i'}{ids.itemsize}")
    if bits > 16 or not unsigned:
        raise BadPictureError(
            "its samples are floats, signed or of 32 bits, so their range is unknown; save it with "
            "8 or 16 bits, or as an array"
        )
    if picture.mode.startswith("I;16"):
        shades = (samples_of(picture) >> (bits - 8)).astype(np.uint8)
        picture = picture_of(~shades if inverted else shades)
    return convert(picture, decoding)
