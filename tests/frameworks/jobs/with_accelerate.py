"""Accelerate's usual script, with a Loader and with a DataLoader; its ways to resume; its traps."""

import gc
import math
import warnings

import torch
from accelerate import Accelerator
from common import ROWS, make_loader, note, save
from torch.utils.data import DataLoader, IterableDataset

EPOCHS, ACCUMULATED = 3, 3  # an epoch has 4 batches, so its last step has only one


def train(folder, name, loader, *, resume=None, sized_for=2):
    gc.collect()  # the last run's scheduler
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED)
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    batches = len(loader) // 2 if isinstance(loader, DataLoader) else len(loader)
    steps = EPOCHS * math.ceil(batches / ACCUMULATED) * sized_for
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    if not isinstance(loader, DataLoader):
        assert accelerator.prepare_data_loader(loader) is loader
        accelerator.register_for_checkpointing(loader)

    step, skipping = resume or (0, None)
    if resume:
        accelerator.load_state(f"{folder}/state{step}")
    first_epoch, done = divmod(step, batches)
    rates = []
    for epoch in range(first_epoch, EPOCHS):
        skips = skipping if epoch == first_epoch else None
        active = accelerator.skip_first_batches(loader, done) if skips == "call" else loader
        for number, batch in enumerate(active):
            if skips == "continue" and number < done:
                continue
            with accelerator.accumulate(model):
                rates.append([scheduler.get_last_lr()[0], accelerator.sync_gradients])
                accelerator.backward(((model(batch["noisy"]) - batch["target"]) ** 2).mean())
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            step += 1
            if "index" in batch:
                note(folder, name, accelerator.process_index, batch)
            if name == "whole" and step in (4, 7):
                accelerator.save_state(f"{folder}/state{step}")
    accelerator.wait_for_everyone()
    return {"rates": rates, "weight": accelerator.unwrap_model(model).weight.tolist()}


class Wrapped(IterableDataset):
    def __init__(self):
        self.loader = make_loader(1, to="torch")

    def __iter__(self):
        for batch in self.loader:
            yield {name: values[0] for name, values in batch.items()}


def wrapped(dispatch):
    from accelerate.data_loader import prepare_data_loader

    options = {"device": torch.device("cpu"), "put_on_device": True, "dispatch_batches": dispatch}
    batches = prepare_data_loader(DataLoader(Wrapped(), 1), **options)
    return {"rows": [row for batch in batches for row in batch["index"].tolist()]}


def main(folder, rank):
    def loader(**options):
        return make_loader(3, to="torch", **options)

    def own_seed():
        for turn in range(2):  # so that it is rank 1 that finds another seed
            if turn == rank:
                next(iter(loader(seed=rank)))
            torch.distributed.barrier()
        return {}

    rows = [{"noisy": torch.ones(3), "target": torch.ones(3)}] * ROWS
    runs = {
        "whole": lambda: train(folder, "whole", loader(world_size=2)),
        "torch": lambda: train(folder, "torch", DataLoader(rows, 3)),
        "between": lambda: train(folder, "between", loader(world_size=2), resume=(4, None)),
        "within": lambda: train(folder, "within", loader(world_size=2), resume=(7, None)),
        "skipped": lambda: train(folder, "skipped", loader(world_size=2), resume=(7, "call")),
        "twice": lambda: train(folder, "twice", loader(world_size=2), resume=(7, "continue")),
        "short": lambda: train(folder, "short", loader(), sized_for=1),
        "dispatched": lambda: wrapped(dispatch=True),
        "sharded": lambda: wrapped(dispatch=False),
        "seeds": own_seed,
    }
    for name, run in runs.items():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            result = run()
        said = [str(each.message) for each in seen if each.category.__name__ == "DataWarning"]
        save(folder, name, rank, result | {"warnings": said})
