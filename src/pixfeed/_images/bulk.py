"""Decodes the common kinds of PNG many at a time, and leaves the other files to `decode`."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._images.decoding import MAX_PIXELS, Decoding
from pixfeed._images.png import GREY, PALETTE, RGB, RGBA, SIGNATURE
from pixfeed._kernels.png import decode_pngs
from pixfeed._storage.packed import Spans

_GROUP_PIXELS = 1 << 20  # how many are decoded ahead of their use
_OPENING = SIGNATURE + b"\0\0\0\x0dIHDR"
_HEADER = np.dtype(
    {
        "names": ["opening", "width", "height", "depth", "colour", "methods"],
        "formats": ["S16", ">u4", ">u4", "u1", "u1", "S3"],
    }
)


def decode_batch(files: Spans, decoding: Decoding, out: NDArray[Any]) -> list[int]:
    """Fills `out[i]` for the files that it can, and lists the others."""
    count, height, width, channels = out.shape
    which, headers = _survey(files, decoding, channels)
    if out.dtype != np.uint8 or not len(which):
        return list(range(count))
    fits = (headers["height"] == height) & (headers["width"] == width)
    which, left = which[fits], np.ones(count, np.bool_)
    places = which * (height * width * channels)
    left[which] = ~_run(files, which, headers[fits], places, channels, decoding, out.reshape(-1))
    return np.flatnonzero(left).tolist()


def decode_ahead(files: Spans, decoding: Decoding, channels: int) -> Iterator[NDArray[Any] | None]:
    """Each file's picture at its own size, or else None."""
    which, headers = _survey(files, decoding, channels)
    sizes = headers["height"].astype(np.int64) * headers["width"] * channels
    starts = np.cumsum(sizes) - sizes
    firsts = np.flatnonzero(np.diff(starts // (_GROUP_PIXELS * channels), prepend=-1))
    given = 0
    for group in itertools.starmap(slice, itertools.pairwise([*firsts, len(which)])):
        places, out = starts[group] - starts[group.start], np.empty(sizes[group].sum(), np.uint8)
        done = _run(files, which[group], headers[group], places, channels, decoding, out)
        found = which[group], headers["height"][group], headers["width"][group], places
        for i, height, width, place in np.stack(found, axis=1)[done].tolist():
            yield from [None] * (i - given)
            yield np.ndarray((height, width, channels), np.uint8, out, place)
            given = i + 1
    yield from [None] * (len(files) - given)


def _survey(
    files: Spans, decoding: Decoding, channels: int
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Which files have a header that suits the kernel, and those headers."""
    which = np.flatnonzero(files.stops - files.starts > _HEADER.itemsize)
    which = which[files.buffer[files.starts[which]] == SIGNATURE[0]]
    headers = files.buffer[files.starts[which, None] + np.arange(_HEADER.itemsize)]
    headers = headers.reshape(-1).view(_HEADER)
    pixels = headers["height"].astype(np.uint64) * headers["width"]
    suits = _kinds(channels, decoding.mode == "ids")[headers["colour"], headers["depth"]]
    suits &= (headers["opening"] == _OPENING) & (headers["methods"] == b"")  # all three are 0
    suits &= (pixels > 0) & (pixels <= MAX_PIXELS)
    return which[suits], headers[suits]


@functools.cache
def _kinds(channels: int, ids: bool) -> NDArray[np.bool_]:
    """By colour type and depth, whether the kernel can give these channels."""
    kinds = np.zeros((256, 256), np.bool_)
    kinds[GREY, [1, 2, 4, 8]] = channels == 1 or not ids
    kinds[PALETTE, [1, 2, 4, 8]] = channels == 1 if ids else channels > 1
    kinds[RGB, 8] = channels == 3
    kinds[RGBA, 8] = channels == 4 or (channels == 3 and not ids)
    return kinds


def _run(
    files: Spans,
    which: NDArray[np.int64],
    headers: NDArray[Any],
    places: NDArray[np.int64],
    channels: int,
    decoding: Decoding,
    out: NDArray[np.uint8],
) -> NDArray[np.bool_]:
    kind = (headers[name] for name in ("height", "width", "depth", "colour"))
    jobs = np.stack([files.starts[which], files.stops[which], *kind, places], axis=1)
    ids, on_white = decoding.mode == "ids", not decoding.plain_convert
    return decode_pngs(files.buffer, jobs, channels, out, ids=ids, on_white=on_white)
