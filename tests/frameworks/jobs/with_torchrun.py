"""Trains to the end of epoch 3 from the checkpoint, if any, or until it is killed at a step."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import make_loader, note

import pixfeed as pf
from pixfeed._io import index

folder, name, fatal_step = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{folder}/{name}.store", rank=rank, world_size=world_size)


def noting(name, write, source, store=index.stored_with_checksum, **options):
    def noted(stream):
        with open(folder / "built", "a") as log:
            print(name, file=log)
        time.sleep(0.5)  # so that the other ranks come while it is under way
        write(stream)

    return store(name, noted, source, **options)


index.stored_with_checksum = noting
open_data = pf.open  # imports the formats first, so that the ranks then start together
dist.barrier()
loader = make_loader(6 // world_size, open_data(folder / "images.zip").cache(), to="torch")

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
checkpoint, step = folder / "checkpoint.pt", 0
if checkpoint.exists():
    saved = torch.load(checkpoint, weights_only=True)
    loader.load_state_dict(saved["loader"])
    model.load_state_dict(saved["model"])
    step = saved["step"]

while loader.epoch < 4:
    for batch in loader:
        errors = ((model(batch["noisy"]) - batch["target"]) ** 2).mean((1, 2, 3))
        optimizer.zero_grad()
        (errors[~batch["padding"]].sum() * world_size / 6).backward()
        optimizer.step()
        step += 1
        note(folder, name, rank, batch)
        if rank == 0 and step % 2 == 0:
            saved = {"loader": loader.state_dict(), "model": model.state_dict(), "step": step}
            torch.save(saved, checkpoint)
        dist.barrier()
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
