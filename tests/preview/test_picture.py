import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from support import random_pixels

import pixfeed as pf

PIXELS = random_pixels(6, 10, 12, 3)


def tiles(batch, count=6, height=10, width=12, **options):
    """The first row of tiles, drawn at their own size, and the notes."""
    sheet = pf.picture(batch, size=max(height, width), columns=count, **options)
    values = np.asarray(sheet)[4 : 4 + height]
    found = [values[:, 4 + i * (width + 4) :][:, :width] for i in range(count)]
    return np.stack(found), sheet.info["notes"]


def contains(sheet, tile):
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(sheet), tile.shape)
    return (windows == tile).all((-1, -2, -3)).any()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("values", "notes"),
    [
        (PIXELS, []),
        (PIXELS / 255, ["Guessed range=(0, 1)."]),
        (PIXELS / 127.5 - 1, ["Guessed range=(-1, 1)."]),
        ((PIXELS / 127.5 - 1).astype(np.float16), ["Guessed range=(-1, 1)."]),
        ((PIXELS / 127.5 - 1).astype(ml_dtypes.bfloat16), ["Guessed range=(-1, 1)."]),
        (PIXELS.astype(np.float32), ["Guessed range=(0, 255)."]),
        (PIXELS.astype(np.int64), ["Guessed range=(0, 255)."]),
    ],
)
def test_the_original_bytes_come_back(values, notes, planar):
    found, said = tiles(values.transpose(0, 3, 1, 2) if planar else values)
    np.testing.assert_array_equal(found, PIXELS)
    assert said == notes


def test_standardised_values_are_stretched_unless_their_range_is_given():
    mean, std = np.array([120, 110, 100]), np.array([60, 64, 70])
    found, notes = tiles((PIXELS - 120.6) / 64.2)
    assert abs(found.astype(int) - PIXELS).max() <= 2
    assert notes[0].startswith("Guessed range=(-1.8")
    found, notes = tiles((PIXELS - mean) / std, range=(-mean / std, (255 - mean) / std))
    np.testing.assert_array_equal(found, PIXELS)
    assert notes == []


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_arrays_of_frameworks(framework):
    module, values = pytest.importorskip(framework), (PIXELS / 127.5 - 1).astype(np.float32)
    if framework == "torch":
        array = module.tensor(values, requires_grad=True).permute(0, 3, 1, 2).bfloat16()
        label = module.arange(6)
    elif framework == "jax":
        array, label = module.numpy.asarray(values, "bfloat16"), module.numpy.arange(6)
    else:
        array, label = module.cast(values, "bfloat16"), module.range(6)
    np.testing.assert_array_equal(tiles(array)[0], PIXELS)
    plain = {"image": values, "label": np.arange(6), "index": np.arange(6)}
    assert pf.picture({"image": array, "label": label, "index": label}) == pf.picture(plain)


@pytest.mark.parametrize("shape", [(6, 10, 12), (6, 10, 12, 1), (6, 1, 10, 12)])
def test_grey(shape):
    found, notes = tiles(PIXELS[..., 0].reshape(shape))
    np.testing.assert_array_equal(found, PIXELS[..., [0, 0, 0]])
    assert notes == []


@pytest.mark.parametrize(
    "one", [PIXELS[0], PIXELS[0].transpose(2, 0, 1), Image.fromarray(PIXELS[0])]
)
def test_one_image(one):
    np.testing.assert_array_equal(tiles(one, 1)[0][0], PIXELS[0])
    assert contains(pf.picture({"image": one, "label": 3, "caption": "x"}, size=12), PIXELS[0])


def test_ambiguous_axes_are_said_and_can_be_given():
    cube = random_pixels(2, 3, 3, 3)
    assert tiles(cube, 2, 3, 3)[1] == ['Guessed axes="NHWC".']
    found, notes = tiles(cube, 2, 3, 3, axes="NCHW")
    np.testing.assert_array_equal(found, cube.transpose(0, 2, 3, 1))
    assert notes == []


def test_alpha_hides_the_colour_under_it():
    rgba = random_pixels(6, 10, 12, 4)
    rgba[:, :5, :, 3], rgba[:, 5:, :, 3] = 255, 0
    found = tiles(rgba)[0]
    np.testing.assert_array_equal(found[:, :5], rgba[:, :5, :, :3])
    assert set(np.unique(found[:, 5:])) == {191, 242}


def test_latents_show_each_channel():
    latents = np.random.default_rng(0).normal(size=(2, 4, 8, 8))
    assert 'Guessed kind="channels".' in pf.picture(latents).info["notes"]
    sheet = pf.picture(latents, range=(-5, 5), size=17)
    for plane in latents.reshape(8, 8, 8, 1):
        assert contains(sheet, np.rint((plane + 5) * 25.5).repeat(3, -1))
    assert "The first 16 of 32 channels." in pf.picture(np.zeros((1, 32, 8, 8))).info["notes"]


@pytest.mark.parametrize("axes", ["NTHWC", "NTCHW", "NCTHW"])
def test_a_clip_is_a_row_of_frames(axes):
    clip = PIXELS[None].transpose(["NTHWC".index(axis) for axis in axes])
    sheet = np.asarray(pf.picture(clip, size=12))
    for number, frame in enumerate(PIXELS):
        np.testing.assert_array_equal(sheet[4:14, 4 + 14 * number :][:, :12], frame)


def test_each_id_of_a_mask_has_one_colour_of_its_own():
    ids = np.arange(720).reshape(6, 10, 12) % 200
    found = tiles({"mask": ids})[0]
    pairs = np.unique(np.column_stack([ids.ravel(), found.reshape(-1, 3)]), axis=0)
    assert len(pairs) == len(np.unique(pairs[:, 1:], axis=0)) == 200
    assert pairs[0].tolist() == [0, 0, 0, 0]
    assert tiles(ids % 5)[1] == ['Guessed kind="mask".']


def test_values_that_are_not_finite_stand_out():
    values = PIXELS / 255
    values[1, 2, 3, 0], values[2] = np.inf, np.nan
    found, notes = tiles(values)
    assert found[1, 2, 3].tolist() == found[2, 0, 0].tolist() == [255, 0, 255]
    np.testing.assert_array_equal(found[0], PIXELS[0])
    assert "Magenta is NaN or infinite." in notes
    assert (tiles(values * np.nan)[0] == (255, 0, 255)).all()


def test_a_noised_batch_shows_both_fields_on_one_scale():
    batch = pf.Loader(pf.open(PIXELS), 2, transforms=[pf.Normalize(), pf.Diffuse()]).at(0)
    sheet = pf.picture(batch, size=12)
    assert contains(sheet, PIXELS[batch["index"][1]])
    assert contains(sheet, np.rint((batch["noisy"][1].clip(-1, 1) + 1) / 2 * 255))
    assert sheet == pf.picture(batch, size=12, fields=["image", "noisy"])


def test_images_of_differing_sizes():
    wide, tall = random_pixels(5, 12, 3), random_pixels(12, 7, 3)
    sheet = pf.picture([wide, tall], size=12)
    assert contains(sheet, wide)
    assert contains(sheet, tall)


def test_labels_are_written_by_name():
    named = pf.picture(PIXELS[:2], labels=["dog", "cat"])
    assert named != pf.picture(PIXELS[:2], labels=["cat", "dog"])
    for label in np.array([1, 0]), np.eye(2)[[1, 0]], np.eye(2, dtype=np.int64)[[1, 0]]:
        assert pf.picture({"image": PIXELS[:2], "label": label}, classes=["cat", "dog"]) == named


@pytest.mark.parametrize(
    "caption",
    ["кошка", "猫の写真" * 40, "قطة", "🐈", "a\0b\x1b[0m\n", "\udcff", "x" * 10**5, b"\xff"],
    ids=range(8),
)  # fmt: skip
def test_any_caption_is_drawn_within_its_cell(caption):
    sheet = np.asarray(pf.picture({"image": PIXELS[:2], "caption": [caption, ""]}))
    assert sheet[86:, :102].min() < 200
    assert sheet[86:, 106:].min() == 255
    assert len(sheet) < 150


def test_points_lie_where_they_belong_in_their_labels_colours():
    batch = {"point": np.array([[-1.0, -1], [1, 1], [np.nan, 0]]), "label": np.array([0, 1, 1])}
    sheet = pf.picture(batch, range=(-2, 2), size=200)
    plot = np.asarray(sheet).astype(int)[23:223, 44:244]
    blueness = plot[..., 2] - plot[..., 0]
    np.testing.assert_allclose(np.argwhere(blueness > 50).mean(0), (150, 50), atol=1)
    np.testing.assert_allclose(np.argwhere(blueness < -50).mean(0), (50, 150), atol=1)
    assert sheet.info["notes"] == ["NaN or infinite: 1 of the points."]


def test_what_is_left_out_is_said():
    assert pf.picture(PIXELS, limit=2).info["notes"] == ["The first 2 of 6 samples."]
    assert pf.picture(random_pixels(1, 30, 8, 8, 3)).info["notes"] == ["The first 24 of 30 frames."]


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (PIXELS[:0], {}, "is empty"),
        ([], {}, "is empty"),
        (np.zeros(5), {}, "holds no images"),
        (pf.open(PIXELS), {}, r"data\[:16\]"),
        (PIXELS * 1j, {}, "real numbers"),
        ({"label": np.arange(3)}, {}, "no image"),
        ({"image": PIXELS, "other": PIXELS[:2]}, {}, "numbers of samples"),
        ({"image": PIXELS}, {"fields": ["imag"]}, "Did you mean 'image'"),
        (PIXELS, {"axes": "NHW"}, "one letter for each axis"),
        (PIXELS, {"range": (1, 1)}, "two different"),
        (PIXELS, {"range": ([0, 0], [1, 1])}, "or 3 for image"),
        (PIXELS, {"labels": [1]}, "each of the 6"),
        (PIXELS, {"kind": "points"}, "coordinates"),
    ],
)
def test_senseless_input(batch, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pf.picture(batch, **options)
