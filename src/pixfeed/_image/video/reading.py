"""Chooses how a file's frames are read, by its content: PyAV for videos, Pillow for the rest."""

import io
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._image import decoders, pillow
from pixfeed._image.decoding import DecodeError, Decoding, check_size
from pixfeed._image.video import scanning, seeking
from pixfeed._image.video.containers import container_of
from pixfeed._image.video.timeline import Integers, Timeline
from pixfeed._util.extras import needs
from pixfeed._util.limits import MAX_FRAMES, MAX_MEMBER_BYTES
from pixfeed._util.threads import check_wanted

if TYPE_CHECKING:
    from av import VideoFrame

_MILLISECOND = Fraction(1, 1000)
_NO_DELAY, _USUAL_DELAY = 10, 100  # ms: browsers and FFmpeg show such a frame for the usual time


def timeline_of(file: BinaryIO, decoding: Decoding) -> Timeline:
    if container := _container(file):
        return scanning.scan(file, container)
    if file.seek(0, io.SEEK_END) > MAX_MEMBER_BYTES:  # Pillow is given a file as a whole
        raise DecodeError("it is no MP4, MOV, MKV, WebM or AVI video, and too large for an image")
    file.seek(0)
    data = memoryview(file.read())
    try:
        with pillow.reporting_damage():
            image = pillow.open_image(data)
    except DecodeError as error:
        raise DecodeError(f"it is no MP4, MOV, MKV, WebM or AVI video, and {error}") from error
    is_grey = len(image.getbands()) == 1
    with pillow.reporting_damage():
        delays = _delays(image) if image.format in ("GIF", "WEBP", "AVIF") else []
    if len(delays) < 2:
        size, delays = decoders.image_size(data, decoding), [_USUAL_DELAY]
    else:
        size, is_grey = (image.height, image.width), False
    return Timeline(*size, is_grey, _MILLISECOND, np.cumsum([0, *delays], dtype=np.int64))


def frames_of(
    file: BinaryIO, timeline: Timeline, wanted: Integers, decoding: Decoding
) -> Iterator[NDArray[Any]]:
    """These frames, upright, with any strides. `wanted` rises strictly. Read them to the end."""
    found: Iterator[NDArray[Any]]
    if container := _container(file):
        frames = seeking.frames(file, container, timeline, wanted)
        found = (timeline.turn(each) for each in _pixels(frames, timeline, decoding))
    elif timeline.length == 1:
        found = (decoders.decode(memoryview(file.read()), decoding) for _ in wanted)
    else:
        found = _animation(file.read(), wanted, decoding)
    for pixels in found:
        if pixels.shape[:2] != timeline[:2]:
            raise DecodeError(
                f"its frames change from {timeline.width}x{timeline.height} to "
                f"{pixels.shape[1]}x{pixels.shape[0]}"
            )
        yield pixels


def _container(file: BinaryIO) -> str | None:
    file.seek(0)
    head = file.read(12)
    file.seek(0)
    return container_of(head)


def _pixels(
    frames: Iterator["VideoFrame"], timeline: Timeline, decoding: Decoding
) -> Iterator[NDArray[Any]]:
    with needs("av", "Reading videos"):
        from av.video.reformatter import VideoReformatter

    converter = VideoReformatter()  # it keeps its tables from frame to frame
    format = "rgba" if decoding.mode == "RGBA" else "rgb24"
    format = "gray" if decoding.mode == "ids" and timeline.is_grey else format
    for frame in frames:
        if format == "gray" and (bits := frame.format.components[0].bits) > 8:
            raise DecodeError(f"it is a mask of {bits} bits, whose ids would change in 8")
        pixels = np.atleast_3d(converter.reformat(frame, format=format, threads=1).to_ndarray())
        if decoding.mode == "L":
            pixels = pillow.samples_of(Image.fromarray(pixels).convert("L"))
        yield pixels


def _delays(image: Any) -> list[int]:
    if (count := getattr(image, "n_frames", 1)) > MAX_FRAMES:
        raise DecodeError(f"it has over {MAX_FRAMES:,} frames")
    delays = []
    for number in range(count if count > 1 else 0):
        _load_frame(image, number)  # WebP and AVIF tell the delay only then
        delay = round(image.info.get("duration") or 0)
        delays.append(delay if delay > _NO_DELAY else _USUAL_DELAY)
    return delays


def _animation(data: bytes, wanted: Integers, decoding: Decoding) -> Iterator[NDArray[Any]]:
    # A GIF has a palette only in its first frame, so masks are read as colours.
    decoding = Decoding(plain_convert=True) if decoding.mode == "ids" else decoding
    with pillow.reporting_damage():
        image = pillow.open_image(data)
    for number in wanted.tolist():
        with pillow.reporting_damage():
            _load_frame(image, number)
            pixels = pillow.convert(image.copy(), decoding)
        yield pixels


def _load_frame(image: Any, number: int) -> None:
    check_wanted()
    image.seek(number)
    check_size(image.height, image.width)
    pillow.load(image)
