"""One contender on one workload. It is the main module of a process of its own.

It talks to the runner through files: its first batches, `timing` while it is timed, and the result.
When the runner takes the result away, the next round begins.
"""

import gc
import importlib
import json
import math
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from . import gil
from .checks import batches_to_check
from .contenders import CONTENDERS
from .workloads import FIRST_EPOCHS, WORKLOADS, Workload, files_in, varied

Results = Iterator[dict[str, float]]


class Trial(NamedTuple):
    workload: str
    contender: str
    variant: str | None = None


def fields(batch) -> list[np.ndarray]:
    parts = batch if isinstance(batch, tuple | list) else [batch]
    return [np.asarray(part.as_array() if hasattr(part, "as_array") else part) for part in parts]


def _steady(trial: Trial, root: Path, scratch: Path, seconds: float) -> Results:
    workload = varied(trial.workload, trial.variant)
    start = time.perf_counter()
    module = importlib.import_module(f".contenders.{CONTENDERS[trial.contender][0]}", __package__)
    batches = module.batches(workload, root, *filter(None, [trial.variant]))
    batch = next(batches)
    first = time.perf_counter() - start

    if trial.variant is None and trial.contender != "limit":
        for number in range(batches_to_check(workload)):
            np.savez(scratch / f"batch{number:03}.npz", *fields(batch))
            batch = next(batches)
    del batch
    epoch = workload.rows * math.prod(WORKLOADS[trial.workload].shape) // math.prod(workload.shape)
    if not workload.decodes:
        _take(batches, 0, epoch // workload.batch)  # this maps or caches all rows that are kept
    if trial.variant == "busy thread":
        threading.Thread(target=_spin, daemon=True).start()
    address = gil.flag_address() if trial.variant == "GIL" else 0
    while True:
        _take(batches, seconds / 3, 8)  # the warm-up empties the contender's queue
        _publish(scratch / "timing", address)
        cpu = _cpu_seconds()
        # Workers deliver in bursts, so a slow peer needs some batches for a steady rate.
        count, elapsed = _take(batches, seconds, 8 if trial.variant else math.ceil(24 * seconds))
        cpu, images = _cpu_seconds() - cpu, count * workload.batch
        yield {"rate": images / elapsed, "cpu": cpu / images, "first_batch": first}


def _take(batches: Iterator, seconds: float, at_least: int) -> tuple[int, float]:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or count < at_least:
        next(batches)
        count += 1
    return count, elapsed


def _spin() -> None:
    while True:
        pass


def _first_epochs(trial: Trial, root: Path, scratch: Path, seconds: float) -> Results:
    """Opens the input again and again. The first pass, which loads the kernels, does not count."""
    workload = varied(trial.workload, trial.variant)
    if trial.variant == "cold page cache":  # pages that another trial has mapped cannot be evicted
        source, root = root / workload.input, scratch
        (shutil.copytree if source.is_dir() else shutil.copy)(source, root / workload.input)
    _first_epoch(workload, root, scratch, trial.variant)
    while True:
        _publish(scratch / "timing", 0)
        passes, end = [], time.perf_counter() + seconds
        while not passes or time.perf_counter() < end:
            passes.append(_first_epoch(workload, root, scratch, trial.variant))
        images, elapsed, cpu = np.sum(passes, 0)
        yield {"rate": images / elapsed, "cpu": cpu / images}


def _first_epoch(workload: Workload, root: Path, scratch: Path, variant: str) -> list[float]:
    from .contenders.pixfeed import loader

    gc.collect()  # mapped pages cannot be evicted, so the last pass must be gone
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        os.environ["PIXFEED_CACHE"] = cache
        with loader(workload, root, variant) as epoch:
            if cold := variant == "cold page cache":
                _evict(root / workload.input)
            read = psutil.Process().io_counters().read_bytes
            start, cpu = time.perf_counter(), time.process_time()
            images = sum(len(batch["index"]) for batch in epoch)
            result = [images, time.perf_counter() - start, time.process_time() - cpu]
    if cold and psutil.Process().io_counters().read_bytes == read:
        raise RuntimeError("nothing was read from a disk; give --inputs a folder that is on one")
    return result


def _evict(path: Path) -> None:
    for name in files_in(path):
        with name.open("rb") as file:
            os.fsync(file.fileno())  # dirty pages would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cpu_seconds() -> float:
    """Of this process and its descendants, ended ones included."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [own, *own.children(recursive=True)])


def _publish(path: Path, value: object) -> None:
    (partial := path.with_suffix(".partial")).write_text(json.dumps(value))
    partial.rename(path)


def _main(trial: list, root: str, scratch: str, seconds: float) -> None:
    trial = Trial(*trial)
    measure = _first_epochs if trial.variant in FIRST_EPOCHS else _steady
    runner = os.getppid()
    for result in measure(trial, Path(root), Path(scratch), seconds):  # until the runner ends it
        _publish(path := Path(scratch, "result"), result)
        while path.exists():
            if os.getppid() != runner:  # it was killed
                os.killpg(0, signal.SIGKILL)
            time.sleep(0.02)


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
