import itertools
import weakref

import numpy as np
import pytest
from support import assert_same, joined, random_pixels

import pixfeed as pf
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
