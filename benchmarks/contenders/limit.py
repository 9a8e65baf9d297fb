"""No loader: only the step that none can skip, on every core, by the usual library.

That is to decode files that are in memory (for PNG, only to inflate them), or to write the output.
"""

import functools
import io
import itertools
import math
import struct
import threading
from pathlib import Path

import numpy as np

from .common import on_threads, paths, random_starts, shuffled, video_frames


def batches(workload, root):
    if workload.name == "video":
        return _playing(workload, root)
    return _decoding(workload, root) if workload.decodes else _writing(workload)


def _writing(workload):
    own = threading.local()

    def fill(_):
        if not hasattr(own, "output"):
            own.output = np.empty(workload.batch * workload.fields * math.prod(workload.shape), "f")
        for _ in range(8):
            own.output.fill(0.5)

    # Eight batches a task, or handing them over would be a large part of the time.
    for _ in on_threads(fill, itertools.count()):
        yield from [()] * 8


def _decoding(workload, root):
    from deflate import zlib_decompress
    from PIL import Image
    from simplejpeg import decode_jpeg

    names = paths(workload, root)
    files = [Path(name).read_bytes() for name in names]
    height, width, channels = workload.shape
    decode = decode_jpeg
    if names[0].endswith(".png"):
        files = [b"".join(_pixel_chunks(file)) for file in files]
        decode = lambda file: zlib_decompress(file, height * (1 + width * channels))  # noqa: E731
    elif names[0].endswith(".webp"):
        from pixfeed._image import webp  # a bare call of libwebp; Pillow's would hold the GIL

        decode = lambda file: webp.decode(memoryview(file), Image.open(io.BytesIO(file)))  # noqa: E731
    elif workload.draft:
        decode = functools.partial(decode_jpeg, min_height=height, min_width=width, min_factor=2)

    def decode_all(rows):
        for row in rows.tolist():
            decode(files[row])
        return ()

    return on_threads(decode_all, shuffled(len(files), workload.batch))


def _playing(workload, root):
    """Only the frames that a clip needs, and they stay in the decoder's own colours."""
    files = paths(workload, root)

    def decode_all(clips):
        for row, start, _ in clips:
            for _ in video_frames(files[row], start, workload.shape[0]):
                pass
        return ()

    return on_threads(decode_all, random_starts(workload, files))


def _pixel_chunks(png):
    offset = 8
    while offset < len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            yield png[offset + 8 : offset + 8 + size]
        offset += size + 12
