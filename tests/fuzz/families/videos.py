"""Video files. Whatever is read of one must be what PyAV gives when it plays the same bytes."""

import functools
import io
import zlib

import av
import numpy as np
import video_files
from fuzz.target import Target
from video_files import B_FRAMES, write

from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._image.video.containers import container_of
from pixfeed._image.video.reading import frames_of, timeline_of

_OPEN_GOP = {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}
_KINDS = {
    "a.mp4": {},
    "b.mp4": {"options": _OPEN_GOP, "container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "c.mkv": {"options": _OPEN_GOP},
    "d.webm": {"codec": "libvpx-vp9", "options": {"g": "8", "cpu-used": "8"}},
    "e.avi": {"codec": "mpeg4", "options": {"g": "8", "bf": "2"}},
}


class Video(Target):
    quick = 200
    refusals = (DecodeError,)
    words = tuple(b"moov trak stts ctts stss stsz stco elst dref moof idx1 00dc LIST".split())

    def valid(self):
        for name, kind in _KINDS.items():
            options = {"fflags": "bitexact", **kind.get("container_options", {})}
            kind = kind | {"container_options": options}
            yield write(self.folder / name, 20, size=(16, 32), **kind).read_bytes()

    def read(self, data):
        """The bytes choose a window of frames."""
        timeline = timeline_of(io.BytesIO(data), Decoding())
        start = zlib.crc32(data) % timeline.length
        wanted = np.arange(start, min(start + 3, timeline.length))
        frames = [each.copy() for each in frames_of(io.BytesIO(data), timeline, wanted, Decoding())]
        return timeline, wanted, frames

    def judge(self, data, result):
        timeline, wanted, frames = result
        played, times, is_sound = [], [], True
        options = {"protocol_whitelist": "none"}
        with av.open(
            io.BytesIO(data), "r", container_of(data), options, metadata_errors="replace"
        ) as file:
            file.streams.video[0].thread_count = 1
            try:
                for frame in file.decode(video=0):
                    played.append(timeline.turn(frame.to_ndarray(format="rgb24", threads=1)))
                    is_sound &= not frame.is_corrupt
                    times.append(frame.pts or 0)
            except av.FFmpegError:
                is_sound = False
        if not is_sound or len(played) != timeline.length:  # a player loses count of the frames
            return "read despite damage elsewhere"
        if container_of(data) != "avi" and sorted(times) != times:
            assert all(any(np.array_equal(frame, each) for each in played) for frame in frames)
            return "read by times that contradict the codec"
        for number, frame in zip(wanted, frames, strict=True):
            if not np.array_equal(frame, played[number]):
                if self.sound_frames.get(frame.tobytes()) == number:
                    return "read rightly, where a player shows damage"
                assert not {frame.tobytes(), played[number].tobytes()} & self.sound_frames.keys()
                return "read with damage that no decoder notices"
        return None

    @functools.cached_property
    def sound_frames(self):
        """The number of each frame of the undamaged files, by its bytes."""
        videos = (video_files.played(self.file(data)) for data in self.samples)
        return {frame.tobytes(): number for each in videos for number, frame in enumerate(each)}


TARGETS = {"video": Video}
