"""Video files as a source."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._image.edits import Edits
from pixfeed._image.video.reading import frames_of
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.packed import Spans
from pixfeed._transforms.lazy.sources import (
    Array,
    Request,
    ShapeError,
    Sizes,
    Source,
    common_shape,
)
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import BadRowError, DataError, Message, Option, in_units
from pixfeed._util.limits import MAX_CLIP_BYTES


class VideoIndex(NamedTuple):
    """An entry for each file."""

    shapes: Rows  # frames, height, width and stored channels; zeros if it is bad
    entries: Spans  # its packed timeline, or what is wrong with it

    def timeline(self, row: int) -> Timeline | None:
        return Timeline.unpacked(self.entries[row]) if self.shapes[row, 0] else None


class VideoFrames(Source):
    """It is made for some `rows`, which must be good, and has each side that those share.

    No file stays open between reads.
    """

    skips_frames = is_video = True

    def __init__(
        self, files: ByteRows, index: VideoIndex, decoding: Decoding, channels: int, rows: Rows
    ) -> None:
        self._files, self._index, self._decoding = files, index, decoding
        shapes = index.shapes[rows, :3]
        for row in rows[shapes[:, 0] == 0].tolist():
            raise self._bad_row(row, str(index.entries[row], "utf-8"))
        shape = common_shape((*sides, channels) for sides in shapes.tolist())
        super().__init__(shape, np.dtype(np.uint8), files.name)

    def sizes(self, rows: Rows) -> Sizes:
        return self._index.shapes[rows, 1:3]

    def lengths(self, rows: Rows) -> Rows:
        return self._index.shapes[:, 0][rows]

    def read_into(self, rows: Rows, out: Array) -> None:
        for row, clip in zip(rows.tolist(), out, strict=True):
            if (shape := tuple(self._index.shapes[row, :3].tolist())) != clip.shape[:3]:
                raise ShapeError(row, (*shape, self.shape[3]))
            for t, frame in enumerate(self.each_frame(Request(np.array([row])))):
                clip[t] = frame

    def stacks(self, request: Request) -> Iterator[Array]:
        frames = self.each_frame(request)
        for place, (row, length) in enumerate(self._clips(request)):
            size = self._index.shapes[row, 1:3].tolist()
            left, top, right, bottom = (
                (0, 0, *size[::-1]) if request.boxes is None else request.boxes[place].tolist()
            )
            shape = 1, length, bottom - top, right - left, self.shape[3]
            check_clip_bytes(self.name(row), math.prod(shape))
            clip = np.empty(shape, self.dtype)
            for t, frame in enumerate(itertools.islice(frames, length)):
                clip[0, t] = frame[top:bottom, left:right]
            yield clip

    def read_edited(self, request: Request, edits: Edits) -> None:
        frames = self.each_frame(request)
        for place, (row, length) in enumerate(self._clips(request)):
            size = tuple(self._index.shapes[row, 1:3].tolist())
            clip = itertools.islice(frames, length)
            edits.take(slice(place, place + 1)).apply_to_frames(clip, size)

    def each_frame(self, request: Request) -> Iterator[Array]:
        """The requested frames, whole and end to end. Only one at a time need be in memory.

        Clips that follow each other in a video are decoded in one pass.
        """
        for row, places in itertools.groupby(range(len(request.rows)), request.rows.item):
            if request.frames is None:
                frames = np.tile(np.arange(self._index.shapes[row, 0]), len(list(places)))
            else:
                frames = request.frames[list(places)].ravel()
            for rising in np.split(frames, np.flatnonzero(np.diff(frames) < 0) + 1):
                yield from self._decoded(row, rising)

    def _clips(self, request: Request) -> Iterator[tuple[int, int]]:
        """Each row, and how many of its frames are requested."""
        lengths = self.lengths(request.rows)
        if request.frames is not None:
            lengths = np.full_like(lengths, request.frames.shape[1])
        return zip(request.rows.tolist(), lengths.tolist(), strict=True)

    def _decoded(self, row: int, frames: Rows) -> Iterator[Array]:
        """A frame that is wanted several times is decoded once."""
        wanted, repeats = np.unique(frames, return_counts=True)
        timeline = Timeline.unpacked(self._index.entries[row])
        shape = timeline.height, timeline.width, self.shape[3]
        try:
            with self._files.open(row) as file:
                for i, frame in enumerate(frames_of(file, timeline, wanted, self._decoding)):
                    if frame.dtype != self.dtype or frame.shape[2] not in (1, shape[2]):
                        raise DecodeError("a mask among videos must be grey or RGB, of 8 bits")
                    if frame.shape != shape or not frame[0].flags.c_contiguous:
                        frame = np.broadcast_to(frame, shape).copy()
                    if i + 1 < len(wanted):
                        yield from [frame] * repeats[i]
        except DecodeError as error:
            raise self._bad_row(row, error) from error
        yield from [frame] * repeats[-1]  # only now is it known to be sound

    def _bad_row(self, row: int, reason: object) -> BadRowError:
        return BadRowError(
            f"Cannot decode {self._files.name(row)}: {reason}. Replace or remove it."
        )


def check_clip_bytes(name: str, size: int) -> None:
    if size > MAX_CLIP_BYTES:
        problem = f"{name} would take {in_units(size)} as one clip, and the limit is"
        remedy = "{}. Take fewer frames with {} or pf.Frames, or smaller ones with {}."
        options = Option("clips", python="clips"), Option("resize", python="resize")
        raise DataError(Message(problem, remedy, in_units(MAX_CLIP_BYTES), *options))
