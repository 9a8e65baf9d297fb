"""DataLoader with a worker a core. An endless sampler spares it the pause between epochs."""

import torch
from torch.utils.data import DataLoader

from ..workloads import CORES
from .common import in_memory, paths, shuffled
from .torch_steps import collate, decoder, finish, flip


class _Files:
    def __init__(self, workload, root):
        self.paths, self.decode = paths(workload, root), decoder(workload)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, rows):
        return collate([self.decode(self.paths[row]) for row in rows])


class _Pixels:
    def __init__(self, workload, root):
        self.pixels = torch.from_numpy(*in_memory(workload, root)).permute(0, 3, 1, 2).contiguous()

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, rows):
        return flip(self.pixels.index_select(0, torch.from_numpy(rows)))


def batches(workload, root):
    data = (_Files if workload.decodes else _Pixels)(workload, root)
    options = {"sampler": shuffled(len(data), workload.batch), "batch_size": None}
    options |= {"num_workers": CORES, "multiprocessing_context": "fork"}
    if workload.name == "diffusion":  # drawing noise is serial, so it pays to do it in the workers
        return iter(DataLoader(data, collate_fn=lambda x: finish(workload, x), **options))
    torch.set_num_threads(1)  # the cores are the workers'
    return (finish(workload, pixels) for pixels in DataLoader(data, **options))
