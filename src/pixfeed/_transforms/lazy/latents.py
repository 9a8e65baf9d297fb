"""Latents that are yet to be gathered, drawn and scaled, so that one pass can do it all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.latents import draw_latents
from pixfeed._kernels.pixels import MAX_CHANNELS
from pixfeed._kernels.rng import Stream
from pixfeed._transforms.layout import by_plane, empty_pixels
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute
from pixfeed._transforms.lazy.sources import ArrayRows
from pixfeed._transforms.spec import FLOAT32, drawn_dtype
from pixfeed._util.buffers import Allocate


class LazyLatent(NamedTuple):
    """A row of `source` is (mirrors, moments, ...): a mean, and perhaps a deviation.

    `mirror` says whether a sample takes those of the image or of its mirror.
    """

    source: ArrayRows
    rows: NDArray[np.int64]
    mirror: NDArray[np.bool_]
    stream: Stream
    scaling: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None  # shift and scale

    @classmethod
    def of(cls, lazy: LazyBatch, stream: Stream, allocate: Allocate) -> "LazyLatent":
        source, rows = lazy.source, lazy.rows
        if not (
            isinstance(source, ArrayRows)
            and lazy.is_whole_rows
            and source.arrays[0][:1].flags.c_contiguous
        ):
            source, rows = (
                ArrayRows([compute(lazy, allocate)]),
                np.arange(len(rows), dtype=np.int64),
            )
        return cls(source, rows, np.zeros(len(rows), bool), stream)

    @property
    def stored(self) -> NDArray[Any]:
        """Some stored rows, for their shape and dtype."""
        return self.source.arrays[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return drawn_dtype(self.stored.dtype)

    @property
    def is_clip(self) -> bool:
        return len(self.stored.shape[3:]) == 4  # after the rows, mirrors and moments

    def drawn(self, allocate: Allocate, planar: bool) -> LazyBatch | NDArray[Any]:
        """Latents with a height and a width are laid out as pixels are; others stay plain."""
        _, _, moments, *sides = self.stored.shape
        shape, is_grid = (len(self.rows), *sides), len(sides) >= 3
        if self.dtype != FLOAT32:  # tokens
            whole = compute(LazyBatch(self.source, self.rows), allocate)
            out = whole[np.arange(len(whole)), self.mirror.astype(np.intp), 0]
            return LazyBatch.of(out) if is_grid else out
        planar = planar and is_grid and shape[-1] <= MAX_CHANNELS
        out = empty_pixels(allocate, shape, FLOAT32, planar)
        shift, scale = self.scaling or (np.zeros(1, np.float32), np.ones(1, np.float32))
        first = self.stored[0, 0].reshape(moments, -1)
        offsets = self.source.offsets(self.rows) + self.mirror * first.nbytes
        draw_latents(
            self.stream, first, offsets, shift, scale, by_plane(out, planar).swapaxes(2, 3)
        )
        return LazyBatch.of(out) if is_grid else out
