import numpy as np
import pytest
from support import random_pixels

import pixfeed as pf

STILLS, CLIPS = random_pixels(12, 8, 11, 3), random_pixels(12, 5, 8, 11, 3)
MOVES = [pf.Flip(), pf.RandomCrop(6)]


def first(fields, *transforms, **options):
    return pf.Loader(pf.open(fields), 12, transforms=transforms, **options).at(0)


def adding(make, name="map"):
    return lambda batch, rng: batch | {name: make(batch["image"])}


def red(pixels):
    return pixels[..., 0]


def untouched(batch, rng):
    return batch


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("pixels", "make"),
    [
        pytest.param(CLIPS, red, id="for each frame"),
        pytest.param(random_pixels(12, 8, 8, 8, 3), red, id="as many frames as rows"),
        pytest.param(CLIPS, lambda x: red(x).max(1), id="for the whole clip"),
        pytest.param(CLIPS, lambda x: np.diff(red(x), axis=1), id="between frames"),
        pytest.param(STILLS, lambda x: np.moveaxis(x, -1, 1) / 255, id="a stack of them"),
    ],
)
def test_a_map_moves_with_the_images(pixels, make, planar):
    batch = first(pixels, adding(make), untouched, *MOVES, channels_first=planar)
    expected = make(first(pixels, *MOVES)["image"])
    np.testing.assert_array_equal(batch["map"], expected, strict=True)
    assert batch["map"].flags.c_contiguous


@pytest.mark.parametrize("pixels", [STILLS, CLIPS], ids=["stills", "clips"])
def test_a_mask_still_moves_without_its_channel_axis(pixels):
    def squeeze(batch, rng):
        return batch | {"mask": red(batch["mask"])}

    def flip(batch, rng):
        return pf.Flip(1)(batch, rng)

    batch = first({"image": pixels, "mask": pixels[..., :1]}, squeeze, flip, *MOVES)
    np.testing.assert_array_equal(batch["mask"], red(batch["image"]), strict=True)


def test_a_clip_without_its_channel_axis_is_flipped_left_to_right():
    batch = first(CLIPS, adding(red, "image"), pf.Flip(1), shuffle=False, channels_first=True)
    np.testing.assert_array_equal(batch["image"], red(CLIPS)[..., ::-1], strict=True)


@pytest.mark.parametrize("per_frame", [None, []])
def test_frames_cuts_a_map_that_has_frames(per_frame):
    batch = first(CLIPS, adding(red), pf.Frames(2, random=True, per_frame=per_frame), *MOVES)
    np.testing.assert_array_equal(batch["map"], red(batch["image"]), strict=True)


def test_the_map_of_a_still_moves_with_its_repeats():
    batch = first(STILLS, adding(red), pf.Frames(2), untouched, *MOVES)
    np.testing.assert_array_equal(batch["map"], red(batch["image"])[:, 0], strict=True)


@pytest.mark.parametrize("noise", [pf.EDMNoise(field="map"), pf.Corrupt("uniform", field="map")])
def test_the_noise_of_a_map_moves_with_it(noise):
    noised = adding(lambda x: red(x) / np.float32(255)), noise, untouched
    plain, flipped = first(CLIPS, *noised), first(CLIPS, *noised, pf.Flip(1))
    for name in "map", "noisy":
        np.testing.assert_array_equal(flipped[name], plain[name][..., ::-1], strict=True)


@pytest.mark.parametrize("move", MOVES, ids=repr)
@pytest.mark.parametrize(
    ("pixels", "make"),
    [
        pytest.param(CLIPS, lambda x: red(x)[..., ::2, ::2], id="a smaller map"),
        pytest.param(random_pixels(12, 8, 8, 8, 3), lambda x: red(x).max(2), id="frames or rows"),
    ],
)
def test_unclear_axes_are_refused(pixels, make, move):
    with pytest.raises(ValueError, match="cannot tell which axes of 'map'"):
        first(pixels, adding(make), untouched, move)


def test_a_map_of_the_former_size_is_not_cropped():
    def shrink(batch, rng):
        return {"image": batch["image"][:, 1:], "map": red(batch["image"])}

    with pytest.raises(ValueError, match="'image' is 11x7 and 'map' is 11x8"):
        first(STILLS, shrink, pf.RandomCrop(6))
