"""How long the DDPM example waits for its data, with pixfeed and with DataLoader.

    python -m benchmarks.ddpm [--steps 150] [--rounds 3]

Both serve the example's default images from memory, flipped, scaled and noised. DataLoader gets
whole batches a task, and is tried with and without workers. The start of each loader is not timed.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import time

import torch
from torch.utils.data import DataLoader

import pixfeed as pf
from examples import ddpm

from .contenders.common import shuffled
from .contenders.torch_steps import flip
from .workloads import CORES

ROWS, SIDE, BATCH, WARM_UP = 20_000, 16, 32, 20


class Noised:
    def __init__(self, pixels):
        self.pixels = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        shares = torch.tensor(ddpm.SCHEDULE.alphas_cumprod, dtype=torch.float32).view(-1, 1, 1, 1)
        self.signal, self.noise = shares.sqrt(), (1 - shares).sqrt()

    def __getitem__(self, rows):
        x = flip(self.pixels[torch.from_numpy(rows)]).float().div_(127.5).sub_(1)
        t, noise = torch.randint(len(self.signal), (len(x),)), torch.randn_like(x)
        a, s = self.signal[t], self.noise[t]
        return {"t": t, "noisy": a * x + s * noise, "target": a * noise - s * x}


def dataloader(pixels, workers):
    options = {"sampler": shuffled(len(pixels), BATCH), "batch_size": None}
    return DataLoader(Noised(pixels), num_workers=workers, **options)


def measure(loader, channels, steps):
    """Seconds a step: spent waiting, and in all."""
    batches, waits = iter(loader), []

    def timed():
        while True:
            start = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - start)
            yield batch

    with contextlib.redirect_stdout(io.StringIO()):
        ddpm.train(ddpm.UNet(channels), batches, WARM_UP)
        model, start = ddpm.UNet(channels), time.perf_counter()
        ddpm.train(model, timed(), steps)
    return sum(waits) / steps, (time.perf_counter() - start) / steps


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.ddpm", description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    pixels = pf.load("shapes", rows=ROWS, size=SIDE, objects=1)[:]["image"]
    loaders = {
        "pixfeed": lambda: ddpm.batches(pf.open(pixels), None),
        "DataLoader, no workers": lambda: dataloader(pixels, 0),
        f"DataLoader, {CORES} workers": lambda: dataloader(pixels, CORES),
    }
    results = {name: [] for name in loaders}
    for _, (name, make) in itertools.product(range(arguments.rounds), loaders.items()):
        results[name].append(measure(make(), pixels.shape[-1], arguments.steps))
    for name, rounds in results.items():
        waited, step = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:24} waits {waited * 1e3:.3f} ms of the {step * 1e3:.1f} ms of a step")


if __name__ == "__main__":
    main()
