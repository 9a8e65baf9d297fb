"""Decodes the common kinds of PNG and JPEG many at a time. Other files are left to `decode`."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from pixfeed._image import jpeg
from pixfeed._image.decoding import Decoding
from pixfeed._image.png import GREY, MAX_INFLATION, PALETTE, RGB, RGBA, SIGNATURE
from pixfeed._io.packed import Spans
from pixfeed._kernels.jpeg import plain_jpeg_shapes
from pixfeed._kernels.png import DEPTH, HEIGHT, PLACE, START, STOP, WIDTH, decode_pngs
from pixfeed._util.limits import MAX_SIDE

Jobs = NDArray[np.int64]  # a row for each file, as the PNG kernel takes it; a JPEG has no depth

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
    if out.dtype != np.uint8:
        return list(range(count))
    jobs = _survey(files, decoding, channels)
    jobs[(jobs[:, HEIGHT] != height) | (jobs[:, WIDTH] != width), HEIGHT:] = 0
    jobs[:, PLACE] = np.arange(count) * (height * width * channels)
    done = _Decoder(files, jobs, decoding, channels, out.reshape(-1)).run(0, count)
    return [] if all(done) else [i for i in range(count) if not done[i]]


def decode_ahead(files: Spans, decoding: Decoding, channels: int) -> Iterator[NDArray[Any] | None]:
    """The files in turn: a stack of images of one size, or None for one that is left.

    A later stack may overwrite an earlier one.
    """
    jobs = _survey(files, decoding, channels)
    sizes = jobs[:, HEIGHT] * jobs[:, WIDTH] * channels
    starts = np.cumsum(sizes) - sizes
    bounds = np.flatnonzero(np.diff(starts // (_GROUP_PIXELS * channels), prepend=-1, append=-1))
    jobs[:, PLACE] = starts - starts[bounds[:-1]].repeat(np.diff(bounds))
    room = np.empty((jobs[:, PLACE] + sizes).max(initial=0), np.uint8)
    decoder = _Decoder(files, jobs, decoding, channels, room)
    sides = jobs[:, HEIGHT : WIDTH + 1].tolist()
    for first, end in itertools.pairwise(bounds.tolist()):
        place, each = 0, zip(decoder.run(first, end), sides[first:end], strict=True)
        for (done, (height, width)), alike in itertools.groupby(each):
            count = len(list(alike))
            if done:
                yield np.ndarray((count, height, width, channels), np.uint8, room, place)
            else:
                yield from [None] * count
            place += count * height * width * channels


class _Decoder:
    """Threads queue for the GIL between small images, so all other work is done beforehand."""

    def __init__(
        self, files: Spans, jobs: Jobs, decoding: Decoding, channels: int, out: NDArray[np.uint8]
    ) -> None:
        self._files, self._jobs, self._out = files, jobs, out
        self._decoding, self._channels = decoding, channels
        self._is_png = jobs[:, DEPTH] > 0
        self._has_pngs = self._is_png.any()
        self._is_jpeg: list[bool] = ((jobs[:, HEIGHT] > 0) & ~self._is_png).tolist()
        if any(self._is_jpeg):
            stops = jobs[:, PLACE] + jobs[:, HEIGHT] * jobs[:, WIDTH] * channels
            self._contents, self._places = list(files), list(Spans(out, jobs[:, PLACE], stops))

    def run(self, first: int, end: int) -> list[bool]:
        """Decodes each of these files to its place, and says where that worked."""
        done = self._pngs(first, end) if self._has_pngs else [False] * (end - first)
        for i in itertools.compress(range(first, end), self._is_jpeg[first:end]):
            colorspace = jpeg.COLORSPACES[self._decoding.mode]
            try:
                simplejpeg.decode_jpeg(self._contents[i], colorspace, buffer=self._places[i])
            except ValueError:
                continue
            done[i - first] = True
        return done

    def _pngs(self, first: int, end: int) -> list[bool]:
        done = self._is_png[first:end].copy()
        done[done] = decode_pngs(
            *(self._files.buffer, self._jobs[first:end][done], self._channels, self._out),
            ids=self._decoding.mode == "ids",
            on_white=self._decoding.on_white,
        )
        return list(done.tolist())


def _survey(files: Spans, decoding: Decoding, channels: int) -> Jobs:
    """With no places yet. The height and width are 0 unless the file's header suits."""
    jobs = np.zeros((len(files), PLACE + 1), np.int64)
    jobs[:, START], jobs[:, STOP] = files.starts, files.stops
    lengths = files.stops - files.starts
    which = np.flatnonzero((lengths > _HEADER.itemsize) & decoding.suits_batches)
    leads = files.buffer[files.starts[which]]

    if len(pngs := which[leads == SIGNATURE[0]]):
        headers = files.buffer[files.starts[pngs, None] + np.arange(_HEADER.itemsize)]
        headers = headers.reshape(-1).view(_HEADER)
        suits = _suitable_pngs(headers, lengths[pngs], decoding, channels)
        found = [headers[name] for name in ("height", "width", "depth", "colour")]
        jobs[pngs, HEIGHT:PLACE] = (np.array(found) * suits).T

    jpegs = which[leads == jpeg.SIGNATURE[0]]
    if len(jpegs) > 1 and decoding.mode != "ids":  # one is not worth compiling a kernel for
        height, width, components = plain_jpeg_shapes(
            files.buffer, files.starts[jpegs], files.stops[jpegs]
        ).T
        suits = (components == 1) | ((components == 3) & (decoding.mode != "L"))
        most = np.minimum(lengths[jpegs] * jpeg.PIXELS_PER_BYTE, decoding.max_pixels)
        suits &= height * width <= most
        jobs[jpegs, HEIGHT], jobs[jpegs, WIDTH] = height * suits, width * suits
    return jobs


def _suitable_pngs(
    headers: NDArray[Any], lengths: NDArray[np.int64], decoding: Decoding, channels: int
) -> NDArray[np.bool_]:
    pixels = headers["height"].astype(np.uint64) * headers["width"]
    suits = _kinds(channels, decoding.mode == "ids")[headers["colour"], headers["depth"]]
    suits &= (headers["opening"] == _OPENING) & (headers["methods"] == b"")  # all three are 0
    suits &= (pixels > 0) & (pixels <= decoding.max_pixels)
    suits &= np.maximum(headers["height"], headers["width"]) <= MAX_SIDE
    # Memory is taken before any checksum is checked, so only for as much as the file could fill.
    suits &= pixels * headers["depth"] <= lengths * (8 * MAX_INFLATION)
    return np.asarray(suits)


@functools.cache
def _kinds(channels: int, ids: bool) -> NDArray[np.bool_]:
    """By colour type and depth, whether the kernel can give these channels."""
    kinds = np.zeros((256, 256), np.bool_)
    kinds[GREY, [1, 2, 4, 8]] = channels == 1 or not ids
    kinds[PALETTE, [1, 2, 4, 8]] = channels == 1 if ids else channels > 1
    kinds[RGB, 8] = channels == 3
    kinds[RGBA, 8] = channels == 4 or (channels == 3 and not ids)
    return kinds
