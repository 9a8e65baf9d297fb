import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pixfeed as pf


def test_changes_each_value_by_its_own_draw(run, draws_of, odd_pixels):
    shape = odd_pixels.shape[1:]
    u, v = draws_of("Corrupt", 7, lambda rng: (rng.uniform(shape), rng.uniform(shape)))
    floats, binary = odd_pixels / np.float32(255), odd_pixels > 127
    for image, noise, changed in [
        (floats, "bitflip", 1 - floats),
        (floats, "uniform", v),
        (odd_pixels, "bitflip", 255 - odd_pixels),
        (odd_pixels, "uniform", np.uint8(256 * v)),
        (binary, "bitflip", ~binary),
        (binary, "uniform", v),
    ]:
        batch = run(image, pf.Corrupt(noise, 0.3))
        assert_array_equal(batch["noisy"], np.where(u < 0.3, changed, image), strict=True)
        assert_array_equal(batch["image"], image, strict=True)


def test_p_may_be_none_or_all(run, pixels):
    assert_array_equal(run(pixels, pf.Corrupt("uniform", 0))["noisy"], pixels)
    assert_array_equal(run(pixels, pf.Corrupt("bitflip", 1))["noisy"], 255 - pixels)


def test_noisy_is_an_image_for_the_transforms_after_it(run, pixels):
    batch = run(pixels, pf.Corrupt("bitflip", 1), pf.Flip(), pf.Normalize())
    assert_array_equal(batch["noisy"], -batch["image"], strict=True)


def test_corrupts_plain_fields(run, pixels):
    def add_bits(batch, rng):
        return batch | {"bits": np.eye(50)}

    batch = run(pixels, add_bits, pf.Corrupt("bitflip", 1, field="bits"))
    assert_array_equal(batch["noisy"], 1 - np.eye(50, dtype=np.float32), strict=True)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x: x / 127.5 - 1, "from -1.0 to 1.0"),
        (lambda x: x.astype(np.float32), "from 0.0 to 255.0"),
        (lambda x: np.where(x > 0, 1, np.nan), "from nan"),
        (lambda x: x // 128, "only 0 and 1"),
        (lambda x: x.astype(np.uint16), "is uint16"),
    ],
)
def test_refuses_other_ranges(run, pixels, convert, message):
    with pytest.raises(ValueError, match=message):
        run(convert(pixels), pf.Corrupt("bitflip"))


def test_refuses_masks_and_senseless_arguments(run, pixels):
    with pytest.raises(ValueError, match="mask of ids"):
        run(pixels, pf.Corrupt("bitflip", field="mask"), mask=pixels[..., :1])
    with pytest.raises(ValueError, match="one of 'bitflip', 'uniform'"):
        pf.Corrupt("gaussian")
    with pytest.raises(ValueError, match="between 0 and 1"):
        pf.Corrupt("uniform", 20)


@pytest.mark.parametrize("size", [9, 32, 1001])
def test_many_uniform_draws_are_the_values_of_few(size):
    def draw(batch, rng):
        return {"u": rng.uniform(size)}

    def at(start, count):
        data = pf.open(np.zeros((4000, 1, 1), np.uint8))
        return pf.Loader(data, count, transforms=[draw], endless=True).at(2**33 + start)["u"]

    assert_array_equal(at(0, 4000)[-3:], at(3997, 3), strict=True)
