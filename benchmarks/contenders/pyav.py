"""PyAV, tuned: it seeks, converts only the clip's frames, and skips those that nothing needs."""

import torch
from av.video.reformatter import VideoReformatter

from .clip_steps import clip_batches
from .common import video_frames


def batches(workload, root):
    def read(path, start, count):
        convert = VideoReformatter().reformat
        for frame in video_frames(path, start, count):
            pixels = convert(frame, format="rgb24", threads=1).to_ndarray()
            yield torch.from_numpy(pixels).movedim(2, 0)

    return clip_batches(workload, root, read)
