import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pixfeed as pf


@pytest.mark.parametrize("bits", [1, 5, 8])
def test_bit_depth_rounds_down(run, odd_pixels, bits):
    step = 2 ** (8 - bits)
    batch = run(odd_pixels, pf.BitDepth(bits))
    assert_array_equal(batch["image"], step * (odd_pixels // step), strict=True)


def test_the_parts_make_vdvae_s_batch(run, pixels):
    standard = pf.Normalize(mean=112.8666757481, std=69.84780273, field="image")
    batch = run(pixels, pf.BitDepth(5, into="target"), pf.Normalize(field="target"), standard)
    x = pixels.astype(np.float32)
    assert_array_equal(batch["target"], (8 * np.floor(x / 8) - 127.5) / 127.5, strict=True)
    assert_array_equal(batch["image"], (x - 112.8666757481) / 69.84780273, strict=True)


@pytest.mark.parametrize("bits", [1, 5, 8])
def test_dequantize_fills_each_step_and_never_leaves_it(run, draws_of, odd_pixels, bits):
    step = 2 ** (8 - bits)
    batch = run(odd_pixels, pf.Dequantize(bits, into="smooth"))
    u = draws_of("Dequantize", 7, lambda rng: rng.uniform(odd_pixels.shape[1:])).astype(float)
    assert batch["smooth"].dtype == np.float32
    assert_array_equal(batch["smooth"], step * (odd_pixels // step + np.floor(u * 2**16) / 2**16))
    assert_array_equal(batch["image"], odd_pixels, strict=True)


def test_normalize_knows_the_unit_of_dequantised_images(run, pixels):
    smooth = run(pixels, pf.Dequantize(), pf.Flip())["image"]
    for normalize, name, expected in [
        (pf.Normalize(), "image", smooth / 128 - 1),
        (pf.Normalize(range=(0, 1), into="target"), "target", smooth / 256),
        (pf.Normalize(mean=120, std=60), "image", (smooth - 120) / 60),
    ]:
        assert_array_equal(run(pixels, pf.Dequantize(), pf.Flip(), normalize)[name], expected)
    assert "noisy" in run(pixels, pf.Dequantize(), pf.Normalize(), pf.Diffuse())


def test_images_get_noise_of_their_own_and_masks_none(run, pixels):
    batch = run(pixels, pf.Dequantize(), pair=pixels, mask=pixels[..., :1])
    assert (batch["image"] != batch["pair"]).mean() > 0.99
    assert_array_equal(batch["mask"], pixels[..., :1], strict=True)


def divide_in_place(batch, rng):
    batch["image"] /= 256
    return batch


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([pf.Normalize(), pf.BitDepth(5)], "needs uint8.*before pf.Normalize"),
        ([pf.Normalize(), pf.Dequantize()], "needs uint8.*before pf.Normalize"),
        ([pf.BitDepth(5), pf.Flip(), pf.Dequantize()], "the same bits="),
        ([pf.BitDepth(5, into="index")], "already has"),
        ([pf.Dequantize(), pf.Normalize(mean=0.5, std=0.5)], "torchvision's unit"),
        ([pf.Dequantize(), pf.Normalize(), pf.Normalize()], "cannot know its range"),
        ([pf.Dequantize(), divide_in_place, pf.Normalize()], "cannot know its range"),
    ],
)
def test_refuses_the_wrong_unit(run, pixels, transforms, message):
    with pytest.raises(ValueError, match=message):
        run(pixels, *transforms)


@pytest.mark.parametrize("transform", [pf.BitDepth, pf.Dequantize])
@pytest.mark.parametrize("bits", [0, 9])
def test_refuses_a_depth_that_bytes_lack(transform, bits):
    with pytest.raises(ValueError, match="bits must be"):
        transform(bits)
