"""The description of one field of a batch. Editing it touches no pixel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.crops import Size
from pixfeed._image.resizing import Resizing
from pixfeed._kernels.pixels import Scale
from pixfeed._transforms.lazy.sources import Array, ArrayRows, Sizes, Source
from pixfeed._transforms.spec import FLOAT32, Rows
from pixfeed._util.errors import DataError, Message, Option


class Window(NamedTuple):
    corners: Rows  # each sample's top and left, before any mirroring
    size: Size


class Reference(NamedTuple):
    """The row whose size all others must have."""

    name: str
    size: Size


class LazyBatch(NamedTuple):
    """Stands for some rows of `source` after the edits below, which apply in that order.

    `boxes` and `targets` have an entry for each of `rows`; the others, for each sample. Columns
    make only the edits up to `targets`; the rest are the transforms'.
    """

    source: Source
    rows: Rows  # (B,); or (B, T) where each frame of a clip is a row of the source
    reference: Reference | None = None  # for a source whose rows may vary in size
    frames: Rows | None = None  # (B, T): the frames to take of each row. A still has frame 0.
    boxes: Rows | None = None  # the part of each row that is resized: left, top, right, bottom
    resizing: Resizing | None = None
    targets: Sizes | None = None  # each row's own size to resize to, in place of `resizing.size`
    window: Window | None = None
    fade: float = 0.0  # how far each pixel goes toward the mean of its 2x2 block
    mirror: NDArray[np.bool_] | None = None
    scale: Scale | None = None
    scaled_dtype: np.dtype[Any] = FLOAT32  # or half precision, to which that float32 is rounded
    zoom: int = 1  # how often each pixel is repeated, down and across
    owned: bool = False  # the source is one array of just these rows, and may be given away

    @classmethod
    def of(cls, values: Array) -> "LazyBatch":
        """For a batch that is computed already."""
        return cls(ArrayRows([values]), np.arange(len(values), dtype=np.int64), owned=True)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Of the result, with None for the sides that vary or are not yet known."""
        shape = self.source.shape
        if self.frames is not None:
            shape = (self.frames.shape[1], *shape[-3:])
        if size := self._size():
            height, width = (side and side * self.zoom for side in size)
            shape = (*shape[:-3], height, width, shape[-1])
        return (*self.rows.shape, *shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype if self.scale is None else self.scaled_dtype

    @property
    def is_whole_rows(self) -> bool:
        """Whether a column's batch is simply rows of its source."""
        is_edited = self.reference or self.resizing or self.window or self.frames is not None
        return not is_edited and self.rows.ndim == 1

    @property
    def can_be_resized(self) -> bool:
        """Whether it has no edit that comes after a resize, and no resize."""
        edits = self.resizing, self.window, self.mirror, self.scale
        return all(edit is None for edit in edits) and not self.fade and self.zoom == 1

    def name(self, sample: int) -> str:
        """For messages."""
        prefix = "the clip from " * (self.rows.ndim == 2)
        return prefix + self.source.name(int(self.rows[sample].flat[0]))

    def sizes(self) -> Sizes:
        """Each sample's height and width. For image files, it reads the headers."""
        if None not in (size := self.shape[-3:-1]):
            return np.full((len(self.rows), 2), size, np.int64)
        sizes = self.source.sizes(self.rows.ravel()) if self.targets is None else self.targets
        sizes = sizes.reshape(len(self.rows), -1, 2)
        if len(odd := np.argwhere((sizes != sizes[:, :1]).any(axis=2))):
            raise self.frames_differ(*odd[0])
        return sizes[:, 0]

    def lengths(self) -> Rows:
        """How many frames each of these clips has."""
        if (length := self.shape[-4]) is None:
            return self.source.lengths(self.rows)
        return np.full(len(self.rows), length, np.int64)

    def take(self, samples: Rows | slice) -> "LazyBatch":
        arrays = {
            name: values[samples]
            for name in ("rows", "frames", "boxes", "targets", "mirror")
            if (values := getattr(self, name)) is not None
        }
        window = self.window and self.window._replace(corners=self.window.corners[samples])
        return self._replace(**arrays, window=window, owned=False)

    def as_clips(self, length: int) -> "LazyBatch":
        """Every `length` stills as one sample."""
        arrays = {n: v.reshape(-1, length, *v.shape[1:]) for n, v in self._by_row().items()}
        return self._replace(**arrays, owned=False)

    def as_stills(self) -> "LazyBatch":
        """Each row of the source as a sample of its own."""
        if self.rows.ndim == 1:
            return self
        stills = self.take(np.arange(len(self.rows)).repeat(self.rows.shape[1]))
        return stills._replace(
            **{n: v.reshape(-1, *v.shape[2:]) for n, v in self._by_row().items()}
        )

    def with_frames(self, frames: Rows) -> "LazyBatch":
        """Takes these frames, (B, T), of each sample."""
        samples = np.arange(len(frames))[:, np.newaxis]
        if self.rows.ndim == 2:
            return self._replace(**{n: v[samples, frames] for n, v in self._by_row().items()})
        return self._replace(frames=frames if self.frames is None else self.frames[samples, frames])

    def resized(
        self, resizing: Resizing, targets: Sizes | None = None, boxes: Rows | None = None
    ) -> "LazyBatch":
        """For a batch that is not resized or cropped yet."""
        assert self.resizing is None
        assert self.window is None
        if targets is not None and len(targets) and (targets == targets.flat[:2]).all():
            height, width = targets.flat[:2].tolist()
            resizing, targets = resizing._replace(size=(height, width)), None
        return self._replace(resizing=resizing, targets=targets, boxes=boxes)

    def cropped(self, corners: Rows, size: Size) -> "LazyBatch":
        """Keeps a window at each sample's (top, left). For a batch with no fade and no zoom."""
        if self.mirror is not None:
            corners, room = corners.copy(), self.sizes()[:, 1] - size[1]
            corners[:, 1] = np.where(self.mirror, room - corners[:, 1], corners[:, 1])
        if self.window is not None:
            corners = corners + self.window.corners
        return self._replace(window=Window(corners, size))

    def mirrored(self, where: NDArray[np.bool_]) -> "LazyBatch":
        return self._replace(mirror=where if self.mirror is None else self.mirror ^ where)

    def frames_differ(self, sample: int, frame: int) -> DataError:
        return frames_differ(*(self.source.name(int(self.rows[sample, t])) for t in (0, frame)))

    def _size(self) -> tuple[int | None, int | None] | None:
        """The height and width before any zoom, unless they are simply the source's."""
        if self.window is not None:
            return self.window.size
        if self.resizing is not None:
            return self.resizing.canvas if self.targets is None else (None, None)
        if self.reference is not None:
            return self.reference.size
        return self.source.shape[-3:-1] if self.zoom > 1 else None

    def _by_row(self) -> dict[str, Any]:
        arrays = {"rows": self.rows, "boxes": self.boxes, "targets": self.targets}
        return {name: values for name, values in arrays.items() if values is not None}


def frames_differ(first: str, other: str) -> DataError:
    return DataError(
        f"The frames of a clip differ in size, such as {first} and {other}. Call resize before "
        "clips."
    )


def check_one_length(lengths: Rows, name: Callable[[int], str]) -> None:
    """For the clips of one batch. `name` takes a place in it."""
    for odd in np.flatnonzero(lengths != lengths[0]).tolist():
        problem = f"The clips differ in length: {name(0)} has {lengths[0]:,} frames, but"
        remedy = "{} has {}. Cut them with {}, or give a Loader pf.Frames."
        clips = Option("clips", lengths.min(), f"data.clips({lengths.min()})")
        raise DataError(Message(problem, remedy, name(odd), f"{lengths[odd]:,}", clips))


def sizes_differ(reference: Reference, name: str, size: tuple[int, ...]) -> DataError:
    height, width = reference.size
    side = min(height, width)
    return DataError(
        Message(
            f"The images differ in size: {reference.name} is {width}x{height}, but {name} is "
            f"{size[1]}x{size[0]}.",
            "Give them one size, as in {}.",
            Option("resize", side, f"data.resize({side})"),
        )
    )
