"""Chooses an image's decoder by its content. Every decoder gives the same bytes."""

import contextlib
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from pixfeed._image import jpeg, pillow, png
from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._util.errors import Message

CREDIBLE_PIXELS = 64  # for each byte of a file; photographs have a few


def image_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, from the header unless that is in doubt."""
    if data[:8] == png.SIGNATURE:
        return png.size(data, decoding)  # checksums vouch for it
    read_size = jpeg.size if data[:3] == jpeg.SIGNATURE else pillow.size
    height, width = read_size(data, decoding)
    if height * width > CREDIBLE_PIXELS * len(data):
        decode(data, decoding)  # or a damaged header could set the size of whole batches
    return height, width


def stated_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The upright height and width, if the pixels are sound. A JPEG may end after its header."""
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.stated_size(data, decoding)
    return (png.size if data[:8] == png.SIGNATURE else pillow.size)(data, decoding)


def decode(data: memoryview, decoding: Decoding, scale: int = 1) -> NDArray[Any]:
    """Any image as (height, width, channels), with any strides.

    A JPEG is `scale` times smaller, as after Pillow's `draft`.
    """
    if data[:3] == jpeg.SIGNATURE:
        if decoding.suits_batches:
            return jpeg.decode(data, decoding, scale)
        return _from_stored_jpeg(data, decoding, scale)
    if data[:8] == png.SIGNATURE:
        return png.decode(data, decoding)
    return pillow.decode(data, decoding)


def profile_of(data: memoryview, decoding: Decoding) -> bytes | None:
    """The embedded ICC profile."""
    with pillow.reporting_damage():
        return pillow.open_image(data, decoding.max_pixels).info.get("icc_profile")


def dropped(data: memoryview, decoding: Decoding) -> list[Message]:
    """What `decode` leaves out of a file, each as the rest of a sentence after its name."""
    is_deep = is_reduced = has_frames = False
    if data[:8] == png.SIGNATURE:
        is_deep, has_frames = png.is_deep(data), png.is_animated(data)
    elif data[:3] != jpeg.SIGNATURE:  # its further images are previews and depth maps
        with contextlib.suppress(DecodeError), pillow.reporting_damage():
            image = pillow.open_image(data, decoding.max_pixels)
            is_deep = pillow.is_deep(image)
            is_reduced = not is_deep and pillow.is_reduced(image, data)
            has_frames = image.format != "PSD" and getattr(image, "is_animated", False)
    losses = []
    if is_deep and decoding.mode not in ("ids", "native"):
        problem = "has 16 bits a sample, of which the upper 8 are read."
        losses.append(Message(problem, "Keep all with {mode}.", mode="native"))
    if is_reduced:
        problem = "has more than 8 bits a sample, which Pillow reduces to 8."
        remedy = "To keep all, save it as a 16-bit PNG or TIFF, and give {mode}."
        losses.append(Message(problem, remedy, mode="native"))
    if has_frames:
        problem = "has several frames or pages, of which the first is read."
        remedy = "To read all, give {videos} for an animation, or save each as a file of its own."
        losses.append(Message(problem, remedy, videos=True))
    return losses


def _from_stored_jpeg(data: memoryview, decoding: Decoding, scale: int) -> NDArray[Any]:
    profile = profile_of(data, decoding) if decoding.color else None
    if decoding.mode != "native" and not profile:
        return jpeg.decode(data, replace(decoding, color=None), scale)
    stored = jpeg.decode(data, replace(decoding, mode="ids", color=None), scale)
    if decoding.mode == "native":
        return stored
    height, width, channels = stored.shape
    image = Image.frombytes(
        {1: "L", 3: "RGB", 4: "CMYK"}[channels], (width, height), stored.tobytes()
    )
    with pillow.reporting_damage():
        return pillow.convert(image, decoding, profile)
