"""`data.clips` on rows that have frames already: videos, and arrays of clips."""

import functools
import posixpath
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.columns.videos import VideoClipColumn, VideoFileColumn, VideoWindows
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Table, main_image
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError, Message, Option, warn
from pixfeed._util.limits import MAX_FRAMES


def video_clips(
    table: Table, lengths: Sequence[int], step: int | None, fps: Fraction | None, drop_short: bool
) -> Table:
    """Each video gives clips of the longest of `lengths` that fits; with none, all its frames.

    A video that cannot be read gives one clip, which is a bad row.
    """
    videos = _Videos(table, fps)
    available = videos.available
    chosen = available.copy()
    if lengths:
        chosen = np.array([0, *sorted(lengths)])[np.sort(lengths).searchsorted(available, "right")]
        if len(lengths) > 1:  # there are buckets, so stills can have their own
            chosen[available == 1] = 1
        videos.report_short((chosen == 0) & (available > 0), min(lengths), drop_short)
    steps = np.maximum(chosen, 1) if step is None else np.full_like(chosen, min(step, 1 << 62))
    counts = np.where(chosen > 0, (available - chosen) // steps + 1, available == 0)
    usual = np.bincount(chosen[chosen > 0]).argmax() if chosen.any() else min(lengths, default=1)
    chosen[available == 0] = usual

    places = np.arange(len(counts)).repeat(counts)
    within = np.arange(len(places)) - (counts.cumsum() - counts)[places]
    windows = VideoWindows(videos.rows[places], within * steps[places], chosen[places], fps)
    selection = Selection(len(places), (windows.videos,))
    columns: dict[str, Column] = {
        name: VideoClipColumn(column, windows)
        if name in videos.columns
        else SelectedColumn(column, selection)
        for name, column in table.columns.items()
    }
    names = SelectedColumn(table.names, selection)
    start, length = ArrayColumn(windows.starts), ArrayColumn(windows.lengths)
    own = Metadata.of({"video": names, "start": start, "length": length})
    metadata = Metadata.merged([own, table.metadata.selected(selection)])
    origin = table.origin._replace(names=_paths(table, windows), parts=_parts(table, windows))
    return Table(columns, origin, table.classes, metadata=metadata, names=names)


def with_video_metadata(table: Table) -> Table:
    """Adds each video's `frames` and `seconds`, unless the source has columns of those names."""
    for column in table.columns.values():
        if isinstance(column, VideoFileColumn):
            own = Metadata(functools.partial(_frames_and_seconds, column))
            format = table.origin.format
            origin = table.origin._replace(format=format and format.replace("images", "videos"))
            return table.replace(origin=origin, metadata=Metadata.merged([table.metadata, own]))
    return table


def _frames_and_seconds(videos: Column) -> dict[str, Column]:
    rows = np.arange(len(videos), dtype=np.int64)
    timelines = map(videos.timeline, range(len(videos)))
    seconds = np.array([np.nan if each is None else each.seconds for each in timelines])
    return {"frames": ArrayColumn(videos.lengths(rows)), "seconds": ArrayColumn(seconds)}


class _Videos:
    """The fields that have frames, and how many frames each row has to give: 0 if it is bad."""

    def __init__(self, table: Table, fps: Fraction | None) -> None:
        self.columns = {n: c for n, c in table.columns.items() if c.spec.is_clip}
        self.rows, self._fps = table.selection.all_rows(), fps
        self._main, self._source = self.columns[main_image(self.columns)], table.origin.source
        self.available = self._counts(self._main)
        for name, column in table.columns.items():
            if name in self.columns and column is not self._main:
                self._pair_with(column)
            elif column.spec.shape[:1] == self._main.spec.shape[:1] and self._is_array(
                name, column
            ):
                raise ValueError(
                    f"{name!r} may have a value for each frame, which clips would not cut. Leave "
                    "it out with fields=, or take the frames with pf.Frames."
                )

    def report_short(self, is_short: Rows, length: int, drop_short: bool) -> None:
        if not is_short.any():
            return
        rate = "" if self._fps is None else f" at {float(self._fps):g} a second"
        count = f"{is_short.sum():,} of {len(is_short):,}"
        shortest = int(np.where(is_short, self.available, length).argmin())
        if length > self.available.max():
            problem = f"No video has {length:,} frames{rate}. Even"
            longest = self._describe(int(self.available.argmax()))
            raise ValueError(Message(problem, "{}; ask for at most that many.", longest))
        if not drop_short:
            problem = f"A clip needs {length:,} frames{rate}, but {self._describe(shortest)}."
            remedy = (
                "Ask for fewer, or leave out the {} videos that are too short with {drop_short}."
            )
            raise DataError(Message(problem, remedy, count, drop_short=True))
        warn(
            f"Left out {count} videos of {self._source}, which have under {length:,} frames{rate}: "
            f"{self._describe(shortest)}."
        )

    def _is_array(self, name: str, column: Column) -> bool:
        """Whether it is a plain field beside clips that came as arrays, as actions are."""
        is_plain = not column.spec.is_pixels and (name, column.spec.dtype.kind) != ("label", "f")
        return is_plain and self._main.timeline(int(self.rows[self.available.argmax()])) is None

    def _counts(self, column: Column) -> Rows:
        counts = column.lengths(self.rows).copy()
        if self._fps is not None:
            for place in np.flatnonzero(counts).tolist():
                row = int(self.rows[place])
                if (timeline := column.timeline(row)) is None:
                    problem = f"The frames of {column.name(row)} have no times."
                    remedy = "Leave {fps} out, and skip frames with the stride of pf.Frames."
                    raise ValueError(Message(problem, remedy))
                if not 0 < (count := timeline.length_at(self._fps)) <= MAX_FRAMES:
                    problem = (
                        f"{column.name(row)} lasts {timeline.seconds:,.0f} s by its times, which "
                        f"is over {MAX_FRAMES:,} frames at {float(self._fps):g} a second."
                    )
                    remedy = 'Leave {fps} out, or select the other videos by data["seconds"].'
                    raise DataError(Message(problem, remedy))
                counts[place] = count
        return counts

    def _pair_with(self, column: Column) -> None:
        counts = self._counts(column)
        moves = column.lengths(self.rows) > 1  # a still goes with every frame
        if self._fps is None:
            for place in np.flatnonzero(moves & (counts != self.available) & (self.available > 0)):
                other = column.name(int(self.rows[place]))
                problem = f"The frames do not pair up: {self._describe(place)}, but {other} has"
                remedy = "{}. Cut them alike, or match their frames by time with {}."
                raise DataError(Message(problem, remedy, f"{counts[place]:,}", Option("fps")))
        self.available = np.where(moves, np.minimum(counts, self.available), self.available)

    def _describe(self, place: int | np.integer) -> str:
        return f"{self._main.name(int(self.rows[place]))} has {self.available[place]:,}"


def _paths(table: Table, windows: VideoWindows) -> Strings | None:
    """Such as "walk/0..16.mp4", so that clips are joined only if both of their ends match."""
    if table.origin.paths is None:
        return None
    files = map(posixpath.splitext, table.origin.paths.take(windows.videos))
    ends = zip(files, windows.starts.tolist(), windows.lengths.tolist(), strict=True)
    return Strings.of(f"{stem}/{at}..{at + count - 1}{end}" for (stem, end), at, count in ends)


def _parts(table: Table, windows: VideoWindows) -> Rows | None:
    """The parts of a concat, if the clips are still in their order."""
    if table.origin.parts is None or (np.diff(windows.videos) < 0).any():
        return None
    return windows.videos.searchsorted(table.origin.parts)
