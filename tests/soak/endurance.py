"""Long loops, many loaders and forks. Each function checks its batches as it goes."""

import contextlib
import faulthandler
import itertools
import os
import random
import threading
import time
import traceback
import warnings
from typing import NamedTuple

import numpy as np
import psutil
from soak.layouts import check
from support import assert_same
from video_files import write as write_video

import pixfeed as pf

NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse()]


class Usage(NamedTuple):
    megabytes: float  # resident, without mapped files where the system tells them apart
    threads: int
    handles: int

    @classmethod
    def now(cls):
        process = psutil.Process()
        memory = process.memory_info()
        handles = process.num_fds() if psutil.POSIX else process.num_handles()
        private = memory.rss - getattr(memory, "shared", 0)
        return cls(round(private / 1e6, 1), process.num_threads(), handles)


def one_long_loop(folder, samples, batch_size=512, **options):
    """The usage after each tenth. Every epoch has each row once."""
    data, usages = pf.open(folder), []
    options |= {"transforms": NOISED, "endless": True, "threads": 2}
    with pf.Loader(data, batch_size, **options) as loader:
        batches, visits = iter(loader), np.zeros(len(data), np.int64)
        for tenth in range(1, 11):
            while loader.position < samples * tenth // 10:
                batch = next(batches)
                np.add.at(visits, batch["index"], 1)
            assert visits.max() - visits.min() <= 1
            assert_same(batch, loader.at(loader.position - batch_size))
            usages.append(Usage.now())
    return usages


def many_clips(scratch, count):
    """The usage after each tenth. The videos are of several kinds, and one is damaged."""
    kinds = {"mp4": {}, "mkv": {}, "avi": {"codec": "mpeg4"}, "webm": {"codec": "libvpx"}}
    for seed, (suffix, kind) in enumerate([*kinds.items()] * 4):
        write_video(scratch / f"{seed}.{suffix}", 40, seed=seed, **kind)
    damaged = bytearray((scratch / "0.mp4").read_bytes())
    damaged[2000:2300] = bytes(300)
    (scratch / "damaged.mp4").write_bytes(damaged)
    clips, usages = pf.open(scratch).clips(17, 1).resize(32), []
    options = {"endless": True, "threads": 2, "prefetch": 4, "on_error": "substitute"}
    with pf.Loader(clips, 4, **options) as loader, warnings.catch_warnings(action="ignore"):
        batches = iter(loader)
        for tenth in range(1, 11):
            while loader.position < count * tenth // 10:
                batch = next(batches)
            assert_same(batch, loader.at(loader.position - 4))
            usages.append(Usage.now())
    return usages


def _run_out(data):
    for batch in pf.Loader(data, 32, threads=2):
        check(batch)


def _abandon(data):
    check(next(iter(pf.Loader(data, 32, threads=2, endless=True))))


def _close(data):
    with pf.Loader(data, 32, threads=2, transforms=NOISED) as loader:
        loader.next_batch()
        loader.next_batch()


def _fail(data):
    with contextlib.suppress(ZeroDivisionError):
        list(pf.Loader(data, 32, threads=2, transforms=[lambda batch, rng: 1 / 0]))


def _two_at_once(data):
    loaders = [pf.Loader(data, 32, threads=2) for _ in range(2)]
    for first, second in zip(*loaders, strict=True):
        assert_same(first, second)
        check(first)


USES = _run_out, _abandon, _close, _fail, _two_at_once


def many_loaders(folders, rounds):
    """The usage after each round, which opens every folder for every use, with a cache or none."""
    usages = []
    for _ in range(rounds):
        for folder, use, cached in itertools.product(folders, USES, (False, True)):
            use(pf.open(folder).cache() if cached else pf.open(folder))
        for thread in threading.enumerate():
            if thread.name == "pixfeed":  # a dropped loader waits only briefly for them
                thread.join(60)
        usages.append(Usage.now())
    return usages


def forks(folders, count):
    """Forks while threads fill the cache of a new dataset. Both halves go on with the loop."""
    delays = random.Random(0)
    for number, folder in zip(range(count), itertools.cycle(folders)):
        data = pf.open(folder).resize(9 + number)
        plan = pf.Weighted(by="label")
        loader = pf.Loader(data.cache(), 8, transforms=NOISED, plan=plan, endless=True, threads=3)
        batches = iter(loader)
        next(batches)
        time.sleep(delays.uniform(0, 0.002))
        with in_both_halves():
            found = [next(batches) for _ in range(8)]
            alone = pf.Loader(data, 8, transforms=NOISED, plan=plan, endless=True, threads=0)
            for step, batch in enumerate(found, 1):
                assert_same(batch, alone.at(8 * step))


@contextlib.contextmanager
def in_both_halves():
    """Forks. The child ends with the block, and must neither fail nor hang in it."""
    if child := os.fork():
        try:
            yield
        finally:
            assert os.waitpid(child, 0)[1] == 0
        return
    faulthandler.dump_traceback_later(120, exit=True)
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
