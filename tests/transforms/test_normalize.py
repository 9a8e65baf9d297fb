import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pixfeed as pf


def scaled(pixels, mean, std):
    return (pixels.astype(np.float32) - np.float32(mean)) / np.float32(std)


def test_scales_every_shape_and_layout_as_numpy_does(run, odd_pixels):
    mean = np.linspace(100, 130, odd_pixels.shape[-1])
    for normalize, expected in [
        (pf.Normalize(), scaled(odd_pixels, 127.5, 127.5)),
        (pf.Normalize(range=(0, 1)), scaled(odd_pixels, 0, 255)),
        (pf.Normalize(mean=mean, std=64.2), scaled(odd_pixels, mean, 64.2)),
    ]:
        assert_array_equal(run(odd_pixels, normalize)["image"], expected, strict=True)


def test_reads_pixels_that_are_stored_channels_first(pixels):
    data = pf.open(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)))
    batch = pf.Loader(data, 9, transforms=[pf.Flip(1), pf.Normalize()]).at(0)
    assert_array_equal(batch["image"], scaled(pixels[batch["index"], :, ::-1], 127.5, 127.5))


def test_knows_the_range_of_bool_and_is_told_any_other(run, pixels):
    assert_array_equal(run(pixels > 99, pf.Normalize())["image"], np.where(pixels > 99, 1, -1))
    for source, white in (pixels.astype(np.uint16) * 257, 65535), (pixels / 255, 1):
        batch = run(source, pf.Normalize(source_range=(0, white)))
        assert_allclose(batch["image"], pixels / 127.5 - 1, atol=3e-7)
        with pytest.raises(ValueError, match="cannot know its range.*source_range="):
            run(source, pf.Normalize())


def test_two_in_a_row_compose(run, pixels):
    batch = run(pixels, pf.Normalize(range=(0, 1)), pf.Normalize(mean=0.4, std=0.25))
    assert_array_equal(batch["image"], scaled(scaled(pixels, 0, 255), 0.4, 0.25))


def test_scales_all_images_and_nothing_else(run, pixels):
    others = {"pair": pixels[::-1], "mask": pixels[..., :1], "label": np.arange(50)}
    batch = run(pixels, pf.Normalize(), **others)
    assert_array_equal(batch["pair"], batch["image"][::-1], strict=True)
    assert_array_equal(batch["mask"], others["mask"], strict=True)
    assert_array_equal(batch["label"], others["label"], strict=True)
    batch = run(pixels, pf.Normalize(field="pair"), **others)
    assert (batch["image"].dtype, batch["pair"].dtype) == (np.uint8, np.float32)


def test_writes_into_another_field_that_then_moves_with_the_image(run, pixels):
    standard = pf.Normalize(mean=120.6, std=64.2, field="image")
    batch = run(pixels, pf.Normalize(into="target"), standard, pf.Flip(1))
    assert_array_equal(batch["target"], scaled(pixels[:, :, ::-1], 127.5, 127.5))
    assert_array_equal(batch["image"], scaled(pixels[:, :, ::-1], 120.6, 64.2))


def test_scales_floats_that_a_user_added_when_they_are_named(run, pixels):
    def add_depth(batch, rng):
        return batch | {"depth": batch["image"].astype(np.float32)}

    batch = run(pixels, add_depth, pf.Normalize(), pf.Normalize(mean=1, std=2, field="depth"))
    assert_array_equal(batch["depth"], scaled(pixels, 1, 2))


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([pf.Normalize(mean=0.5, std=0.25)], "torchvision's unit"),
        ([pf.Normalize(mean=(1, 2), std=60)], "3 channels"),
        ([pf.Normalize(), pf.Normalize()], "scaled already"),
        ([pf.Normalize(into="image")], "already has"),
        ([pf.Normalize(field="mask")], "images are image"),
        ([pf.Normalize(field="picture")], "images are image"),
        ([pf.Normalize(into="target"), pf.Normalize(mean=120, std=60)], "cannot suit both"),
        ([pf.Normalize(), pf.Diffuse(), pf.Normalize(mean=0, std=2)], "the noise too"),
        ([lambda batch, rng: {"mask": batch["mask"]}, pf.Normalize()], "no image"),
    ],
)
def test_refuses_what_would_be_scaled_wrongly(run, pixels, transforms, message):
    with pytest.raises(ValueError, match=message):
        run(pixels, *transforms, mask=pixels[..., :1])


@pytest.mark.parametrize(
    "options",
    [
        {"range": (1, 0)},
        {"range": 1},
        {"mean": 1},
        {"mean": 1, "std": 0},
        {"mean": float("nan"), "std": 2},
        {"mean": 1, "std": 2, "range": np.array([0, 1])},
        {"field": ["image"]},
    ],
    ids=str,
)
def test_refuses_senseless_arguments(options):
    with pytest.raises((ValueError, TypeError), match="must be|Give Normalize"):
        pf.Normalize(**options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dividing_first_gives_the_floats_of_adm_and_diffusers(run, odd_pixels, dtype):
    normalize = pf.Normalize(divide_first=True)
    for pixels in odd_pixels, np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1):
        made = run(pixels, normalize, pf.Cast(dtype.__name__))["image"]
        floats = pixels.astype(np.float32)
        for expected in floats / 127.5 - 1, (floats / 255 - 0.5) / 0.5:
            assert made.tobytes() == expected.astype(dtype).tobytes()


def test_dividing_first_by_channel(run):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 9, 9, 3), np.uint8)
    mean, std = np.array([125.3, 123.0, 113.9]), np.array([63.0, 62.1, 66.7])
    made = run(pixels, pf.Normalize(mean=mean, std=std, divide_first=True))["image"]
    expected = pixels / std.astype(np.float32) - (mean / std).astype(np.float32)
    np.testing.assert_array_equal(made, expected, strict=True)
