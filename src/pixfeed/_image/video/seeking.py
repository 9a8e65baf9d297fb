"""Decodes chosen frames of a video, from the key frames before them.

Nothing rests on where a seek lands or on a frame's timestamp: the key frame's packet is recognised,
and every frame is checked to be the one that the timeline expects. If anything is amiss, the video
is played from its start.
"""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from pixfeed._image.decoding import DecodeError
from pixfeed._image.video.containers import demuxer_of, video_stream
from pixfeed._image.video.scanning import decode, decoded, packets_of, place_of
from pixfeed._image.video.timeline import Integers, Timeline

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

_INTRA = 1  # a frame's pict_type


def frames(
    file: BinaryIO, container: str, timeline: Timeline, wanted: Integers
) -> Iterator["VideoFrame"]:
    """`wanted` rises strictly. Read to the end: the last frame may reveal damage in the others."""
    done = 0
    if len(timeline.keys):
        try:
            with video_stream(file, container, probe=False) as stream:
                for key, run in _runs(timeline, wanted):
                    for frame in _from_key(stream, container, timeline, key, run, seek=done > 0):
                        yield frame
                        done += 1
            return
        except DecodeError:
            pass
    with video_stream(file, container, probe=True) as stream:
        yield from itertools.islice(_from_start(stream, timeline, wanted), done, None)


def _runs(timeline: Timeline, wanted: Integers) -> Iterator[tuple[Integers, Integers]]:
    """Each key frame to start at, with its frames. A run goes on unless a seek would skip some."""
    keys = timeline.keys[timeline.keys[:, 0].searchsorted(wanted, "right") - 1]
    starts = [0, *(np.flatnonzero(keys[1:, 0] > wanted[:-1] + 1) + 1).tolist()]
    return zip(keys[starts], np.split(wanted, starts[1:]), strict=True)


def _from_key(
    stream: "VideoStream",
    container: str,
    timeline: Timeline,
    key: Integers,
    wanted: Integers,
    seek: bool,
) -> Iterator["VideoFrame"]:
    first_frame, first, offset, stamp = key.tolist()
    packets = packets_of(stream)
    if first or seek:
        demuxer_of(stream).seek(stamp, stream=stream)
        packets = _from_place(packets, container, (offset, stamp))
    expected = timeline.packets[wanted].tolist()
    needed, last, done = set(expected), max(expected), 0
    leading = set(timeline.packets[:first_frame][timeline.packets[:first_frame] > first].tolist())
    can_skip = _can_skip(stream)
    has_key = not first
    for number, packet in zip(range(first, last + 1), packets, strict=False):
        if can_skip:
            stream.codec_context.skip_frame = "DEFAULT" if number in needed else "NONREF"
        ready = decode(stream, packet, number)
        if number == last:
            ready += decode(stream, None, number)
        ready = [frame for frame in ready if frame.pts not in leading]  # of an open GOP
        if ready and not has_key:
            if (ready[0].pts, ready[0].pict_type) != (first, _INTRA):
                raise DecodeError("a key frame is none")
            has_key = True
        _check_sound(ready)
        for frame in (frame for frame in ready if frame.pts in needed):
            if [frame.pts] != expected[done : done + 1]:
                raise _missing(int(wanted[min(done, len(wanted) - 1)]))
            yield frame
            done += 1
    if done < len(wanted):
        raise _missing(int(wanted[done]))


def _can_skip(stream: "VideoStream") -> bool:
    """Whether frames that are marked as no reference are none, not even for higher layers."""
    decoder = stream.codec_context
    if decoder.name != "hevc":
        return decoder.name == "h264"
    record = decoder.extradata or b""  # hvcC, which counts the temporal layers
    return len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1


def _from_place(
    packets: Iterator["Packet[VideoStream]"], container: str, place: tuple[int, int]
) -> Iterator["Packet[VideoStream]"]:
    return itertools.dropwhile(lambda packet: place_of(packet, container) != place, packets)


def _from_start(
    stream: "VideoStream", timeline: Timeline, wanted: Integers
) -> Iterator["VideoFrame"]:
    end, numbers, count = int(wanted[-1]), set(wanted.tolist()), 0
    for count, frame in enumerate(decoded(stream, int(timeline.packets[: end + 1].max()) + 1), 1):
        _check_sound([frame])
        if count - 1 <= end and frame.pts != timeline.packets[count - 1]:
            raise _missing(count - 1)
        if count - 1 in numbers:
            yield frame
    if count <= end:
        raise _missing(count)


def _check_sound(frames: list["VideoFrame"]) -> None:
    if any(frame.is_corrupt for frame in frames):
        raise DecodeError("a frame is damaged")


def _missing(frame: int) -> DecodeError:
    return DecodeError(f"its frame {frame:,} is missing or damaged")
