import itertools
import threading
import time
import weakref

import numpy as np
import psutil
import pytest
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._loader import prefetch
from pixfeed._util.buffers import BufferPool

PIXELS = random_pixels(64, 48, 48, 3)
NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse()]


def as_tensor(array):
    return pytest.importorskip("torch").from_numpy(array)[1:]


@pytest.mark.parametrize("transforms", [[], NOISED], ids=["plain", "noised"])
@pytest.mark.parametrize(
    "keep", [lambda x: x, lambda x: x[1:][:1].T, memoryview, np.from_dlpack, as_tensor]
)
def test_what_the_caller_keeps_never_changes(keep, transforms):
    kept = []
    loader = pf.Loader(pf.open(PIXELS), 16, transforms=transforms, endless=True)
    for step, batch in enumerate(itertools.islice(loader, 120)):
        if step % 2:
            views = [keep(values) for values in batch.values()]
            kept += [(view, np.asarray(view).copy()) for view in views]
    for view, copy in kept:
        np.testing.assert_array_equal(np.asarray(view), copy)


def test_writing_to_a_batch_harms_neither_the_data_nor_later_batches():
    pixels = PIXELS.copy()
    loader = pf.Loader(pf.open({"image": pixels, "label": np.arange(64)}), 16, shuffle=False)
    expected = joined(loader)
    for batch in loader:
        for values in batch.values():
            values[...] = 1
    assert_same(joined(loader), expected)
    np.testing.assert_array_equal(pixels, PIXELS)


def test_memory_is_reused_once_it_is_let_go():
    loader = pf.Loader(pf.open(PIXELS), 16, endless=True, prefetch=3)
    owners = [batch["image"].base.base.obj for batch in itertools.islice(loader, 100)]
    assert len(set(map(id, owners))) <= 6


def test_the_pool_holds_a_bounded_number_of_buffers():
    pool = BufferPool(limit=4)
    arrays = [pool.empty((1 << 17,), np.dtype(np.uint8)) for _ in range(20)]
    owners = [weakref.ref(array.base.base.obj) for array in arrays]
    del arrays
    assert sum(owner() is not None for owner in owners) == 4


class Watch:
    """A transform that knows the bytes of its batches that are still alive, and their peak."""

    def __init__(self, extra=0):
        self.extra, self.peak, self.most = extra, 0, 0
        self._arrays, self._lock = [], threading.Lock()

    def __call__(self, batch, rng):
        batch["extra"] = np.empty((len(batch["index"]), self.extra), np.uint8)
        owner = batch["image"] if batch["image"].base is None else batch["image"].base
        with self._lock:
            self._arrays.append((weakref.ref(owner), batch["image"].nbytes + batch["extra"].nbytes))
            alive = [size for array, size in self._arrays if array() is not None]
            self.peak, self.most = max(self.peak, sum(alive)), max(self.most, len(alive))
        return batch


def take_slowly(loader, count):
    loop = iter(loader)
    for _ in range(count):
        next(loop)
        time.sleep(0.005)  # so that the threads run as far ahead as they may


@pytest.mark.parametrize("extra", [0, 100_000], ids=["own arrays", "a transform's arrays"])
def test_batches_under_way_stay_within_memory(extra):
    watch, size = Watch(extra), 16 * (PIXELS[0].nbytes + extra)
    options = {"transforms": [watch], "threads": 12, "endless": True, "memory": 5 * size}
    with pf.Loader(pf.open(PIXELS), 16, **options) as loader:
        take_slowly(loader, 40)
    assert 2 <= watch.most <= 5


def test_memory_covers_buckets_of_very_different_sizes(tmp_path):
    for i in range(24):
        save_image(tmp_path / f"{i}.png", random_pixels(*((8, 16) if i < 8 else (16, 8)), 3))
    data = pf.open(tmp_path).resize(pf.Buckets([(8, 16), (512, 256)]))
    watch, large = Watch(), 2 * 512 * 256 * 3
    with pf.Loader(
        data, 2, transforms=[watch], threads=12, endless=True, memory=3 * large
    ) as loader:
        take_slowly(loader, 40)
    assert large <= watch.peak < 5 * large  # the oldest batch may always be made


@pytest.mark.parametrize("memory", [1, 10**6, 10**7])
def test_any_memory_gives_the_same_batches(memory):
    def make(**options):
        return joined(pf.Loader(pf.open(PIXELS), 4, transforms=NOISED, **options))

    assert_same(make(memory=memory, threads=4), make(threads=0))


def test_threads_that_wait_for_memory_stop():
    before = set(threading.enumerate())
    with pf.Loader(pf.open(PIXELS), 4, threads=4, memory=1) as loader:
        loop = iter(loader)
        next(loop)
    assert set(threading.enumerate()) <= before


def test_a_pool_keeps_a_bounded_number_of_bytes_whatever_the_sizes():
    pool, owners = BufferPool(limit=100), []
    pool.max_bytes = 1 << 20
    for size in range(1 << 16, 1 << 19, 1 << 14):
        owners.append(weakref.ref(pool.empty((size,), np.dtype(np.uint8)).base.base.obj))
    assert 1 << 19 < sum(owner().nbytes for owner in owners if owner() is not None) < 1.01 * 2**20


def test_an_idle_loader_frees_its_bundles_and_then_goes_on(monkeypatch):
    monkeypatch.setattr(prefetch.OrderedMap, "is_ready", lambda _: False)
    monkeypatch.setattr(prefetch, "_USUAL_SECONDS", 1e9)
    monkeypatch.setattr(prefetch, "_MAX_SECONDS", 1e9)
    data = pf.open(random_pixels(1000, 32, 32, 3))
    loader = pf.Loader(data, 256, transforms=[pf.Normalize()], endless=True, threads=2)
    loader.at(0)
    process = psutil.Process()
    before, loop = process.memory_info().rss, iter(loader)
    for _ in range(100):
        next(loop)
    for _ in range(600):
        if (grown := process.memory_info().rss - before) < 20e6:
            break
        time.sleep(0.05)
    assert grown < 20e6
    assert_same(next(loop), loader.at(100 * 256))


@pytest.mark.slow
def test_sixteen_threads_of_large_batches_are_bounded_by_default():
    process = psutil.Process()
    data = pf.open(np.ones((8, 1024, 1024, 3), np.uint8))
    loader = pf.Loader(data, 4, transforms=NOISED, threads=16, endless=True)
    loader.at(0)
    before, peak = process.memory_info().rss, 0
    with loader:
        for _batch in itertools.islice(loader, 20):
            time.sleep(0.05)
            peak = max(peak, process.memory_info().rss)
    assert peak - before < 1.3e9
