"""Another column's rows, stacked as the frames of clips."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Bucketing, Column, Field, Rows
from pixfeed._dataset.selection import Selection
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy


class Cuts(NamedTuple):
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


class ClipColumn(Column):
    """A row gains a first axis, time."""

    def __init__(self, inner: Column, cuts: Cuts) -> None:
        self.field = Field((cuts.length, *inner.field.shape), inner.field.dtype)
        self.kind = inner.kind
        self.rows_per_chunk = max(1, inner.rows_per_chunk // cuts.length)
        self._inner = inner
        self._cuts = cuts

    def __len__(self) -> int:
        return self._cuts.starts.length

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        frames = self._cuts.frames(rows)
        self._inner.read_into(frames, out.reshape(len(frames), *out.shape[2:]))

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        for frames in self._cuts.frames(rows).reshape(-1, self._cuts.length):
            for t, frame in enumerate(self._inner.each(frames)):
                if t == 0:
                    clip = np.empty((len(frames), *frame.shape), frame.dtype)
                elif frame.shape != clip.shape[1:]:
                    first, odd = (self._inner.name(int(frames[i])) for i in (0, t))
                    raise DataError(
                        f"The frames of a clip differ in size, such as {first} and {odd}. Call "
                        "resize before clips."
                    )
                clip[t] = frame
            yield clip

    def name(self, row: int) -> str:
        return f"the clip from {self._inner.name(self._first_frame(row))}"

    def sized_like(self, row: int) -> Column:
        return ClipColumn(self._inner.sized_like(self._first_frame(row)), self._cuts)

    def bucketing(self) -> Bucketing | None:
        return self._bucketing

    def uncut(self) -> Column | None:
        whole = self._inner.uncut()
        return None if whole is None else ClipColumn(whole, self._cuts)

    def fingerprint(self) -> str:
        order, starts, length = self._cuts
        return digest(self._inner.fingerprint(), order.fingerprint(), starts.fingerprint(), length)

    def source_version(self) -> str:
        return self._inner.source_version()

    @lazy
    def _bucketing(self) -> Bucketing | None:
        frames = self._inner.bucketing()
        return frames and frames.take(self._cuts.nth_frames(0).all_rows())

    def _first_frame(self, row: int) -> int:
        return self._cuts.nth_frames(0).row(row)
