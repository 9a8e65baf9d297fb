"""From values of any kind to RGB bytes."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Range = tuple[Any, Any]  # black and white: numbers, or one number per channel
Bytes = NDArray[np.uint8]

MAX_CHANNELS = 16
_SAMPLED = 1 << 18  # values that a guess looks at
_MOST_IDS = 32
_NOT_FINITE = 255, 0, 255
_FIRST_COLOURS = [
    (31, 119, 230), (255, 140, 20), (40, 175, 70), (225, 40, 45), (150, 95, 215),
    (0, 195, 205), (240, 110, 190), (205, 195, 20), (150, 95, 65), (130, 130, 130),
]  # fmt: skip


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """The values, with floats of less than 32 bits as float32."""
    is_narrow = "float" in values.dtype.name and values.itemsize < 4  # ml_dtypes' kind is not "f"
    return values.astype(np.float32) if is_narrow else values


def sampled(samples: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    """Finite values from all over the samples."""
    each = max(_SAMPLED // len(samples), 1)
    places = np.random.default_rng(0).random(each)  # a fixed stride could hit only one channel
    parts = [
        s.ravel() if s.size <= each else s.flat[(places * s.size).astype(int)] for s in samples
    ]
    values = np.concatenate(parts, dtype=np.float64)
    return values[np.isfinite(values)]


def holds_ids(values: NDArray[np.float64], dtype: np.dtype[Any]) -> bool:
    """Whether integers of one channel are more likely a mask than a dark image."""
    if dtype.kind not in "iu" or values.max() <= 1:
        return False
    if dtype == np.uint8:
        return bool(values.max() < _MOST_IDS)
    return len(np.unique(values)) <= _MOST_IDS


def usual_range(values: NDArray[np.float64], dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The common range that these values fit. A model's samples overshoot theirs a little."""
    if dtype.kind in "biu":
        fitting = [(0, white) for white in (1, 255) if 0 <= values.min() <= values.max() <= white]
        return (0, 255) if dtype == np.uint8 and not values.any() else next(iter(fitting), None)
    low, high = np.percentile(values, (1, 99)) if len(values) else (0, 1)
    if low >= -0.1 and high <= 1.15:
        return 0, 1
    if low >= -1.3 and high <= 1.3:
        return -1, 1
    return (0, 255) if low >= -8 and 32 <= high <= 264 else None


def stretched_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """The range that shows all but the outliers."""
    low, high = np.percentile(values, (0.2, 99.8))
    if low == high:
        low, high = min(values.min(), 0), max(values.max(), 0)
    return float(low), float(high)


def colour(number: int) -> tuple[int, int, int]:
    """The colour of a class or an object, counted from 0."""
    if 0 <= number < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[number]
    hue = number % 2**32 * 0.618033988749895 % 1  # the golden ratio keeps neighbours apart
    red, green, blue = colorsys.hsv_to_rgb(
        hue, (0.85, 0.5)[number % 2], (0.95, 0.8, 0.6)[number % 3]
    )
    return round(255 * red), round(255 * green), round(255 * blue)


def mask_colours(frame: NDArray[Any]) -> Bytes:
    """Id 0 is black. Several channels are one mask per object, unless they are RGB."""
    frame = np.where(np.isfinite(frame), frame, frame.dtype.type(0))
    if frame.shape[-1] == 1:
        ids = np.rint(frame[..., 0]) if frame.dtype.kind == "f" else frame[..., 0]
    elif frame.shape[-1] == 3 and frame.dtype == np.uint8 and frame.max() > 1:
        return frame
    else:
        ids = np.where(frame.any(-1), frame.argmax(-1) + 1, 0)
    found, where = np.unique(ids, return_inverse=True)
    table = [colour(int(each) - 1) if each else (0, 0, 0) for each in found.tolist()]
    return np.array(table, np.uint8)[where.ravel()].reshape(*ids.shape, 3)


def image_colours(frame: NDArray[Any], shown: Range) -> Bytes:
    """Grey or RGB. A last channel beyond those is alpha, drawn over a chequerboard."""
    levels = _levels(frame, shown)
    if frame.shape[-1] in (2, 4):
        rows, columns = np.indices(frame.shape[:2]) // max(max(frame.shape[:2]) // 12, 1)
        board = np.where((rows + columns) % 2, 0.75, 0.95)[..., None]
        levels = board + levels[..., -1:] * (levels[..., :-1] - board)
    return _bytes(levels, np.isfinite(frame).all(-1))


def channel_colours(frame: NDArray[Any], shown: Range) -> Bytes:
    """The first channels side by side, each in grey."""
    levels = _levels(frame, shown)[..., :MAX_CHANNELS]
    height, width, count = levels.shape
    across = math.ceil(math.sqrt(count))
    mosaic = np.zeros((-(-count // across) * (height + 1), across * (width + 1), 3), np.uint8)
    for channel in range(count):
        top, left = channel // across * (height + 1), channel % across * (width + 1)
        grey = _bytes(levels[..., channel, None], np.isfinite(frame[..., channel]))
        mosaic[top : top + height, left : left + width] = grey
    return mosaic[:-1, :-1]


def _levels(frame: NDArray[Any], shown: Range) -> NDArray[np.floating[Any]]:
    dtype = np.result_type(frame.dtype, np.float32)
    black, white = (np.asarray(end, dtype) for end in shown)
    with np.errstate(over="ignore", invalid="ignore"):
        levels: NDArray[np.floating[Any]] = np.nan_to_num((frame - black) / (white - black))
    return levels.clip(0, 1)


def _bytes(levels: NDArray[np.floating[Any]], finite: Any) -> Bytes:
    pixels = np.empty((*levels.shape[:2], 3), np.uint8)
    pixels[...] = np.rint(levels * 255)
    pixels[~finite] = _NOT_FINITE
    return pixels
