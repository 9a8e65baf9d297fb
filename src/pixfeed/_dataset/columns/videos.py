"""Rows that are video files, and clips of rows that have frames."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.columns.sizes import all_sizes
from pixfeed._dataset.columns.video_index import video_index
from pixfeed._dataset.selection import Selection
from pixfeed._image.decoding import CHANNELS, Decoding
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.byte_rows import ByteRows
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import interleave
from pixfeed._transforms.lazy.sources import Sizes, common_shape, grouped
from pixfeed._transforms.lazy.videos import VideoFrames
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import Message
from pixfeed._util.lazy import lazy


class VideoFileColumn(Column):
    """Each row is all frames of one file. A still has one. Making it indexes the files, once.

    Masks have one channel if all files are stored as grey, and otherwise three.
    """

    def __init__(
        self, files: ByteRows, decoding: Decoding, kind: Kind = Kind.IMAGE, source: str = ""
    ) -> None:
        if kind == Kind.MASK:
            decoding = Decoding("ids", decoding.plain_convert)
        if decoding.mode == "native":
            raise ValueError(Message("Videos are read with 8 bits.", "Leave {mode} out."))
        self._files, self._decoding = files, decoding
        self._index = video_index(files, decoding, source)
        good = np.unique(self._index.shapes[self._index.shapes[:, 0] > 0], axis=0)
        channels = CHANNELS.get(decoding.mode) or int(good[:, 3].max(initial=1))
        shapes = [(*sides, channels) for sides in good[:, :3].tolist()]
        shape = common_shape(shapes or [(None, None, None, channels)])
        self.spec = FieldSpec(shape, np.dtype(np.uint8), kind)

    def __len__(self) -> int:
        return len(self._files)

    def fetch(self, rows: Rows) -> LazyBatch:
        source = VideoFrames(self._files, self._index, self._decoding, self.spec.shape[3], rows)
        return LazyBatch(source, rows)

    def name(self, row: int) -> str:
        return self._files.name(row)

    def sizes(self, rows: Rows) -> Sizes:
        return self._index.shapes[rows, 1:3]

    def lengths(self, rows: Rows) -> Rows:
        return self._index.shapes[:, 0][rows]

    def timeline(self, row: int) -> Timeline | None:
        return self._index.timeline(row)

    def fingerprint(self) -> str:
        return digest("video", self._files.fingerprint(), *self._decoding.identity())

    def source_version(self) -> str:
        return self._files.source_version()


class VideoWindows(NamedTuple):
    """Clip i is `lengths[i]` frames of the row `videos[i]`, from `starts[i]` on.

    With `fps`, those count the moments k / fps.
    """

    videos: Rows
    starts: Rows
    lengths: Rows
    fps: Fraction | None


class VideoClipColumn(SelectedColumn):
    """If the clips differ in length, they are in buckets by their length and size."""

    def __init__(self, inner: Column, windows: VideoWindows) -> None:
        super().__init__(inner, Selection(len(windows.videos), (windows.videos,)))
        length = int(windows.lengths[0]) if np.ptp(windows.lengths) == 0 else None
        self.spec = inner.spec._replace(shape=(length, *inner.spec.shape[1:]))
        self._windows = windows

    def fetch(self, rows: Rows) -> LazyBatch:
        parts = [(at, self._fetch(rows[at], n)) for n, at in grouped(self._windows.lengths[rows])]
        if len(parts) == 1:
            return parts[0][1]
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    def name(self, row: int) -> str:
        start, fps = int(self._windows.starts[row]), self._windows.fps
        where = f"frame {start:,}" if fps is None else f"{float(start / fps):.2f} s"
        return f"the clip from {where} of {super().name(row)}"

    def lengths(self, rows: Rows) -> Rows:
        return self._windows.lengths[rows]

    def timeline(self, row: int) -> Timeline | None:
        return None

    @lazy
    def buckets(self) -> BucketIndex | None:
        if not (self.spec.length_varies or self.inner.buckets):
            return None
        by_size = all_sizes(self.inner).take(self._windows.videos)
        return by_size.by_length(self._windows.lengths)

    def lower_levels(self) -> list[Column]:
        return []

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), "clips", *self._windows[:3], str(self._windows.fps))

    def _fetch(self, rows: Rows, length: int) -> LazyBatch:
        videos, fps = self._windows.videos[rows], self._windows.fps
        lazy = self.inner.fetch(videos)
        frames = self._windows.starts[rows, np.newaxis] + np.arange(length)
        if fps is not None:
            for video, moments in zip(videos.tolist(), frames, strict=True):
                timeline = self.inner.timeline(video)
                assert timeline is not None  # or the row were bad, and fetch had raised
                moments[:] = timeline.frames_at(moments.tolist(), fps)
        # Only a still that is paired with a video is shorter than its clips.
        return lazy.with_frames(np.minimum(frames, lazy.lengths()[:, np.newaxis] - 1))
