"""Decodes the common kinds of PNG and JPEG many at a time. Other files are left to `decode`."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._image import jpeg
from pixfeed._image.decoders import CREDIBLE_PIXELS
from pixfeed._image.decoding import Decoding
from pixfeed._image.edits import Edits, Numbers, runs_within
from pixfeed._image.png import GREY, MAX_INFLATION, PALETTE, RGB, RGBA, SIGNATURE
from pixfeed._io.packed import Spans
from pixfeed._kernels.images import DRAFT, LENGTH, ORIENTATION, SOURCE, STRIDE, TARGET
from pixfeed._kernels.jpeg import plain_jpeg_headers
from pixfeed._kernels.png import HEIGHT, PLACE, START, STOP, WIDTH, decode_pngs
from pixfeed._util.limits import MAX_SIDE

GROUP_PIXELS = 1 << 21  # how many are decoded ahead of their use
_OPENING = SIGNATURE + b"\0\0\0\x0dIHDR"
_HEADER = np.dtype(
    {
        "names": ["opening", "width", "height", "depth", "colour", "methods"],
        "formats": ["S16", ">u4", ">u4", "u1", "u1", "S3"],
    }
)


class ImageFiles:
    """A batch of files, with what their headers say.

    `sizes` has each upright height and width, or zeros for a file that is left to `decode`.
    """

    def __init__(
        self, files: Spans, decoding: Decoding, channels: int, resized: bool = False
    ) -> None:
        self.files, self.sizes = files, np.zeros((len(files), 2), np.int64)
        self._decoding, self._channels = decoding, channels
        self._lengths = files.stops - files.starts
        which = np.flatnonzero((self._lengths > _HEADER.itemsize) & decoding.suits_batches)
        leads = files.buffer[files.starts[which]]
        self._pngs, self._jpegs = which[leads == SIGNATURE[0]], which[leads == jpeg.SIGNATURE[0]]
        if len(self._pngs):
            self._read_png_headers()
        if len(files) == 1 and not resized:  # it is not worth compiling a kernel for
            self._jpegs = self._jpegs[:0]
        if len(self._jpegs):
            self._read_jpeg_headers()

    def credible_sizes(self) -> Numbers:
        """`sizes`, with zeros also where `image_size` would look closer."""
        sizes, jpegs = self.sizes.copy(), self._jpegs
        endings = self.files.buffer[self.files.stops[jpegs, np.newaxis] + np.arange(-2, 0)]
        is_whole = (endings == (0xFF, 0xD9)).all(axis=1)
        is_credible = sizes[jpegs].prod(axis=1) <= CREDIBLE_PIXELS * self._lengths[jpegs]
        sizes[jpegs[~(is_whole & is_credible)]] = 0
        if len(self._pngs):
            sizes[self._pngs[~self._decode_pngs(self._png_jobs, None)]] = 0
        return sizes

    def edit(self, edits: Edits, places: Numbers) -> Numbers:
        """Decodes the files at these rising places and makes their edits. Lists those it left."""
        left = np.zeros(len(self.files), np.bool_)
        left[places] = True
        for found, decode in (self._jpegs, self._edit_jpegs), (self._pngs, self._edit_pngs):
            if len(chosen := np.flatnonzero(left[found])) and edits.out.dtype == np.uint8:
                own = edits if len(chosen) == len(left) else edits.take(found[chosen])
                left[found[chosen]] = ~decode(own, chosen)
        return np.flatnonzero(left)

    def _read_png_headers(self) -> None:
        files, pngs = self.files, self._pngs
        headers = files.buffer[files.starts[pngs, None] + np.arange(_HEADER.itemsize)]
        headers = headers.reshape(-1).view(_HEADER)
        suits = _suitable_pngs(headers, self._lengths[pngs], self._decoding, self._channels)
        jobs = np.zeros((len(pngs), PLACE + 1), np.int64)
        jobs[:, START], jobs[:, STOP] = files.starts[pngs], files.stops[pngs]
        jobs[:, HEIGHT:PLACE].T[:] = [headers[n] for n in ("height", "width", "depth", "colour")]
        self._pngs, self._png_jobs = pngs[suits], jobs[suits]
        self.sizes[self._pngs] = self._png_jobs[:, HEIGHT : WIDTH + 1]

    def _read_jpeg_headers(self) -> None:
        files, jpegs, decoding = self.files, self._jpegs, self._decoding
        headers = plain_jpeg_headers(files.buffer, files.starts[jpegs], files.stops[jpegs])
        height, width, components, orientation = headers.T
        if decoding.plain_convert:
            orientation[:] = 1
        most = np.minimum(self._lengths[jpegs] * jpeg.PIXELS_PER_BYTE, decoding.max_pixels)
        suits = (components == 1) | ((components == 3) & (decoding.mode != "L"))
        suits &= (height * width > 0) & (height * width <= most) & (decoding.mode != "ids")
        self._jpegs, headers = jpegs[suits], headers[suits]
        self._orientations = headers[:, 3]
        is_turned = self._orientations[:, np.newaxis] > 4
        self.sizes[self._jpegs] = np.where(is_turned, headers[:, 1::-1], headers[:, :2])

    def _edit_jpegs(self, edits: Edits, chosen: Numbers) -> NDArray[np.bool_]:
        places = self._jpegs[chosen]
        sizes = self.sizes[places]
        scales = edits.draft_scales(sizes)
        jobs, done = edits.plan(-(-sizes // scales[:, np.newaxis]), scales)
        jobs[:, SOURCE] = self.files.buffer.ctypes.data + self.files.starts[places]
        jobs[:, LENGTH], jobs[:, ORIENTATION] = self._lengths[places], self._orientations[chosen]
        jobs[:, DRAFT] = scales
        done[done] = edits.run(jobs if done.all() else jobs[done], decodes=True)
        return done

    def _edit_pngs(self, edits: Edits, chosen: Numbers) -> NDArray[np.bool_]:
        pngs = self._png_jobs[chosen]
        sizes = pngs[:, HEIGHT : WIDTH + 1]
        jobs, done = edits.plan(sizes)
        if edits.resizing is None and edits.corners is None:  # straight to their places
            pngs[:, PLACE] = jobs[:, TARGET] - edits.out.ctypes.data
            done[done] = self._decode_pngs(pngs[done], edits.out)
            return done
        lengths = sizes.prod(axis=1) * self._channels * done
        for group in runs_within(lengths, GROUP_PIXELS * self._channels):
            room, some = Spans.allocate(lengths[group]), done[group]
            pngs[group, PLACE] = room.starts
            jobs[group, SOURCE] = room.buffer.ctypes.data + room.starts
            jobs[group, STRIDE] = sizes[group, 1] * self._channels
            some[some] = self._decode_pngs(pngs[group][some], room.buffer)
            edits.run(jobs[group][some])
        return done

    def _decode_pngs(self, jobs: Numbers, out: NDArray[np.uint8] | None) -> NDArray[np.bool_]:
        options = {"ids": self._decoding.mode == "ids", "on_white": self._decoding.on_white}
        return decode_pngs(self.files.buffer, jobs, self._channels, out, **options)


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
