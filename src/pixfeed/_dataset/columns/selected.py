"""Another column's rows in another order, one by one or as the frames of clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._dataset.selection import Selection
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch, frames_differ
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest
from pixfeed._util.lazy import lazy


class SelectedColumn(WrapperColumn):
    """Lines a column up with others. A view of a whole Table needs none."""

    def __init__(self, inner: Column, selection: Selection) -> None:
        super().__init__(inner)
        self.selection = selection
        self.rows_per_chunk = 1

    def __len__(self) -> int:
        return self.selection.length

    def fetch(self, rows: Rows) -> LazyBatch:
        return self.inner.fetch(self.selection(rows))

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self.inner.byte_ranges(self.selection(rows))

    def name(self, row: int) -> str:
        return self.inner.name(self.selection.row(row))

    def sizes(self, rows: Rows) -> Sizes:
        return self.inner.sizes(self.selection(rows))

    def lengths(self, rows: Rows) -> Rows:
        if not self.spec.length_varies:
            return super().lengths(rows)
        return self.inner.lengths(self.selection(rows))

    def timeline(self, row: int) -> Timeline | None:
        return self.inner.timeline(self.selection.row(row))

    @lazy
    def buckets(self) -> BucketIndex | None:
        return self.inner.buckets and self.inner.buckets.take(self.selection.all_rows())

    def lower_levels(self) -> Sequence[Column]:
        return [SelectedColumn(level, self.selection) for level in self.inner.lower_levels()]

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), self.selection.fingerprint())


def selected(column: Column, selection: Selection) -> Column:
    return SelectedColumn(column, selection) if selection.steps else column


class ClipWindows(NamedTuple):
    """Clip i is the `length` rows of `order` from `starts(i)` on."""

    order: Selection
    starts: Selection
    length: int

    def frames(self, clips: Rows) -> Rows:
        """The rows of these clips, end to end."""
        return self.order((self.starts(clips)[:, None] + np.arange(self.length)).ravel())

    def nth_frames(self, n: int) -> Selection:
        """One row of each clip."""
        shift = range(n, self.order.length)
        return Selection(self.starts.length, (*self.starts.steps, shift, *self.order.steps))


class ClipColumn(SelectedColumn):
    """A row gains a first axis, time. It has the size and the bucket of its first frame."""

    def __init__(self, inner: Column, windows: ClipWindows) -> None:
        super().__init__(inner, windows.nth_frames(0))
        self.spec = inner.spec._replace(shape=(windows.length, *inner.spec.shape))
        self.rows_per_chunk = max(1, inner.rows_per_chunk // windows.length)
        self._windows = windows

    def fetch(self, rows: Rows) -> LazyBatch:
        frames = self._windows.frames(rows)
        clips = self.inner.fetch(frames).as_clips(self._windows.length)
        if self.inner.buckets:  # now, since a transform may take only some of the frames
            frames = frames.reshape(len(rows), -1)
            buckets = self.inner.buckets.of_row[frames]
            if len(odd := np.argwhere(buckets != buckets[:, :1])):
                first, other = frames[odd[0, 0], [0, odd[0, 1]]].tolist()
                raise frames_differ(self.inner.name(first), self.inner.name(other))
        return clips

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self.inner.byte_ranges(self._windows.frames(rows))

    def name(self, row: int) -> str:
        return f"the clip from {super().name(row)}"

    def lower_levels(self) -> Sequence[Column]:
        return ()

    def fingerprint(self) -> str:
        order, starts, length = self._windows
        return digest(self.inner.fingerprint(), order.fingerprint(), starts.fingerprint(), length)
