"""An SPDL pipeline whose tasks are whole batches, which keeps its event loop out of the way."""

import torch
from spdl.pipeline import PipelineBuilder

from ..workloads import CORES
from .common import in_memory, paths, shuffled
from .torch_steps import collate, decoder, finish, flip


def batches(workload, root):
    if workload.decodes:
        source, decode = paths(workload, root), decoder(workload)
    else:
        source = torch.from_numpy(*in_memory(workload, root)).permute(0, 3, 1, 2).contiguous()

    def load(rows):
        if workload.decodes:
            return finish(workload, collate([decode(source[row]) for row in rows]))
        return finish(workload, flip(source.index_select(0, torch.from_numpy(rows))))

    torch.set_num_threads(1)  # the cores are the pipeline's
    builder = PipelineBuilder().add_source(shuffled(len(source), workload.batch))
    builder = builder.pipe(load, concurrency=CORES).add_sink(2 * CORES)
    pipeline = builder.build(num_threads=CORES, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline
