"""Chooses a picture's decoder by its content. Every decoder gives the same bytes."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._images import jpeg, pillow, png
from pixfeed._images.decoding import MAX_PIXELS, Decoding
from pixfeed._kernels.png import decode_pngs
from pixfeed._storage.packed import Spans

_GROUP_PIXELS = 1 << 20  # how many are decoded ahead of their use
_PNG_SIZE = struct.Struct(">16xII").unpack_from


def picture_size(data: memoryview, decoding: Decoding) -> tuple[int, int]:
    """The height and width that `decode` gives, without decoding. Damage may go unnoticed."""
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.size(data, decoding)
    if data[:8] == png.SIGNATURE:
        return png.size(data, decoding)
    return pillow.size(data, decoding)


def decode(data: memoryview, decoding: Decoding, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Any picture as (height, width, channels), with any strides.

    The result is `out`, a contiguous array for this mode, if the decoder could fill that directly.
    """
    if data[:3] == jpeg.SIGNATURE:
        return jpeg.decode(data, decoding, out)
    if data[:8] == png.SIGNATURE:
        return png.decode(data, decoding)
    return pillow.decode(data, decoding)


def decode_batch(files: Spans, decoding: Decoding, out: NDArray[Any]) -> list[int]:
    """Fills `out[i]` for each file that can be done in bulk. Gives those left for `decode`."""
    count, height, width, channels = out.shape
    if out.dtype != np.uint8 or not _may_hold_png(files):
        return list(range(count))
    jobs = np.empty((count, 5), np.int64)
    jobs[:, 0], jobs[:, 1], jobs[:, 2:4] = files.starts, files.stops, (height, width)
    jobs[:, 4] = np.arange(count) * (height * width * channels)
    done = _run(files, jobs, channels, decoding, out.reshape(-1))
    return [] if done.all() else np.flatnonzero(~done).tolist()


def decode_ahead(files: Spans, decoding: Decoding, channels: int) -> Iterator[NDArray[Any] | None]:
    """Each picture at its own size, or None if it is left for `decode`."""
    if not _may_hold_png(files):
        yield from [None] * len(files)
        return
    jobs: list[tuple[int, ...]] = []
    filled = 0
    for i, data in enumerate(files):
        width, height = _PNG_SIZE(data) if len(data) > 24 and data[:8] == png.SIGNATURE else (0, 0)
        if not 0 < height * width <= MAX_PIXELS:
            height = width = 0
        start = int(files.starts[i])
        jobs.append((start, start + len(data) * (height > 0), height, width, filled))
        filled += height * width * channels
        if filled >= _GROUP_PIXELS * channels or i == len(files) - 1:
            out = np.empty(filled, np.uint8)
            done = _run(files, np.array(jobs, np.int64), channels, decoding, out).tolist()
            for (_, _, height, width, place), ready in zip(jobs, done, strict=True):
                shape = height, width, channels
                yield np.ndarray(shape, np.uint8, out, place) if ready else None
            jobs, filled = [], 0


def _may_hold_png(files: Spans) -> bool:
    """If not, the kernel need not even be compiled."""
    firsts = files.buffer[files.starts[files.stops > files.starts]]
    return png.SIGNATURE[0] in firsts.tobytes()


def _run(
    files: Spans, jobs: NDArray[np.int64], channels: int, decoding: Decoding, out: NDArray[np.uint8]
) -> NDArray[np.bool_]:
    ids, on_white = decoding.mode == "ids", not decoding.plain_convert
    return decode_pngs(files.buffer, jobs, channels, out, ids=ids, on_white=on_white)
