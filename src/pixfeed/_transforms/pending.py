"""Pixels that are yet to be gathered, mirrored and scaled, so that one pass can do it all."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Field
from pixfeed._image.crops import Size
from pixfeed._kernels.levels import enlarge
from pixfeed._kernels.pixels import Scale, copy_pixels
from pixfeed._kernels.streaming import take_rows
from pixfeed._transforms.windows import copy_windows, view_windows
from pixfeed._util.buffers import Allocate

FLOAT32 = np.dtype(np.float32)
_NOT_CUT = (
    'resize(crop="random") leaves the cropping to the Loader. Put pf.RandomCrop() first in its '
    'transforms, or keep the centre with crop="cover".'
)


class Uncut(NamedTuple):
    """Images of differing sizes. Until they are cropped, `blank` stands in as their source."""

    images: list[NDArray[Any]]
    blank: NDArray[Any]


class Pending(NamedTuple):
    """Stands for `source[rows]`: faded, mirrored where `mirror` is set, scaled, then enlarged."""

    source: NDArray[Any]
    rows: NDArray[np.int64] | None = None  # None: the source is this batch, and is ours to give
    mirror: NDArray[np.bool_] | None = None
    scale: Scale | None = None
    fade: float = 0.0  # how far each pixel goes toward the mean of its 2x2 block
    zoom: int = 1
    uncut: Uncut | None = None
    scaled_to: np.dtype[Any] = FLOAT32  # or half precision, to which that float32 is rounded

    @classmethod
    def to_be_cut(cls, images: Iterable[NDArray[Any]], field: Field) -> "Pending":
        """For what `Column.each` gives, if RandomCrop is to make rows of `field` from it."""
        kept = [image.copy() if image.flags.writeable else image for image in images]
        blank = np.broadcast_to(np.zeros((), field.dtype), (len(kept), *field.shape))
        return cls(blank, uncut=Uncut(kept, blank))

    @property
    def shape(self) -> tuple[int, ...]:
        count, *frames, height, width, channels = self.source.shape
        count = count if self.rows is None else len(self.rows)
        return (count, *frames, height * self.zoom, width * self.zoom, channels)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype if self.scale is None else self.scaled_to

    def mirrored(self, where: NDArray[np.bool_]) -> "Pending":
        return self._replace(mirror=where if self.mirror is None else self.mirror ^ where)

    def sides(self) -> NDArray[np.int64]:
        """The height and width of each sample."""
        if self.uncut:
            return np.array([image.shape[-3:-1] for image in self.uncut.images], np.int64)
        shape = self.shape
        return np.full((shape[0], 2), shape[-3:-1], np.int64)

    def cropped(self, corners: NDArray[np.int64], size: Size, allocate: Allocate) -> "Pending":
        """The windows at these (top, left), which must lie inside the pixels as they now are."""
        if (self.fade or self.zoom > 1) and not self.uncut:  # both are tied to the whole's grid
            return Pending(self.compute(allocate, False)).cropped(corners, size, allocate)
        if self.mirror is not None:
            corners, room = corners.copy(), self.sides()[:, 1] - size[1]
            corners[:, 1] = np.where(self.mirror, room - corners[:, 1], corners[:, 1])
        if self.uncut:
            if self.source is not self.uncut.blank:
                raise ValueError(_NOT_CUT)
            out = allocate((*self.source.shape[:-3], *size, self.shape[-1]), self.source.dtype)
            copy_windows(self.uncut.images, corners, out)
            return self._replace(source=out, uncut=None)
        rows = np.arange(len(self.source), dtype=np.int64) if self.rows is None else self.rows
        source, rows = view_windows(self.source, rows, corners, size)
        return self._replace(source=source, rows=rows)

    def compute(self, allocate: Allocate, planar: bool) -> NDArray[Any]:
        """The pixels, channels last. If `planar`, their memory is laid out channels first."""
        small = self._at_working_size(allocate, planar)
        if self.zoom == 1:
            return small
        *lead, height, width, channels = small.shape
        shape = (*lead, height * self.zoom, width * self.zoom, channels)
        out = empty_pixels(allocate, shape, small.dtype, planar)
        enlarge(_lines(small, planar), _lines(out, planar))
        return out

    def _at_working_size(self, allocate: Allocate, planar: bool) -> NDArray[Any]:
        source, rows, mirror, scale, fade, _, uncut, _ = self
        if uncut:
            raise ValueError(_NOT_CUT)
        stored = channels_first(source) if planar else source
        if mirror is None and scale is None and not fade and stored.flags.c_contiguous:
            if rows is None:
                return source
            if source.flags.aligned:  # or else `take` would first copy it all
                out = empty_pixels(allocate, (len(rows), *source.shape[1:]), self.dtype, planar)
                take_rows(stored, rows, channels_first(out) if planar else out)
                return out
        rows = np.arange(len(source), dtype=np.int64) if rows is None else rows
        out = empty_pixels(allocate, (len(rows), *source.shape[1:]), self.dtype, planar)
        mirror = np.zeros(len(rows), bool) if mirror is None else mirror
        copy_pixels(_as_clips(source), rows, mirror, scale, fade, _as_clips(out))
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


def by_plane(values: NDArray[Any], planar: bool) -> NDArray[Any]:
    """A contiguous view as (sample, frame, plane, element). Interleaved values are one plane."""
    if not planar or values.shape[-1] == 1 or values.size == 0:
        return values.reshape(len(values), 1, 1, -1)
    height, width, channels = values.shape[-3:]
    return channels_first(values).reshape(len(values), -1, channels, height * width)


def _as_clips(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.ndim == 5 else pixels[:, np.newaxis]


def _lines(pixels: NDArray[Any], planar: bool) -> NDArray[Any]:
    """A contiguous view as (line, x, channel)."""
    width, channels = pixels.shape[-2:]
    return (
        channels_first(pixels).reshape(-1, width, 1)
        if planar
        else pixels.reshape(-1, width, channels)
    )
