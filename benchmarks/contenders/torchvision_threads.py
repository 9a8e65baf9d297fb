"""torchvision's decoders and its v2 transforms, on threads that each make a whole batch."""

import torch

from .common import on_threads, paths, shuffled
from .torch_steps import collate, decoder, finish


def batches(workload, root):
    files, decode = paths(workload, root), decoder(workload)

    def load(rows):
        return finish(workload, collate([decode(files[row]) for row in rows]))

    torch.set_num_threads(1)  # the cores are the pool's
    return on_threads(load, shuffled(len(files), workload.batch))
