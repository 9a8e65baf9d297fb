"""Fills a cache, then encodes. Each time, the worker that meets one row dies as it stores it."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import pixfeed as pf
from pixfeed._dataset import cache

folder = Path(sys.argv[1])


def note(name, rows):
    with open(folder / f"{name}.jsonl", "a") as log:
        print(json.dumps({"process": os.getpid(), "rows": rows.tolist()}), file=log)


def die_within_the_next_write(name):
    def write_half(descriptor, data, offset):
        pwrite(descriptor, data[: len(data) // 2], offset)
        os.kill(os.getpid(), signal.SIGKILL)

    if not (mark := folder / f"{name}.killed").exists():
        mark.write_text(str(os.getpid()))
        pwrite, os.pwrite = os.pwrite, write_half


def fill(job, piece, run=cache._FillJob.run):
    note("cache", piece.rows)
    if 37 in piece.rows:
        die_within_the_next_write("cache")
    return run(job, piece)


def encoder(pixels):
    note("encode", rows := pixels[:, 0, 0, 0])
    if 37 in rows:
        die_within_the_next_write("encode")
    return pixels[:, ::2, ::2] / np.float32(2)


cache._MIN_PIECE = 8
cache._FillJob = type("FillJob", (cache._FillJob,), {"run": fill})  # it travels by value
pf.open(folder / "images").resize(8).cache(fill="ray")
data = pf.open(folder / "images").resize([(8, 8), (4, 12)])
data.encode(encoder, key="half", mirrors=True, axes="NHWC", batch_size=2, fill="ray")
(folder / "driver").write_text(str(os.getpid()))  # Ray prints its own news of the deaths
