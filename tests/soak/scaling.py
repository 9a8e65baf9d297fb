"""What ten times the rows, shards or classes costs, and data larger than the memory."""

import gc
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
from soak.children import child_environment
from soak.layouts import check, write
from support import run_python

import pixfeed as pf


def seconds(work):
    """The processor's time, in all threads."""
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def calls(work):
    """How many functions this thread calls, which unlike time is the same in every run."""
    count = 0

    def note(_frame, event, _argument):
        nonlocal count
        count += event.endswith("call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def costs(measure, layout, rows, shards, classes, batch_size, rounds=1):
    """Of opening a dataset with an empty cache folder, and of a batch: the least of some rounds."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = write(layout, Path(scratch, "set"), rows, shards, classes)
        opened, indexing = [], []
        for number in range(rounds):
            with mock.patch.dict(os.environ, PIXFEED_CACHE=f"{scratch}/cache{number}"):
                indexing.append(measure(lambda: opened.append(pf.open(folder))))
        data = opened[0]
        plan = pf.Weighted(by="label") if classes > 10 else None
        batches = iter(pf.Loader(data, batch_size, plan=plan, endless=True, threads=0))
        for _ in range(max(4, 5 * shards // batch_size)):  # a shard's first read maps it
            check(next(batches))
        assert len(data) == rows
        eight = [measure(lambda: [next(batches) for _ in range(8)]) for _ in range(rounds)]
        return min(indexing), min(eight) / 8


def growth(measure, layout, grown, sizes, batch_size, rounds=1):
    """The costs at these sizes, and with ten times the "rows", "shards" or "classes"."""
    more = sizes | {grown: 10 * sizes[grown]}
    if grown == "shards":  # each of the same size
        more["rows"] *= 10
    costs(seconds, layout, 64, 2, sizes["classes"], batch_size)  # imports and compiles
    return [
        costs(measure, layout, **each, batch_size=batch_size, rounds=rounds)
        for each in (sizes, more)
    ]


def stream(small, large, allowance):
    """Opens, reads and caches `large`, with so many bytes more than `small` has left in use.

    Linux counts all private memory against the limit, but no mapped file. It stays in force.
    """
    import resource

    def two_epochs(folder):
        data = pf.open(folder)
        for each in data, data.cache():
            rows = 0
            for batch in pf.Loader(each, 16, threads=2):
                check(batch)
                rows += len(batch["index"])
        return rows

    two_epochs(small)
    limit = psutil.Process().memory_info().data + allowance
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    return two_epochs(large)


def stream_in_a_child(layout, rows, allowance):
    """Each row is an image of 256x256 that no layout can compress."""
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (write(layout, Path(scratch, str(n)), n, side=256) for n in (100, rows))
        code = "from soak.scaling import *; print(stream(*sys.argv[1:3], int(sys.argv[3])))"
        environment = child_environment() | {"PIXFEED_CACHE": f"{scratch}/cache"}
        assert run_python(code, small, large, allowance, env=environment) == f"{rows}\n"
