"""decord, with a reader for each clip, as video trainers use it."""

import torch
from decord import VideoReader

from .clip_steps import clip_batches


def batches(workload, root):
    def read(path, start, count):
        frames = VideoReader(path, num_threads=1).get_batch(range(start, start + count))
        return torch.from_dlpack(frames.to_dlpack()).movedim(3, 1)

    return clip_batches(workload, root, read)
