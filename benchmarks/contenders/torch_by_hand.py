"""Whole batches cut from tensors in memory, with PyTorch's own threads."""

import torch

from .common import in_memory, shuffled
from .torch_steps import finish, flip


def batches(workload, root):
    fields = [torch.from_numpy(field) for field in in_memory(workload, root)]
    if workload.name not in ("pyramid", "sequences"):
        fields = [fields[0].permute(0, 3, 1, 2).contiguous()]
    for rows in shuffled(len(fields[0]), workload.batch):
        taken = [field.index_select(0, torch.from_numpy(rows)) for field in fields]
        yield taken if workload.name == "sequences" else finish(workload, flip(taken[0]))
