"""Works out the layout of a TFRecord feature that holds bare pixels."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.raw import RawColumn
from pixfeed._formats.arrays.axes import CHANNEL_COUNTS
from pixfeed._formats.format import Request
from pixfeed._formats.records.scan import Scan
from pixfeed._formats.records.tfds import Tensor
from pixfeed._io.examples import Examples
from pixfeed._kernels.tfrecord import BYTES, FLOATS, INTS
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError

_SHAPE_KEYS = ("shape", "image/shape", "image_shape", "img_shape")
_SIDE_KEYS = tuple(
    tuple(prefix + name for prefix in ("", "image/", "image_", "img_") for name in names)
    for names in (("height", "rows"), ("width", "cols"), ("depth", "channels", "channel"))
)
LAYOUT_KEYS = frozenset(_SHAPE_KEYS).union(*_SIDE_KEYS)


def pixel_column(
    key: str, kind: Kind, scan: Scan, first: Examples, declared: Tensor | None, request: Request
) -> RawColumn:
    """`first` are the first sound records, and `declared` is what features.json says."""
    form, name = scan.forms[key], f"{key!r} in {request.source}"
    dtype = np.dtype(np.float32 if form.kind == FLOATS else np.uint8)
    if declared is not None and (form.kind == BYTES or declared.dtype.kind != "f"):
        dtype = declared.dtype
    elif form.kind == INTS and kind == "mask":
        dtype = np.dtype(np.int64)
    if declared is not None and len(declared.shape) in (2, 3) and min(declared.shape) > 0:
        shapes, channels_last = np.array([declared.shape]), False
    else:
        shapes, channels_last = _stated_shapes(scan, name)

    shape = shapes[min(int(np.argmin(scan.states)), len(shapes) - 1)]  # that of `first[0]`
    size = len(first.strings(key)[0]) if form.kind == BYTES else int(first.counts(key)[0])
    unit = dtype.itemsize if form.kind == BYTES else 1
    if channels_last and kind == "mask":  # the depth is the image's
        shapes, shape = shapes[:, :2], shape[:2]
    factor = size / unit / shape.prod(dtype=np.float64) if shape.min() > 0 else 0
    # Two or four bytes a pixel could as well be one wide number.
    depths = (1, 3) if form.kind == BYTES and declared is None else CHANNEL_COUNTS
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
    """Each record's shape, and whether its sides have names, which put the channels last."""

    def stated(keys: tuple[str, ...], lengths: tuple[int, ...]) -> NDArray[np.int64] | None:
        for key in keys:
            form = scan.forms.get(key)
            if form and form.kind == INTS and form.length in lengths:
                if place := scan.first_odd(key):
                    raise DataError(f"{key!r} is missing or odd in {place}. Write it again.")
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
            raise ValueError(f'axes must be "NHWC" or "NCHW" for {name}, not {axes!r}.')
        return axes.upper().endswith("CHW")
    first, last = shape[0] in CHANNEL_COUNTS, shape[2] in CHANNEL_COUNTS
    if first == last and not channels_last:
        raise DataError(
            f'The shape {tuple(shape)} of {name} is ambiguous. Say which it is: axes="NHWC" or '
            'axes="NCHW".'
        )
    return first and not channels_last
