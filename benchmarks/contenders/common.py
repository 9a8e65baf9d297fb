"""What several contenders need, in NumPy alone."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..workloads import CORES, Workload, files_in


def in_memory(workload: Workload, root: Path) -> list[np.ndarray]:
    """The fields of a workload that needs no decoding, rows first and channels as stored."""
    if workload.name not in ("pyramid", "sequences"):
        return [np.load(root / ("cached.npy" if workload.keeps else workload.input))]
    import h5py

    with h5py.File(root / workload.input) as file:
        if workload.name == "pyramid":
            return [file["data256x256"][:]]
        fields = file["training/features"], file["training/groups"]
        return [np.ascontiguousarray(field[:].swapaxes(0, 1)) for field in fields]


def paths(workload: Workload, root: Path) -> list[str]:
    """A workload's encoded images, as loose files."""
    return [str(path) for path in files_in(root / workload.folder)]


def shuffled(rows: int, batch: int) -> Iterator[np.ndarray]:
    """Full batches of row numbers, epoch after epoch."""
    rng, waiting = np.random.default_rng(0), np.empty(0, int)
    while True:
        while len(waiting) < batch:
            waiting = np.concatenate([waiting, rng.permutation(rows)])
        yield waiting[:batch]
        waiting = waiting[batch:]


def repeated(epoch: Iterable) -> Iterator:
    return itertools.chain.from_iterable(itertools.repeat(epoch))


def on_threads(work: Callable, tasks: Iterator) -> Iterator:
    """`map` on every core, a little ahead of its reader."""
    pool = ThreadPoolExecutor(CORES)
    ahead = deque(pool.submit(work, next(tasks)) for _ in range(2 * CORES))
    for task in tasks:
        ahead.append(pool.submit(work, task))
        yield ahead.popleft().result()


def flip_and_scale(pixels: np.ndarray, width_axis: int = 2) -> np.ndarray:
    """It changes `pixels`."""
    # `take` copies whole pixels, and is several times faster than a reversed slice.
    backwards = np.arange(pixels.shape[width_axis])[::-1]
    half = pixels[: len(pixels) // 2]
    half[...] = half.take(backwards, 2) if width_axis == 2 else half[..., ::-1]
    scaled = np.multiply(pixels, np.float32(1 / 127.5), dtype=np.float32)
    scaled -= 1
    return scaled
