"""WebDataset on tar shards, batched inside DataLoader's workers."""

import torch
import webdataset as wds

from ..workloads import CORES, files_in
from .torch_steps import collate, decoder, finish


def batches(workload, root):
    shards = [str(path) for path in files_in(root / f"{workload.name}.shards")]
    decode, key = decoder(workload), "png" if workload.name == "png" else "jpg"
    samples = wds.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(1000)
    data = samples.map(lambda sample: decode(sample[key])).batched(workload.batch, collate)
    torch.set_num_threads(1)  # the cores are the workers'
    loader = wds.WebLoader(data, batch_size=None, num_workers=CORES, multiprocessing_context="fork")
    return (finish(workload, pixels) for pixels in loader)
