"""The long runs of docs/reference/long-runs.md: python -m soak [PART ...]"""

import os
import sys
import tempfile
import time
from pathlib import Path

from soak import endurance, interrupts, scaling
from soak.layouts import LAYOUTS, write

SIZES = {
    "rows": {"rows": 3000, "shards": 1, "classes": 10},
    "shards": {"rows": 1000, "shards": 100, "classes": 10},
    "classes": {"rows": 10_000, "shards": 1, "classes": 1000},
}


def spans(usages):
    return ", ".join(
        f"{name} {min(values)} to {max(values)}"
        for name, values in zip(endurance.Usage._fields, zip(*usages, strict=True), strict=True)
    )


def small_sets(scratch):
    return [write(layout, scratch / layout, 64, shards=2) for layout in LAYOUTS]


def samples(scratch):
    usages = endurance.one_long_loop(write("npz", scratch / "set", 100_000, side=5), 10**8)
    yield f"100,000,000 samples: {spans(usages)}; MB by tenth: {[u.megabytes for u in usages]}"


def clips(scratch):
    usages = endurance.many_clips(scratch / "set", 20_000)
    yield f"20,000 clips: {spans(usages)}; MB by tenth: {[u.megabytes for u in usages]}"


def loaders(scratch):
    usages = endurance.many_loaders(small_sets(scratch), rounds=12)[1:]  # the first one compiles
    count = len(usages) * len(LAYOUTS) * 2 * (len(endurance.USES) + 1)
    yield f"{count:,} loaders: {spans(usages)}; MB by round: {[u.megabytes for u in usages]}"


def forks(scratch):
    endurance.forks(small_sets(scratch), 100)
    yield "100 forks: all batches right"


def signals(scratch):
    folder = write("zip", scratch / "zip", 3000)
    for work in interrupts.WORK:
        for silent in False, True:
            times = [interrupts.interrupt(work, folder, silent, delay) for delay in (0.3, 1)]
            clock, cpu = map(max, zip(*times, strict=True))
            yield f"Ctrl-C, {work}{', silent server' * silent}: {clock:.2f} s, {cpu:.2f} s of CPU"


def growth(_scratch):
    for layout in LAYOUTS:
        for grown, sizes in SIZES.items():
            if (layout, grown) != ("folder", "shards") and layout != "tgz":
                few, many = scaling.growth(scaling.seconds, layout, grown, sizes, 256, rounds=3)
                yield (
                    f"{layout}, ten times the {grown}: opening {few[0]:.3f} s x "
                    f"{many[0] / few[0]:.1f}, batch {few[1] * 1e3:.2f} ms x {many[1] / few[1]:.1f}"
                )


def streaming(_scratch):
    for layout in LAYOUTS:
        scaling.stream_in_a_child(layout, 3000, 150 * 10**6)
        yield f"{layout}: 590 MB read and cached with 150 MB allowed"


PARTS = {
    each.__name__: each for each in (samples, clips, loaders, forks, signals, growth, streaming)
}

if not set(chosen := sys.argv[1:] or PARTS) <= set(PARTS):
    sys.exit(f"The parts are: {' '.join(PARTS)}")
for part in chosen:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIXFEED_CACHE"], start = f"{folder}/cache", time.process_time()
        for line in PARTS[part](Path(folder)):
            print(line, flush=True)
        print(f"({part}: {time.process_time() - start:.0f} s of this process's CPU time)")
