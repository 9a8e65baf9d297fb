"""Trains for two epochs, saves within the first, and goes on from there with a new loader."""

import os
import sys

import torch
from accelerate import Accelerator
from common import make_loader, note

folder, rank = sys.argv[1], int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)

for name in "whole", "resumed":
    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = make_loader(3, to="torch", device=accelerator.device)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(loader)
    if name == "resumed":
        accelerator.load_state(f"{folder}/state")
    while loader.epoch < 2:
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(((model(batch["noisy"]) - batch["target"]) ** 2).mean())
            optimizer.step()
            note(folder, name, rank, batch)
            if name == "whole" and loader.position == 12:
                accelerator.save_state(f"{folder}/state")
    if rank == 0:
        torch.save(accelerator.unwrap_model(model).state_dict(), f"{folder}/{name}.pt")
    accelerator.wait_for_everyone()
accelerator.end_training()
