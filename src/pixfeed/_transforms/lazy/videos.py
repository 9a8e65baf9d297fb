"""Video files as a source."""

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
        return self._index.shapes[rows, 0]

    def read_into(self, rows: Rows, out: Array) -> None:
        for row, clip in zip(rows.tolist(), out, strict=True):
            if (shape := tuple(self._index.shapes[row, :3].tolist())) != clip.shape[:3]:
                raise ShapeError(row, (*shape, self.shape[3]))
            for t, frame in enumerate(self.each_frame(Request(np.array([row])))):
                clip[t] = frame

    def stacks(self, request: Request) -> Iterator[Array]:
        for place, row in enumerate(request.rows.tolist()):
            one = request.take(np.array([place]))
            length = self._index.shapes[row, 0] if one.frames is None else one.frames.shape[1]
            for t, frame in enumerate(self.each_frame(one)):
                if t == 0:
                    check_clip_bytes(self.name(row), length * frame.nbytes)
                    clip = np.empty((1, length, *frame.shape), self.dtype)
                clip[0, t] = frame
            yield clip

    def read_edited(self, request: Request, edits: Edits) -> None:
        for place, (height, width) in enumerate(self.sizes(request.rows).tolist()):
            frames = self.each_frame(request.take(np.array([place])))
            edits.take(slice(place, place + 1)).apply_to_frames(frames, (height, width))

    def each_frame(self, request: Request) -> Iterator[Array]:
        """The requested frames, end to end. Only one at a time need be in memory."""
        for place, row in enumerate(request.rows.tolist()):
            length, height, width, _ = self._index.shapes[row].tolist()
            frames = np.arange(length) if request.frames is None else request.frames[place]
            box = (0, 0, width, height) if request.boxes is None else request.boxes[place].tolist()
            for rising in np.split(frames, np.flatnonzero(np.diff(frames) < 0) + 1):
                for frame in self._decoded(row, rising):
                    yield frame[box[1] : box[3], box[0] : box[2]]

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
