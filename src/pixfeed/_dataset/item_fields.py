"""Infers fields from a few of the user's items, and holds every item to them."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pixfeed._image import pillow
from pixfeed._image.axes import MAX_CHANNELS, rearranged, sides_of
from pixfeed._image.decoders import decode
from pixfeed._image.decoding import CHANNELS, DecodeError, Decoding
from pixfeed._transforms.captions import Captions
from pixfeed._transforms.frameworks.handoff import is_torch
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import FieldSpec, Kind
from pixfeed._util.errors import BadRowError, DataError, Message

# An opened image is loaded at its first use, which two threads must not do at once.
_LOADING = [threading.Lock() for _ in range(61)]
_LAYOUTS = {2: ["HW"], 3: ["HWC", "CHW", "THW"], 4: ["THWC", "TCHW"]}


class ItemField(NamedTuple):
    spec: FieldSpec  # the height and the width of pixels are None
    axes: str = ""  # of the pixels as they are given
    is_encoded: bool = False  # its values stay bytes, for the fast decoders

    def size(self, value: Array) -> tuple[int, int]:
        sides = sides_of(value.shape, self.axes)
        return sides["H"], sides["W"]


def snapshot(field: str, value: Any, decoding: Decoding, row: object) -> Any:
    """Bytes, text, a Python number or an array of our own. Anything else is left as it is."""
    if isinstance(value, Image.Image):
        try:
            with pillow.reporting_damage(), _LOADING[id(value) % len(_LOADING)]:
                return pixels_of(value, decoding)
        except DecodeError as error:
            raise _undecodable(field, row, error) from error
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value
    if is_torch(value):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    if not (isinstance(value, list | tuple) or hasattr(value, "__array__")):
        return value
    try:
        array = np.array(np.asarray(value))
    except ValueError:  # lists of different lengths
        return value
    if array.dtype.kind == "U":
        return np.array(value, object)[()]
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def pixels_of(image: Image.Image, decoding: Decoding) -> Array:
    """A PIL image as (height, width, channels), converted as its file would be."""
    if image.mode in ("I", "F") or decoding.mode not in CHANNELS:
        has_colours = decoding.mode != "ids" and image.mode in ("P", "PA", "CMYK", "YCbCr")
        return pillow.samples_of(image.convert("RGB") if has_colours else image)
    if image.mode.startswith("I;16") and not decoding.plain_convert:
        image = pillow.image_of((pillow.samples_of(image) >> 8).astype(np.uint8))
    # The conversion may edit the notes of an image that has transparency.
    return pillow.convert(image.copy() if image.has_transparency_data else image, decoding)


def decoded(field: str, data: bytes, decoding: Decoding, row: object) -> Array:
    try:
        return decode(memoryview(data), decoding)
    except DecodeError as error:
        raise _undecodable(field, row, error) from error


def is_encoded_image(value: object) -> bool:
    if not isinstance(value, bytes | bytearray | memoryview):
        return False
    try:
        with pillow.reporting_damage():
            pillow.open_image(bytes(value))
    except DecodeError:
        return False
    return True


def is_grid(value: object) -> bool:
    """Whether it could be pixels."""
    is_numbers = isinstance(value, np.ndarray) and not value.dtype.hasobject
    return is_numbers and np.ndim(value) in _LAYOUTS and np.size(value) > 0  # type: ignore[arg-type]


def layouts_with_few_channels(shape: tuple[int, ...]) -> list[str]:
    layouts = (axes for axes in _LAYOUTS[len(shape)] if axes != "THW")
    return [axes for axes in layouts if sides_of(shape, axes).get("C", 1) <= MAX_CHANNELS]


def matching_axes(
    values: Sequence[Any], sizes: Sequence[tuple[int, int]], is_clip: bool, is_pixels: bool = False
) -> str | None:
    """The axes of values that are pixels beside images of these sizes. None if they are plain.

    `is_pixels` says that they cannot be plain.
    """
    if not is_grid(first := values[0]):
        return None
    layouts = sorted(_LAYOUTS[first.ndim], key=lambda axes: ("T" in axes) != is_clip)
    layouts = [axes for axes in layouts if is_clip or "T" not in axes]
    few = [axes for axes in layouts if sides_of(first.shape, axes).get("C", 1) <= MAX_CHANNELS]
    alike = [i for i, value in enumerate(values) if is_grid(value) and value.ndim == first.ndim]

    def fitting(choices: list[str], fits: Callable[[int, int, int, int], bool]) -> Iterator[str]:
        for axes in choices:
            sides = [sides_of(values[i].shape, axes) for i in alike]
            if all(fits(s["H"], s["W"], *sizes[i]) for s, i in zip(sides, alike, strict=True)):
                yield axes

    def is_scaled(h: int, w: int, height: int, width: int) -> bool:  # either side may be rounded
        return min(h, w) > MAX_CHANNELS and abs(h * width - w * height) < max(height, width)

    could_be_image = is_pixels or (first.dtype == np.uint8 and first.ndim > 2)
    return next(
        itertools.chain(
            fitting(layouts, lambda h, w, *size: (h, w) == size),
            fitting(few, is_scaled),
            fitting(few * could_be_image, lambda h, w, *_: min(h, w) > MAX_CHANNELS),
            [{2: "HW", 3: "HWC", 4: "THWC"}[first.ndim]] * is_pixels,
        ),
        None,
    )


def pixel_field(value: Array, axes: str, kind: Kind) -> ItemField:
    spec = FieldSpec(_channels_last(value, axes).shape, value.dtype, kind)
    return ItemField(spec.with_size(None, None), axes)


def plain_field(values: Sequence[Any]) -> ItemField | None:
    """None unless the values are numbers or text."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str | bytes):
        return ItemField(FieldSpec((), np.dtype(object)))
    if isinstance(first, np.ndarray):
        is_usable = not first.dtype.hasobject or all(isinstance(v, str) for v in first.flat)
        return ItemField(FieldSpec(first.shape, first.dtype)) if is_usable else None
    if not isinstance(first, int | float):
        return None
    is_real = any(value is None or isinstance(value, float) for value in values)
    dtype = np.float64 if is_real else bool if isinstance(first, bool) else np.int64
    return ItemField(FieldSpec((), np.dtype(dtype)))


def check_keys(item: Mapping[str, Any], keys: Collection[str], row: object) -> None:
    if item.keys() != set(keys):
        raise DataError(
            f"The keys differ: {row} has {list(item)}, but other rows have {list(keys)}. Give "
            "every row the same keys."
        )


def conformed(name: str, field: ItemField, value: Any, row: object) -> Any:
    """The snapshot of a value as its column holds it."""
    shape, dtype = field.spec[:2]
    if field.spec.is_pixels and not (isinstance(value, bytes) or is_grid(value)):
        raise no_image(name, value, row)
    if field.is_encoded:
        if isinstance(value, bytes):
            return value
        wanted = "encoded bytes"
    elif dtype.hasobject and not shape:
        if isinstance(value, np.ndarray) and all(isinstance(each, str) for each in value.flat):
            return Captions.of(value.ravel().tolist())
        if isinstance(value, str | bytes | None):
            return value.decode("utf-8", "replace") if isinstance(value, bytes) else value or ""
        wanted = "text"
    else:
        given = value
        if not shape and dtype.kind == "f" and isinstance(value, int | float | None):
            given = np.array(np.nan if value is None else value, dtype)
        elif isinstance(value, int | float):
            given = np.array(value)
        elif field.axes and np.ndim(value) == len(field.axes):
            given = _channels_last(value, field.axes)
        if isinstance(given, np.ndarray) and given.dtype == dtype and _fits(given.shape, shape):
            return np.asarray(given, order="C")
        wanted = f"{dtype} {shape}"
    raise DataError(
        f"The {name!r} of {row} is {described(value)}, but that of other rows is {wanted}. Give "
        "it one dtype and shape in every row; only an image's height and width may differ."
    )


def no_image(name: str, value: object, row: object) -> BadRowError:
    return BadRowError(
        f"The {name!r} of {row} is {described(value)}, which is no image. Give an array, a PIL "
        "image or the bytes of an image file."
    )


def described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    return "None" if value is None else f"the {type(value).__name__} {value!r:.40}"


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    pairs = zip(wanted, shape, strict=False)
    return len(shape) == len(wanted) and all(side in (None, own) for side, own in pairs)


def _channels_last(value: Array, axes: str) -> Array:
    return rearranged(value, axes, "THWC" if "T" in axes else "HWC")


def _undecodable(field: str, row: object, error: DecodeError) -> BadRowError:
    problem = f"Cannot decode the {field!r} of {row}: {error}."
    return BadRowError(Message(problem, "Replace or remove it."))
