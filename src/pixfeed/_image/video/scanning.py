"""Makes a video's timeline from its packets. The header's count and rate are not believed."""

from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from pixfeed._image.decoding import DecodeError
from pixfeed._image.video.containers import check_complete, demuxer_of, video_stream
from pixfeed._image.video.parameter_sets import ParameterSets
from pixfeed._image.video.timeline import Integers, Timeline, Turn
from pixfeed._util.limits import MAX_FRAMES
from pixfeed._util.threads import check_wanted

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

# Each packet of these codecs is one frame. Others have packets that show nothing.
_FRAME_A_PACKET = "h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1", "png", "rawvideo"
_NO_TIME = -(1 << 62)


class _Packets(NamedTuple):
    offsets: Integers
    stamps: Integers
    durations: Integers
    is_key: Integers
    is_hidden: Integers  # by an edit list


def scan(file: BinaryIO, container: str) -> Timeline:
    """Decodes only the first frame, unless the packets do not tell the order of the frames."""
    check_complete(file, container)
    with video_stream(file, container, probe=True) as stream:
        packets, first = _read_packets(stream, container)
        decoder, tick = stream.codec_context, stream.time_base or Fraction(1, 25)
        order = np.argsort(packets.stamps, kind="stable")
        # The times are believed if they reorder the frames, as far as the codec says that it does.
        delay, allowed = (order - np.arange(len(order))).max(), decoder.reorder_depth
        is_order_known = (
            decoder.codec.canonical_name in _FRAME_A_PACKET
            and not first.interlaced_frame
            and packets.stamps[order[0]] != _NO_TIME
            and np.diff(packets.stamps[order]).all()
            and min(allowed, 1) <= delay <= allowed
        )
    if is_order_known:  # frames before the first lack the key frame that they refer to
        order = order[np.flatnonzero(order == first.pts)[0] :]
        order = order[packets.is_hidden[order] == 0]
    else:
        with video_stream(file, container, probe=True) as stream:
            order = np.array([frame.pts for frame in decoded(stream, 0)], np.int64)
    turn = _turn(first)
    height, width = (first.height, first.width)[:: -1 if turn.transposed else 1]
    is_grey = first.format.name.startswith("gray")
    times, keys = _times(packets, order), _keys(packets, order)
    return Timeline(height, width, is_grey, Fraction(tick), times, order, keys, turn)


def packets_of(stream: "VideoStream") -> Iterator["Packet[VideoStream]"]:
    for packet in demuxer_of(stream).demux(stream):
        check_wanted()
        if packet.is_corrupt:
            raise DecodeError("it is cut off, or a packet is damaged")
        if packet.size:
            yield packet


def place_of(packet: "Packet[VideoStream]", container: str) -> tuple[int, int]:
    """Its offset and timestamp, by which it is recognised after a seek. AVI has only dts."""
    stamp = packet.dts if container == "avi" else packet.pts
    return packet.pos or 0, _NO_TIME if stamp is None else stamp


def decode(
    stream: "VideoStream", packet: "Packet[VideoStream] | None", number: int
) -> list["VideoFrame"]:
    """The frames that are now ready. The `pts` of each is the number of its own packet."""
    if packet is not None:
        packet.pts = packet.dts = number
    frames = stream.codec_context.decode(packet)
    for frame in (frame for frame in frames if frame.pts is None):
        frame.pts = number
    return frames


def decoded(stream: "VideoStream", last: int) -> Iterator["VideoFrame"]:
    """Plays the stream from its start to packet `last`, or with 0 to its end."""
    number = 0
    for number, packet in enumerate(packets_of(stream)):
        yield from decode(stream, packet, number)
        if number == last > 0:
            break
    yield from decode(stream, None, number)


def _read_packets(stream: "VideoStream", container: str) -> tuple[_Packets, "VideoFrame"]:
    """All packets, and the first frame."""
    rows: list[tuple[int, ...]] = []
    frames: list[VideoFrame] = []
    decoder = stream.codec_context
    parameter_sets = ParameterSets(decoder.name, decoder.extradata or b"")
    for number, packet in enumerate(packets_of(stream)):
        if number == MAX_FRAMES:
            raise DecodeError(f"it has over {MAX_FRAMES:,} frames")
        is_key = packet.is_keyframe and parameter_sets.suffice_at(memoryview(packet))
        facts = packet.duration or 0, is_key, packet.is_discard
        rows.append((*place_of(packet, container), *facts))
        frames = frames or decode(stream, packet, number)
    frames = frames or decode(stream, None, len(rows) - 1)
    if not frames:
        raise DecodeError("its video stream has no frame that can be shown")
    return _Packets(*np.array(rows, np.int64).T), frames[0]


def _times(packets: _Packets, order: Integers) -> Integers:
    stamps = packets.stamps
    if (stamps == _NO_TIME).any():
        stamps = np.maximum(packets.durations, 1).cumsum()
    times = np.sort(stamps[order])
    before = np.diff(times[-2:]).sum()
    last = max(packets.durations[order[-1]] or before, 1)
    return np.append(times - times[0], times[-1] - times[0] + last)


def _keys(packets: _Packets, order: Integers) -> Integers:
    """The key frames from which every later frame can be decoded. The first packet is one."""
    if len(np.unique(order)) < len(order):  # frames can be told apart only by counting
        return np.zeros((0, 4), np.int64)
    earliest_needed = np.minimum.accumulate(order[::-1])[::-1]
    frames = np.flatnonzero(packets.is_key[order] & (earliest_needed == order))
    frames = np.append(0, frames[frames > 0])
    numbers = np.append(0, order[frames[1:]])
    return np.stack([frames, numbers, packets.offsets[numbers], packets.stamps[numbers]], axis=1)


def _turn(frame: "VideoFrame") -> Turn:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Turn()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    return Turn(True, b < 0, c < 0) if abs(b) > abs(a) else Turn(False, d < 0, a < 0)
