"""What the video decoders leave to their user. Each thread has a decoder of one thread."""

import functools

import torch
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import center_crop, resize

from .common import on_threads, paths, random_starts
from .torch_steps import finish


def clip_batches(workload, root, read):
    """`read(path, start, count)` gives an iterable of uint8 frames, channels first."""
    length, *size, _ = workload.shape
    files = paths(workload, root)
    shrink = functools.partial(resize, size=size, interpolation=InterpolationMode(workload.filter))

    def load(clips):
        out = torch.empty(len(clips), length, *size, 3, dtype=torch.uint8).movedim(4, 2)
        for clip, (row, start, is_flipped) in zip(out, clips, strict=True):
            for place, frame in zip(clip, read(files[row], start, length), strict=True):
                place.copy_(shrink(center_crop(frame, min(frame.shape[1:]))))
            if is_flipped:
                clip.copy_(clip.flip(3))
        return finish(workload, out)

    torch.set_num_threads(1)  # the cores are the pool's
    return on_threads(load, random_starts(workload, files))
