"""Decodes the common kinds of PNG and JPEG many at a time. Other files are left to `decode`."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from pixfeed._images import jpeg
from pixfeed._images.decoding import Decoding
from pixfeed._images.png import GREY, MAX_INFLATION, PALETTE, RGB, RGBA, SIGNATURE
from pixfeed._kernels.jpeg import plain_jpeg_shapes
from pixfeed._kernels.png import decode_pngs
from pixfeed._limits import MAX_PIXELS, MAX_SIDE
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
    left = np.ones(len(out), np.bool_)
    if out.dtype == np.uint8:
        left[_fill_pngs(files, decoding, out)] = False
        if left.any() and decoding.mode != "ids":
            left[_fill_jpegs(files, decoding.mode, out)] = False
    return np.flatnonzero(left).tolist()


def decode_ahead(files: Spans, decoding: Decoding, channels: int) -> Iterator[NDArray[Any] | None]:
    """Each file's picture at its own size, or else None."""
    which, headers = _survey_pngs(files, decoding, channels)
    sizes = headers["height"].astype(np.int64) * headers["width"] * channels
    starts = np.cumsum(sizes) - sizes
    firsts = np.flatnonzero(np.diff(starts // (_GROUP_PIXELS * channels), prepend=-1))
    given = 0
    for group in itertools.starmap(slice, itertools.pairwise([*firsts, len(which)])):
        places, out = starts[group] - starts[group.start], np.empty(sizes[group].sum(), np.uint8)
        done = _run_pngs(files, which[group], headers[group], places, channels, decoding, out)
        found = which[group], headers["height"][group], headers["width"][group], places
        for i, height, width, place in np.stack(found, axis=1)[done].tolist():
            yield from [None] * (i - given)
            yield np.ndarray((height, width, channels), np.uint8, out, place)
            given = i + 1
    yield from [None] * (len(files) - given)


def _fill_pngs(files: Spans, decoding: Decoding, out: NDArray[np.uint8]) -> NDArray[np.int64]:
    _, height, width, channels = out.shape
    which, headers = _survey_pngs(files, decoding, channels)
    fits = (headers["height"] == height) & (headers["width"] == width)
    which, headers = which[fits], headers[fits]
    places = which * (height * width * channels)
    done = _run_pngs(files, which, headers, places, channels, decoding, out.reshape(-1))
    return np.asarray(which[done])


def _fill_jpegs(files: Spans, mode: str, out: NDArray[np.uint8]) -> list[int]:
    which = _starting_with(files, jpeg.SIGNATURE)
    if len(which) < 2:  # not worth compiling a kernel for
        return []
    shapes = plain_jpeg_shapes(files.buffer, files.starts[which], files.stops[which])
    fits = (shapes[:, 0] == out.shape[1]) & (shapes[:, 1] == out.shape[2])
    fits &= (shapes[:, 2] == 1) | ((shapes[:, 2] == 3) & (mode != "L"))
    # Threads queue for the GIL between small pictures, so all other work is done beforehand.
    contents, places, colorspace = list(files), list(out), jpeg.COLORSPACES[mode]
    done = []
    for i in which[fits].tolist():
        try:
            simplejpeg.decode_jpeg(contents[i], colorspace, buffer=places[i])
        except ValueError:
            continue
        done.append(i)
    return done


def _starting_with(files: Spans, signature: bytes) -> NDArray[np.int64]:
    """Which files begin like this signature, and are longer than a PNG's header."""
    which = np.flatnonzero(files.stops - files.starts > _HEADER.itemsize)
    return np.asarray(which[files.buffer[files.starts[which]] == signature[0]])


def _survey_pngs(
    files: Spans, decoding: Decoding, channels: int
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Which files have a header that suits the PNG kernel, and those headers."""
    which = _starting_with(files, SIGNATURE)
    headers = files.buffer[files.starts[which, None] + np.arange(_HEADER.itemsize)]
    headers = headers.reshape(-1).view(_HEADER)
    pixels = headers["height"].astype(np.uint64) * headers["width"]
    suits = _kinds(channels, decoding.mode == "ids")[headers["colour"], headers["depth"]]
    suits &= (headers["opening"] == _OPENING) & (headers["methods"] == b"")  # all three are 0
    suits &= (pixels > 0) & (pixels <= MAX_PIXELS)
    suits &= np.maximum(headers["height"], headers["width"]) <= MAX_SIDE
    # Memory is taken before any checksum is checked, so only for as much as the file could fill.
    suits &= pixels * headers["depth"] <= (files.stops - files.starts)[which] * (8 * MAX_INFLATION)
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


def _run_pngs(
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
