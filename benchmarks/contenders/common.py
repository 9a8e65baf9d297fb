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


def random_starts(workload: Workload, files: list[str]) -> Iterator[list[tuple[int, int, bool]]]:
    """Batches of clips: each one's video, its first frame, and whether it is flipped."""
    import av

    rng, starts = np.random.default_rng(0), []
    for path in files:
        with av.open(path) as file:
            starts.append(file.streams.video[0].frames - workload.shape[0] + 1)
    for rows in shuffled(len(files), workload.batch):
        yield [(row, int(rng.integers(starts[row])), rng.random() < 0.5) for row in rows.tolist()]


def video_frames(path: str, start: int, count: int) -> Iterator:
    """PyAV's frames, decoded with the least work. It takes the rate to be constant."""
    import av

    with av.open(path, options={"codec_whitelist": "none"}) as file:  # or it decodes to probe
        stream = file.streams.video[0]
        decoder, period = stream.codec_context, stream.duration // stream.frames
        decoder.thread_count = 1
        wanted = range(start * period, (start + count) * period)
        file.seek(wanted.start, stream=stream)
        for packet in file.demux(stream):
            decoder.skip_frame = "DEFAULT" if (packet.pts or 0) in wanted else "NONREF"
            count -= packet.size > 0 and packet.pts in wanted
            frames = decoder.decode(packet) + (decoder.decode(None) if not count else [])
            yield from (frame for frame in frames if frame.pts in wanted)
            if not count:
                return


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
