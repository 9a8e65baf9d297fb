import numpy as np
import pytest
from support import random_pixels

import pixfeed as pf
from pixfeed._kernels.streaming import take_rows


@pytest.mark.parametrize("size", [2047, 2048, 2049, 4099, 70_000])
@pytest.mark.parametrize("offset", [0, 1, 37, 63])
def test_rows_of_any_size_and_alignment_touch_nothing_else(size, offset):
    source = random_pixels(20, size)
    rows = np.random.default_rng(0).integers(0, 20, 9_000_000 // size)
    memory = np.full(len(rows) * size + 128, 7, np.uint8)
    expected = memory.copy()
    place = slice(offset, offset + len(rows) * size)
    expected[place] = source[rows].ravel()
    take_rows(source, rows, memory[place].reshape(-1, size))
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_large_batches_equal_numpys(dtype, channels_first):
    planes = (random_pixels(9, 7, 3, 101, 103) // 3 - 20).astype(dtype)
    stored = planes if channels_first else np.moveaxis(planes, 2, -1).copy()
    loader = pf.Loader(pf.open(stored), 40, endless=True, channels_first=channels_first)
    batch = loader.at(0)
    assert np.array_equal(batch["image"], stored[batch["index"]])
