import numpy as np
import pytest
from support import random_pixels

import pixfeed as pf
from pixfeed._kernels.gather import gather


@pytest.mark.parametrize("size", [2047, 2048, 2049, 4096, 4099, 70_000])
@pytest.mark.parametrize("offset", [0, 1, 37, 63])
def test_rows_of_any_size_and_alignment_touch_nothing_else(size, offset):
    source = random_pixels(20, size)
    rows = np.random.default_rng(0).integers(0, 20, 9_000_000 // size)
    memory = np.full(len(rows) * size + 128, 7, np.uint8)
    expected = memory.copy()
    place = slice(offset, offset + len(rows) * size)
    expected[place] = source[rows].ravel()
    gather(source, rows, memory[place].reshape(-1, size))
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_large_batches_equal_numpys(dtype, channels_first):
    planes = (random_pixels(9, 7, 3, 101, 103) // 3 - 20).astype(dtype)
    stored = planes if channels_first else np.moveaxis(planes, 2, -1).copy()
    loader = pf.Loader(pf.open(stored), 40, endless=True, channels_first=channels_first)
    batch = loader.at(0)
    assert np.array_equal(batch["image"], stored[batch["index"]])


CHAINS = {
    "flipped": [pf.Flip()],
    "scaled": [pf.Flip(), pf.Normalize()],
    "float16": [pf.Flip(), pf.Normalize(), pf.Cast("float16")],
    "bfloat16": [pf.Normalize(), pf.Cast("bfloat16"), pf.Flip()],
}


def assert_one_large_batch_equals_small_ones(shape, **options):
    """The small ones are written with ordinary stores, which other tests compare with NumPy."""
    pixels = random_pixels(9, *shape)
    data = pf.open(pixels, axes="NHWC" if len(shape) == 3 else "NTHWC")
    size = 300_000 // pixels[0].size
    small = pf.Loader(data, size, endless=True, **options)
    batches = [small.at(step * size) for step in range(16)]
    large = pf.Loader(data, 16 * size, endless=True, **options).at(0)
    assert large["image"].size > 1 << 22
    for name, values in large.items():
        if name != "lod":
            assert values.tobytes() == b"".join(each[name].tobytes() for each in batches), name


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("channels_first", [False, True])
def test_streaming_changes_no_byte(chain, channels_first):
    # Rows that vectors tile, in and out of step with the cache's lines, and rows that none tile.
    for shape in (32, 32, 3), (7, 24, 3), (3, 5, 48, 3), (9, 28, 3), (31, 33, 3), (5, 16, 1):
        assert_one_large_batch_equals_small_ones(
            shape, transforms=CHAINS[chain], channels_first=channels_first
        )


@pytest.mark.parametrize("chain", ["flipped", "scaled"])
def test_streaming_changes_no_byte_of_a_fade(chain):
    plan = pf.Progressive(0.25)
    assert_one_large_batch_equals_small_ones((32, 32, 3), transforms=CHAINS[chain], plan=plan)
