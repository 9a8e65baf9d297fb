"""Turns the features of TFRecord examples into columns."""

import math

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.raw import RawColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._formats.arrays.axes import ambiguous_shape
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.images.samples import is_image
from pixfeed._formats.records import tfds
from pixfeed._formats.records.scan import Form, Scan
from pixfeed._image.axes import MAX_CHANNELS, plausible_layouts
from pixfeed._io.tfrecord import Examples
from pixfeed._kernels.tfrecord import BYTES, FLOATS, INTS
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message
from pixfeed._util.limits import MAX_ROW_BYTES

_SHAPE_KEYS = ("shape", "image/shape", "image_shape", "img_shape")
_SIDE_KEYS = tuple(
    tuple(prefix + name for prefix in ("", "image/", "image_", "img_") for name in names)
    for names in (("height", "rows"), ("width", "cols"), ("depth", "channels", "channel"))
)
_LAYOUT_KEYS = frozenset(_SHAPE_KEYS).union(*_SIDE_KEYS)


def feature_mismatch(key: str, place: str) -> DataError:
    return DataError(
        Message(
            f"{key!r} is missing, or differs in kind or length, in {place}.",
            "Write the records alike, or leave it out, as with {}.",
            ONLY_IMAGES,
        )
    )


def is_encoded(key: str, form: Form, first: Examples) -> bool:
    """Goes by the majority: raw pixels can start like an image file, and a file be broken."""
    if form[:2] != (BYTES, 1):
        return False
    votes = [is_image(bytes(value[:64])) for value in first.strings(key)]
    return 2 * sum(votes) >= len(votes)


class Features:
    """Makes a column of each feature that has the same form in every record."""

    def __init__(self, scan: Scan, first: Examples, request: Request) -> None:
        self._scan = scan
        self._first = first
        self._request = request
        self._declared = tfds.declared_tensors(scan.shards.sources[0])

    def columns(self, keys: dict[str, str]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for field, key in keys.items():
            required = self._request.requires(field)
            if key in _LAYOUT_KEYS and isinstance(columns.get("image"), RawColumn) and not required:
                continue
            is_mask = field in self._request.masks and not self._scan.forms[key].is_indexed
            if field == "image" or is_mask:
                columns[field] = self._pixels(key, field)
            elif place := self._scan.first_mismatch(key):
                is_metadata = field == key != "label" and self._scan.forms[key].is_indexed
                if required and not is_metadata:
                    raise feature_mismatch(key, place)
            elif (column := self._other(key, field)) is not None:
                columns[field] = column
            elif required:
                raise DataError(
                    Message(
                        f"{key!r} in {self._request.source} holds neither numbers, one text nor "
                        "an image.",
                        "Leave it out, as with {}.",
                        ONLY_IMAGES,
                    )
                )
        return columns

    def _pixels(self, key: str, field: str) -> Column:
        scan, request, kind = self._scan, self._request, self._request.kind_of(field)
        if self._is_encoded(key):
            return ImageFileColumn(scan.feature(key), request.decoding, kind)
        return _raw_pixels(key, kind, scan, self._first, self._declared.get(key), request)

    def _is_encoded(self, key: str) -> bool:
        return is_encoded(key, self._scan.forms[key], self._first)

    def _other(self, key: str, field: str) -> Column | None:
        """The column of a feature that is neither the main image nor a mask, if it can be one."""
        is_label = field == "label"
        scan, form, declared = self._scan, self._scan.forms[key], self._declared.get(key)
        if form.is_text and declared is None:
            return TextColumn(scan.text(key))
        if self._is_encoded(key):
            return self._pixels(key, field)
        shape = declared.shape if declared and min(declared.shape, default=1) > 0 else None
        if form.kind == BYTES and form.length == 1 and declared and shape:
            dtype = declared.dtype
            if math.prod(shape) * dtype.itemsize > MAX_ROW_BYTES:
                return None
        elif form.kind in (FLOATS, INTS) and form.length:
            if shape is None or math.prod(shape) != form.length:
                shape = (form.length,) if form.length > 1 else ()
            whole = form.kind == INTS and not (is_label and form.length > 1)
            dtype = np.dtype(np.int64 if whole else np.float32)
            if form.is_indexed:
                shape = () if is_label and form.length == 1 else shape
                return ArrayColumn(scan.numbers(key).astype(dtype, copy=False).reshape(-1, *shape))
        else:
            return None
        return RawColumn(scan.feature(key, dtype), np.array([shape]), dtype, Kind.PLAIN)


def _raw_pixels(
    key: str,
    kind: Kind,
    scan: Scan,
    first: Examples,
    declared: tfds.Tensor | None,
    request: Request,
) -> RawColumn:
    """The column of a feature that holds raw pixels.

    `first` are the first intact records, and `declared` is what features.json says.
    """
    form, name = scan.forms[key], f"{key!r} in {request.source}"
    dtype = np.dtype(np.float32 if form.kind == FLOATS else np.uint8)
    if declared is not None and (form.kind == BYTES or declared.dtype.kind != "f"):
        dtype = declared.dtype
    elif form.kind == INTS and kind == Kind.MASK:
        dtype = np.dtype(np.int64)
    if declared is not None and len(declared.shape) in (2, 3) and min(declared.shape) > 0:
        shapes, channels_last = np.array([declared.shape]), False
    else:
        shapes, channels_last = _stated_shapes(scan, name)

    shape = shapes[min(int(np.argmin(scan.states)), len(shapes) - 1)]  # that of `first[0]`
    size = len(first.strings(key)[0]) if form.kind == BYTES else int(first.counts(key)[0])
    unit = dtype.itemsize if form.kind == BYTES else 1
    if channels_last and kind == Kind.MASK:  # the depth is the image's
        shapes, shape = shapes[:, :2], shape[:2]
    factor = size / unit / shape.prod(dtype=np.float64) if shape.min() > 0 else 0
    # Two or four bytes a pixel could as well be one wide number.
    depths = (1, 3) if form.kind == BYTES and declared is None else range(1, MAX_CHANNELS + 1)
    if factor not in (depths if len(shape) == 2 else (1,)):
        held = "bytes" if form.kind == BYTES else "numbers"
        raise DataError(
            f"{name} is not an encoded image, and its {size:,} {held} are not plainly {dtype} "
            f"of shape {tuple(shape.tolist())}. Write the records with their depth, or state the "
            "shape and dtype in a features.json beside them, as TFDS does."
        )
    planar = False
    if len(shape) == 2:
        shapes = np.column_stack([shapes, np.full(len(shapes), int(factor))])
    elif planar := _is_planar(shape.tolist(), channels_last, request.axes, name):
        shapes = shapes if channels_last else shapes[:, [1, 2, 0]]
    if (other := shapes[:, 2] != shapes[0, 2]).any():
        raise DataError(
            f"The images differ in their channels: the first has {shapes[0, 2]}, but "
            f"{scan.shards.place(scan.bounds[np.argmax(other)])} has {shapes[other][0, 2]}. "
            "Write them with one depth, or encoded."
        )
    if not shapes.prod(axis=1, dtype=np.float64).min(initial=1) > 0:
        place = scan.shards.place(scan.bounds[np.argmin(shapes.min(axis=1))])
        raise DataError(f"The shape in {place} has a side below 1. Write it again.")
    return RawColumn(scan.feature(key, dtype), shapes, dtype, kind, planar)


def _stated_shapes(scan: Scan, name: str) -> tuple[NDArray[np.int64], bool]:
    """Each record's shape, and whether it came from named sides, which imply channels last."""

    def stated(keys: tuple[str, ...], lengths: tuple[int, ...]) -> NDArray[np.int64] | None:
        for key in keys:
            form = scan.forms.get(key)
            if form and form.kind == INTS and form.length in lengths:
                if place := scan.first_mismatch(key):
                    raise DataError(f"{key!r} is missing or malformed in {place}. Write it again.")
                return scan.numbers(key)
        return None

    height, width, depth = (stated(keys, (1,)) for keys in _SIDE_KEYS)
    if height is not None and width is not None:
        return np.hstack([height, width] if depth is None else [height, width, depth]), True
    if (shapes := stated(_SHAPE_KEYS, (2, 3))) is not None:
        return shapes, False
    raise DataError(
        f"{name} is not an encoded image, and nothing gives its shape. Write the records with "
        "height, width and depth, or put a features.json beside them, as TFDS does."
    )


def _is_planar(shape: list[int], channels_last: bool, axes: str | None, name: str) -> bool:
    if axes is not None:
        if axes.upper() not in ("NHWC", "NCHW", "HWC", "CHW"):
            raise ValueError(Message(f'axes must be "NHWC" or "NCHW" for {name}, not {axes!r}.'))
        return axes.upper().endswith("CHW")
    if channels_last:
        return False
    if len(layouts := plausible_layouts(shape)) != 1:
        raise ambiguous_shape(shape, name, ["NHWC", "NCHW"])
    return layouts == ["CHW"]
