"""No loader: only the step that none can skip, on every core.

That is to decode files that are in memory (for PNG, only to inflate them), or to write the output.
"""

import itertools
import math
import struct
import threading
from pathlib import Path

import numpy as np

from .common import on_threads, paths, shuffled


def batches(workload, root):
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
    from simplejpeg import decode_jpeg

    files = [Path(path).read_bytes() for path in paths(workload, root)]
    if workload.name == "png":
        files = [b"".join(_pixel_chunks(file)) for file in files]
    height, width, channels = workload.shape

    def decode(rows):
        for row in rows.tolist():
            if workload.name == "png":
                zlib_decompress(files[row], height * (1 + width * channels))
            else:
                decode_jpeg(files[row])
        return ()

    return on_threads(decode, shuffled(len(files), workload.batch))


def _pixel_chunks(png):
    offset = 8
    while offset < len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            yield png[offset + 8 : offset + 8 + size]
        offset += size + 12
