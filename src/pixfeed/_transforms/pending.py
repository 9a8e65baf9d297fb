"""Pixels that are yet to be gathered, mirrored and scaled, so that one pass can do it all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._buffers import Allocate
from pixfeed._kernels.pixels import MAX_CHANNELS, Scale, copy_pixels

FLOAT32 = np.dtype(np.float32)


class Pending(NamedTuple):
    """Stands for `source[rows]`, mirrored where `mirror` is set, then scaled."""

    source: NDArray[Any]
    rows: NDArray[np.int64] | None = None  # None: the source is this batch, and is ours to give
    mirror: NDArray[np.bool_] | None = None
    scale: Scale | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype if self.scale is None else FLOAT32

    def mirrored(self, where: NDArray[np.bool_]) -> "Pending":
        return self._replace(mirror=where if self.mirror is None else self.mirror ^ where)

    def compute(self, allocate: Allocate, planar: bool) -> NDArray[Any]:
        """The pixels, channels last. If `planar`, their memory is laid out channels first."""
        source, rows, mirror, scale = self
        untouched = rows is None and mirror is None and scale is None
        if untouched and (channels_first(source) if planar else source).flags.c_contiguous:
            return source
        rows = np.arange(len(source), dtype=np.int64) if rows is None else rows
        out = empty_pixels(allocate, (len(rows), *source.shape[1:]), self.dtype, planar)
        mirror = np.zeros(len(rows), bool) if mirror is None else mirror
        if _kernel_takes(source):
            copy_pixels(_as_clips(source), rows, mirror, scale, _as_clips(out))
        else:
            out[...] = source[rows]
            out[mirror] = out[mirror][..., ::-1, :]
            if scale is not None:
                out -= np.array(scale[0], FLOAT32)
                out /= np.array(scale[1], FLOAT32)
        return out


def empty_pixels(
    allocate: Allocate, shape: tuple[int, ...], dtype: np.dtype[Any], planar: bool
) -> NDArray[Any]:
    """An array of this channels-last shape."""
    if not planar:
        return allocate(shape, dtype)
    *lead, height, width, channels = shape
    planes = allocate((*lead, channels, height, width), dtype)
    return planes.transpose((0, 2, 3, 1) if len(shape) == 4 else (0, 1, 3, 4, 2))


def channels_first(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels.transpose((0, 3, 1, 2) if pixels.ndim == 4 else (0, 1, 4, 2, 3))


def _as_clips(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.ndim == 5 else pixels[:, np.newaxis]


def _kernel_takes(source: NDArray[Any]) -> bool:
    dtype = source.dtype
    plain = dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")
    return plain and source.size > 0 and source.shape[-1] <= MAX_CHANNELS
