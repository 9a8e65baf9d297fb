"""RandomCrop, against windows that NumPy cuts at the same draws."""

import numpy as np
import pytest
from support import assert_same, joined, random_pixels

import pixfeed as pf


@pytest.fixture
def windows(draws_of):
    def windows(values, size):
        room = np.subtract(values.shape[-3:-1], size) + 1
        corners = draws_of(
            "RandomCrop", len(values), lambda rng: np.stack([rng.integers(n) for n in room], 1)
        )
        return np.stack(
            [
                row[..., top : top + size[0], left : left + size[1], :]
                for row, (top, left) in zip(values, corners, strict=True)
            ]
        )

    return windows


def unfused(batch, rng):
    return batch


def test_the_windows_are_those_drawn(run, odd_pixels, windows):
    size = [-(-2 * side // 3) for side in odd_pixels.shape[-3:-1]]
    cropped = run(odd_pixels, pf.RandomCrop(size))["image"]
    np.testing.assert_array_equal(cropped, windows(odd_pixels, size), strict=True)


@pytest.mark.parametrize("order", ["FCN", "CFN", "NFCF", "CFDN"])
def test_fusing_changes_no_byte(run, windows, order):
    pixels = random_pixels(20, 2, 13, 17, 3)
    steps = {
        "F": pf.Flip(),
        "C": pf.RandomCrop((9, 12)),
        "D": pf.RandomCrop(8),
        "N": pf.Normalize(),
    }
    apart = [each for letter in order for each in (steps[letter], unfused)]
    assert_same(run(pixels, *apart[::2]), run(pixels, *apart))


def test_the_window_is_cut_from_the_mirrored_image(run, windows):
    pixels = random_pixels(20, 13, 17, 3)
    batch = run(pixels, pf.Flip(1), pf.RandomCrop((9, 12)))
    np.testing.assert_array_equal(batch["image"], windows(pixels[:, :, ::-1], (9, 12)))


@pytest.mark.parametrize(
    "stored",
    [
        lambda p: p[::-1, ::-1].copy()[::-1, ::-1],
        lambda p: np.moveaxis(np.moveaxis(p, 3, 1).copy(), 1, 3),
        lambda p: p.repeat(2, 2)[:, :, ::2],
        np.asfortranarray,
        lambda p: p.astype(np.float16),
    ],
)
def test_any_layout_in_memory(run, windows, stored):
    pixels = stored(random_pixels(9, 11, 12, 3))
    cropped = run(pixels, pf.RandomCrop(9))["image"]
    np.testing.assert_array_equal(cropped, windows(pixels, (9, 9)), strict=True)


def test_clips_images_and_masks_move_together(run, windows):
    clips = random_pixels(30, 2, 8, 11, 3)
    others = {
        "sketch": random_pixels(30, 8, 11, 1, seed=1),
        "groups": random_pixels(30, 2, 8, 11, 1, seed=2).astype(np.int16),
    }
    batch = run(clips, pf.RandomCrop((5, 8)), **others)
    for name, values in (others | {"image": clips}).items():
        np.testing.assert_array_equal(batch[name], windows(values, (5, 8)), strict=True)


def test_a_mask_that_a_user_adds_moves_too():
    def add(batch, rng):
        return batch | {"bright": batch["image"][..., 0] > 127}

    transforms = [add, pf.RandomCrop(6), pf.Flip()]
    batch = pf.Loader(pf.open(random_pixels(9, 8, 11, 3)), 9, transforms=transforms).at(0)
    np.testing.assert_array_equal(batch["bright"], batch["image"][..., 0] > 127, strict=True)


def test_frames_may_come_before_or_after(run):
    clips, steps = random_pixels(9, 6, 8, 11, 3), [pf.Frames(3, random=True), pf.RandomCrop(6)]
    expected = run(clips, steps[0], unfused, steps[1])
    assert_same(run(clips, *steps), expected)
    assert_same(run(clips, *steps[::-1]), expected)


def test_a_fade_is_made_before_the_crop():
    data = pf.open(random_pixels(8, 16, 16, 3))
    plan = pf.Progressive(start=8, hold=8, fade=16)
    whole, cropped = (
        pf.Loader(data, 8, plan=plan, endless=True, transforms=[*first, pf.RandomCrop(5)]).at(16)
        for first in ([unfused], [])
    )
    assert 0 < cropped["lod"] < 1
    assert_same(whole, cropped)


def test_every_place_is_as_likely_whatever_the_batch_size():
    places = np.broadcast_to(np.arange(20, dtype=np.uint8).reshape(4, 5, 1), (2400, 4, 5, 1))
    small, large = (
        joined(pf.Loader(pf.open(places, axes="NHWC"), size, transforms=[pf.RandomCrop(2)]))
        for size in (70, 2400)
    )
    assert_same(small, large)
    corners, counts = np.unique(large["image"][:, 0, 0], return_counts=True)
    assert corners.tolist() == [5 * top + left for top in range(3) for left in range(4)]
    assert np.abs(counts - 200).max() < 4 * np.sqrt(200)


@pytest.mark.parametrize(
    ("fields", "size", "message"),
    [
        ({"image": (6, 9, 3)}, 7, r"cannot cut \(7, 7\) from 'image'"),
        ({"image": (6, 9, 3)}, None, "needs a size"),
        ({"image": (6, 9, 3), "sketch": (12, 18, 3)}, 4, "'image' is 9x6 and 'sketch' is 18x12"),
        ({"point": (2,)}, 4, "no image or mask"),
    ],
)
def test_what_cannot_be_cropped_is_refused(fields, size, message):
    data = pf.open({name: random_pixels(4, *shape) for name, shape in fields.items()})
    with pytest.raises(ValueError, match=message):
        pf.Loader(data, 4, transforms=[pf.RandomCrop(size)]).at(0)


@pytest.mark.parametrize("size", [0, 0.5, (4, 4, 3), "big"])
def test_a_senseless_size_is_refused(size):
    with pytest.raises((TypeError, ValueError), match="size must be"):
        pf.RandomCrop(size)


def test_center_crop_rounds_its_offsets_to_even():
    images = [
        np.random.default_rng(0).integers(0, 256, (8 + i, 13 - i, 3), np.uint8) for i in range(6)
    ]
    batch = pf.Loader(pf.open(images), 6, transforms=[pf.CenterCrop(8)], shuffle=False).at(0)
    offsets = [0, 0, 1, 2, 2, 2]
    corners = zip(images, offsets, offsets[::-1], strict=True)
    expected = [image[top : top + 8, left : left + 8] for image, top, left in corners]
    np.testing.assert_array_equal(batch["image"], expected)
    with pytest.raises(pf.DataError, match="13x8, too small for a CenterCrop of 9x9"):
        pf.Loader(pf.open(images), 6, transforms=[pf.CenterCrop(9)], shuffle=False).at(0)
