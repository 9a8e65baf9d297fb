"""Decodes with Pillow, whatever its global flags say, and converts to the mode asked for."""

import contextlib
import io
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from pixfeed._image import tiff, webp
from pixfeed._image.color import to_srgb
from pixfeed._image.decoding import DecodeError, Decoding, OptionNeededError, check_size
from pixfeed._image.orientation import find_orientation, upright, upright_size
from pixfeed._util.errors import Message
from pixfeed._util.extras import needs
from pixfeed._util.limits import MAX_PIXELS

# EPS and WMF are drawn by outside programs, and IPTC may wrap them. The others hold no pixels.
_NEVER_OPENED = frozenset(("EPS", "WMF", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "IMT"))
_HEIC = re.compile(rb"(?s)....ftyp(hei[cxms]|hev[cxms])")
_HEIF = re.compile(rb"(?s)....ftyp(mif1|msf1)")  # it may be either HEIC or AVIF
_JPEG_XL = b"\xff\x0a", b"\0\0\0\x0cJXL "
_TAGS = ExifTags.Base
_UNSIGNED, _WHITE_IS_ZERO, _PREMULTIPLIED = 1, 0, (1,)  # values of TIFF tags

# Training code often sets LOAD_TRUNCATED_IMAGES, which hides damage. Other threads may rely on the
# flag, so it stays as it is; this is Pillow's loader with a private copy of it.
_load_strictly = types.FunctionType(
    ImageFile.ImageFile.load.__code__, vars(ImageFile) | {"LOAD_TRUNCATED_IMAGES": False}
)


def size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, from the header."""
    with reporting_damage():
        if _needs_tifffile(data, decoding):
            return tiff.size(data, decoding)
        image = _open_other(data, decoding)
        if image.format == "TIFF" and "xmp" in image.info:
            load(image)  # only now would Pillow turn it
        return upright_size(image.height, image.width, _orientation(image, decoding))


def decode(data: memoryview, decoding: Decoding) -> NDArray[Any]:
    """An image that is neither a PNG nor a JPEG."""
    with reporting_damage():
        if _needs_tifffile(data, decoding):
            return tiff.decode(data, decoding)
        image = _open_other(data, decoding)
        is_as_stored = image.mode == decoding.mode and not decoding.color
        if (
            image.format == "WEBP"
            and is_as_stored
            and (still := webp.decode(data, image)) is not None
        ):
            return upright(still, _orientation(image, decoding))
        load(image)
        if image.format == "TIFF" and decoding.mode == "ids":
            pixels = _tiff_ids(image)
        elif decoding.mode == "native" and is_deep(image):
            pixels = samples_of(image).astype(_deep_dtype(image), copy=False)
        elif decoding.mode == "ids" or decoding.plain_convert:
            pixels = convert(image, decoding)
        else:
            pixels = convert(_to_8_bits(image), decoding, image.info.get("icc_profile"))
        return upright(pixels, _orientation(image, decoding))


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (DecodeError, MemoryError, ModuleNotFoundError):
        raise
    except Image.DecompressionBombError as error:  # a few of its readers check for themselves
        remedy = "If its size is right, set PIL.Image.MAX_IMAGE_PIXELS = None"
        raise OptionNeededError(f"it is over Pillow's own limit on pixels. {remedy}") from error
    except Exception as error:  # Pillow reports damage with many kinds of error
        raise DecodeError(f"it is damaged, or of an unusual kind ({error})") from error


def open_image(data: bytes | memoryview, max_pixels: int = MAX_PIXELS) -> ImageFile.ImageFile:
    """`Image.open`, with our limit on the size in place of Pillow's."""
    failure = None
    for factory, has_signature in _plugins(bytes(data[:64])):
        try:
            image: ImageFile.ImageFile = factory(io.BytesIO(data), "")
        except Exception as error:  # signatures overlap, so a later plugin may read it
            failure = failure or (error if has_signature else None)
            continue
        check_size(image.height, image.width, max_pixels)
        return image
    if failure:
        raise failure
    raise DecodeError("it is not an image of any format that is read" if data else "it is empty")


def _open_other(data: memoryview, decoding: Decoding) -> ImageFile.ImageFile:
    try:
        return open_image(data, decoding.max_pixels)
    except SyntaxError as error:
        if data[:4] in tiff.SIGNATURES and re.search("pixel mode|samples per pixel", str(error)):
            problem = "its bands are not those of a grey or colour image."
            remedy = "Keep them with {mode}"
            raise OptionNeededError(Message(problem, remedy, mode="native")) from error
        raise


def _plugins(head: bytes) -> Iterator[tuple[Callable[..., Any], bool]]:
    """Those that may read a file, and whether each knew it by its signature."""
    if _HEIC.match(head) or (_HEIF.match(head) and b"avi" not in head):
        with needs("pillow_heif", "Reading HEIC", "pillow-heif"):
            from pillow_heif import HeifImageFile
        yield HeifImageFile, True
        return
    if head.startswith(_JPEG_XL):
        with needs("pillow_jxl", "Reading JPEG XL", "pillow-jxl-plugin"):
            import pillow_jxl  # noqa: F401  # it registers itself

    tried = set(_NEVER_OPENED)
    for register in Image.preinit, Image.init:  # the second is slow, and seldom needed
        register()
        for name, (factory, accepts) in list(Image.OPEN.items()):
            if name not in tried and accepts and accepts(head[:16]) is True:
                tried.add(name)
                yield factory, True
    for name, (factory, accepts) in list(Image.OPEN.items()):
        if name not in tried and accepts is None:
            yield factory, False


def load(image: ImageFile.ImageFile) -> None:
    """Decodes the first frame, all of it."""
    if image.format in ("JPEG", "MPO") and image.fp:
        vars(image)["load_read"] = image.fp.read  # JPEG's own would make an ending up
    has_own_loader = type(image).load is not ImageFile.ImageFile.load
    if image.format in ("TIFF", "JPEG2000"):  # their loaders only choose or wrap the usual one
        has_own_loader = getattr(image, "use_load_libtiff", False)
    if image.tile and not has_own_loader:
        _load_strictly(image)
    image.load()


def is_deep(image: Image.Image) -> bool:
    """Whether the file has more than 8 bits a sample."""
    return image.mode.startswith(("I", "F")) or _tiff_samples(image)[0] > 8


def is_reduced(image: ImageFile.ImageFile, data: memoryview) -> bool:
    """Whether a file that Pillow gives at 8 bits a sample has more. Only its header tells."""
    if image.format == "AVIF":
        found = re.search(rb"(?s)av1C\x81.(.)", data)
        return found is not None and found[1][0] & 0x40 > 0
    if image.format == "JPEG2000":
        found = re.search(rb"(?s)\xff\x4f\xff\x51.{38}(.)", data)
        return found is not None and found[1][0] & 0x7F >= 8
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return isinstance(args := image.tile[0].args, tuple) and args[-1] > 255
    if image.format == "SGI":
        return data[3] > 1
    return bool(image.info.get("bit_depth", 8) > 8)  # HEIC


def convert(image: Image.Image, decoding: Decoding, profile: bytes | None = None) -> NDArray[Any]:
    """An image of at most 8 bits a sample as (height, width, channels)."""
    if decoding.mode == "ids":
        return samples_of(image)
    if decoding.mode == "native":
        colours = "RGBA" if image.has_transparency_data else "RGB"
        plain = {"1": "L", "P": colours, "PA": "RGBA"}.get(image.mode)
        return samples_of(image.convert(plain) if plain else image)
    if decoding.color and profile:
        image = to_srgb(image, profile)
    if decoding.mode != "RGBA" and image.has_transparency_data:
        if decoding.on_white:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        else:
            image.info.pop("transparency", None)  # Pillow would drop it too, with a warning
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
    exif, xmp = (image.info.get(key) or b"" for key in ("exif", "xmp"))
    return find_orientation(exif, xmp.encode() if isinstance(xmp, str) else xmp)


def _needs_tifffile(data: memoryview, decoding: Decoding) -> bool:
    """Whether Pillow would fail on a TIFF's stored samples, or change them."""
    if decoding.mode != "native" or data[:4] not in tiff.SIGNATURES:
        return False
    try:
        image: Any = open_image(data, decoding.max_pixels)
    except SyntaxError:  # Pillow has no mode for it
        return True
    bands, extra = image.tag_v2.get(_TAGS.SamplesPerPixel, 1), image.tag_v2.get(_TAGS.ExtraSamples)
    bits, unsigned, _ = _tiff_samples(image)
    if bands == 1:
        return bits <= 8 and not unsigned
    return bits > 8 or bands != len(image.getbands()) or extra == _PREMULTIPLIED


def _tiff_samples(image: Image.Image) -> tuple[int, bool, bool]:
    """Their bits, whether they are unsigned, and whether 0 is white. Other formats have 0 bits."""
    tags = getattr(image, "tag_v2", {})
    return (
        tags.get(_TAGS.BitsPerSample, (int(bool(tags)),))[0],
        tags.get(_TAGS.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED,
        bool(tags) and tags.get(_TAGS.PhotometricInterpretation, 0) == _WHITE_IS_ZERO,
    )


def _deep_dtype(image: Image.Image) -> np.dtype[Any]:
    """As stored. Pillow holds several kinds of integer as int32."""
    bits, unsigned, _ = _tiff_samples(image)
    if image.mode == "F":
        return np.dtype(np.float32)
    if bits:
        return np.dtype(f"{'u' if unsigned else 'i'}{2 if bits <= 16 else 4}")
    return np.dtype(np.uint16 if image.mode != "I" or image.format == "PPM" else np.int32)


def _tiff_ids(image: Image.Image) -> NDArray[Any]:
    bits, unsigned, inverted = _tiff_samples(image)
    if image.mode == "F" or (bits > 8 and len(image.getbands()) > 1):
        raise DecodeError("a TIFF mask must hold integers, and only 8 bits if in colour")
    ids = samples_of(image)
    if image.mode in ("1", "L"):  # Pillow has made shades of them
        ids = ids // (1 if bits == 1 else 255 // (2**bits - 1))
        ids = 2**bits - 1 - ids if inverted else ids
    return ids.view(f"{'u' if unsigned else 'i'}{ids.itemsize}")


def _to_8_bits(image: Image.Image) -> Image.Image:
    bits, unsigned, inverted = _tiff_samples(image)
    if not unsigned or (is_deep(image) and _deep_dtype(image) != np.uint16):
        problem = "its samples are floats, signed or of 32 bits, so their range is unknown."
        raise OptionNeededError(Message(problem, "Keep them with {mode}", mode="native"))
    if not image.mode.startswith("I"):
        return image
    shades = (samples_of(image) >> ((bits or 16) - 8)).astype(np.uint8)
    return image_of(~shades if inverted else shades)
