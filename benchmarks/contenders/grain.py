"""Grain, with threads that each make a whole batch."""

import grain

from ..workloads import CORES
from .common import flip_and_scale, in_memory, paths


def batches(workload, root):
    if workload.decodes:
        import torch

        from .torch_steps import collate, decoder, finish

        torch.set_num_threads(1)  # the cores are Grain's
        data = grain.MapDataset.source(paths(workload, root)).shuffle(0).repeat()
        data = data.map(decoder(workload)).batch(workload.batch, batch_fn=collate)
        data = data.map(lambda pixels: finish(workload, pixels))
    else:
        [pixels] = in_memory(workload, root)
        rows = grain.MapDataset.range(len(pixels)).shuffle(0).repeat()
        data = rows.batch(workload.batch, batch_fn=lambda some: pixels.take(some, 0))
        data = data.map(flip_and_scale)
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES)
    return iter(data.to_iter_dataset(options))
