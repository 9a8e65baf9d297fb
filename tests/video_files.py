"""Writes small video files with PyAV, and plays them from the start for reference."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder prints its settings otherwise

# With its macroblock tree, x264 does not always write the same bytes for the same small frames.
B_FRAMES = {"x264-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:scenecut=0:mbtree=0"}


def moving(count, size=(48, 64), seed=0):
    """Frames that all differ, and that predict each other well."""
    height, width = size
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 8 + 1, width + count, 3), "u1")
    scene = blocks.repeat(8, 0).repeat(8, 1)
    return np.stack([scene[:height, 3 * t : 3 * t + width] for t in range(count)])


def write(
    path,
    frames=20,
    codec="libx264",
    options=None,
    *,
    size=(48, 64),
    seed=0,
    rate=24,
    times=None,
    pix_fmt="yuv420p",
    container_options=None,
    prepare=None,
):
    """`frames` is an array or a count. `times` are in milliseconds. `prepare` gets the stream."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = moving(frames, size, seed) if isinstance(frames, int) else frames
    options = B_FRAMES if options is None and codec == "libx264" else options
    with av.open(str(path), "w", options=container_options) as file:
        stream = file.add_stream(codec, rate, options=dict(options or {}))
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for t, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = t if times is None else times[t]
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def copy_packets(source, path, skipped=0, shift=0):
    """As `ffmpeg -c copy` cuts: MP4 hides the frames shifted before 0 with an edit list."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [packet for packet in old.demux(video=0) if packet.size]
        for packet in packets[skipped:]:
            packet.pts -= shift * packet.duration
            packet.dts -= shift * packet.duration
            packet.stream = stream
            new.mux(packet)
    return path


def played(path):
    with av.open(str(path)) as file:
        frames = file.decode(video=0)
        return np.stack([np.rot90(f.to_ndarray(format="rgb24"), f.rotation // 90) for f in frames])
