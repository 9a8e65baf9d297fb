import ml_dtypes
import numpy as np
import pytest
from encoders import drawn, moments
from support import assert_same, joined, random_pixels

import pixfeed as pf

PIXELS = random_pixels(24, 16, 24, 3)
SHIFT, SCALE = np.float32([1, -2, 0.3, 0, 5]), np.float32([0.18215, 2, -1, 7, 0.1])


@pytest.fixture
def latents():
    return pf.open(PIXELS).encode(moments, key="toy", mirrors=True)


def first_batch(data, *transforms, **options):
    return pf.Loader(data, len(data), transforms=transforms, shuffle=False, **options).at(0)


def unchanged(batch, rng):
    return batch


def test_a_dataset_shows_the_mean(latents):
    assert latents.fields == {"image": ((8, 12, 5), np.float32)}
    assert "float32 (8, 12, 5)" in repr(latents)
    assert_same(latents[[3, -1]], {"image": moments(PIXELS[[3, -1]])[0]})
    assert latents[:0]["image"].shape == (0, 8, 12, 5)


def test_each_visit_draws_afresh_from_the_stored_normal(latents):
    batches = joined(batch for _ in range(20) for batch in pf.Loader(latents, 24, seed=_))
    mean, deviation = moments(PIXELS[batches["index"]])
    z = ((batches["image"] - mean) / np.where(deviation > 0.01, deviation, np.nan)).ravel()
    z = z[~np.isnan(z)]
    assert abs(z.mean()) < 0.01
    assert abs(z.std() - 1) < 0.01
    loader = pf.Loader(latents, 24)
    first, second = (batch["image"][batch["index"].argsort()] for batch in [*loader, *loader])
    assert (first != second).mean() > 0.95


@pytest.mark.parametrize(
    ("shape", "dtype", "planar"),
    [
        ((20, 30, 4), np.float32, True),
        ((20, 30, 4), np.float16, False),
        ((19, 27, 3), np.float32, False),
        ((2, 3, 4), ml_dtypes.bfloat16, True),
        ((3, 9, 11, 4), np.float32, True),
        ((2, 3, 70), np.float32, True),
        ((1301,), np.float32, True),
        ((7, 3), np.float16, True),
    ],
)
def test_a_draw_equals_numpys_in_every_bit(shape, dtype, planar):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(2, 3, *shape)) * 10.0 ** rng.integers(-8, 4, (2, 3, *shape))
    mean, deviation = wide[0].astype(dtype), np.abs(wide[1]).astype(dtype)
    shift, scale = rng.normal(size=(2, shape[-1])).astype(np.float32)
    axes = {3: "NHWC", 4: "NTHWC"}.get(len(shape))
    data = pf.open(PIXELS[:3]).encode(lambda _: (mean, deviation), key="fixed", axes=axes)
    found = first_batch(data, pf.ScaleLatent(scale, shift), channels_first=planar, seed=5)["image"]
    expected = (drawn(mean, deviation, range(3), seed=5) - shift) * scale
    expected = np.moveaxis(expected, -1, -3) if planar and axes else expected
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.flags.c_contiguous


def test_the_draws_never_change(latents):
    found = first_batch(latents)["image"][1, 0, 0]
    assert found.view(np.uint32).tolist() == [
        1075111884,
        1077018024,
        1077304265,
        1075742544,
        1083981746,
    ]


def test_a_lone_mean_and_tokens_are_not_drawn_from():
    data = pf.open(PIXELS)
    means = data.encode(lambda pixels: moments(pixels)[0].astype(np.float64), key="mean")
    assert_same({"image": first_batch(means)["image"]}, {"image": moments(PIXELS)[0]})
    tokens = data.encode(lambda pixels: pixels[:, 0, :, 0], key="tokens", mirrors=True)
    found = first_batch(tokens, pf.Flip(p=1))["image"]
    np.testing.assert_array_equal(found, PIXELS[:, 0, ::-1, 0], strict=True)
    with pytest.raises(ValueError, match="ScaleLatent needs the floats"):
        first_batch(tokens, pf.ScaleLatent(2))


@pytest.mark.parametrize("planar", [False, True])
def test_scaling_is_the_same_after_a_users_transform(latents, planar):
    scale = pf.ScaleLatent(SCALE, SHIFT)
    expected = first_batch(latents, scale, channels_first=planar)
    for transforms in [unchanged, scale], [scale, unchanged], [pf.ScaleLatent(1), scale]:
        assert_same(first_batch(latents, *transforms, channels_first=planar), expected)


def test_flip_picks_a_stored_mirror_at_each_visit_with_the_mask():
    data = pf.open({"image": PIXELS, "mask": PIXELS[..., :1]})
    loader = pf.Loader(data.encode(moments, key="toy", mirrors=True), 24, transforms=[pf.Flip()])
    plain, choices = pf.Loader(data, 24, transforms=[pf.Flip()]), []
    for position in 0, 24:
        batch, images = loader.at(position), plain.at(position)
        expected = drawn(*moments(images["image"]), range(position, position + 24))
        assert_same(batch, images | {"image": expected})
        flipped = (images["image"] != PIXELS[batch["index"]]).any((1, 2, 3))
        choices.append(flipped[batch["index"].argsort()])
    assert 0 < choices[0].sum() < 24
    assert (choices[0] != choices[1]).any()


@pytest.mark.parametrize("noiser", [pf.Diffuse(), pf.FlowMatch(), pf.EDMNoise()])
def test_a_latent_is_noised_as_the_same_floats_are(latents, noiser):
    steps = [pf.Flip(), pf.ScaleLatent(0.5)]
    floats = pf.open(first_batch(latents, *steps)["image"], axes="NHWC")
    last = [noiser, pf.Cast("float16")]
    found = first_batch(latents, *steps, *last, channels_first=True)
    assert_same(found, first_batch(floats, *last, channels_first=True))
    assert (found["noisy"].shape, found["image"].dtype) == ((24, 5, 8, 12), np.float16)


def test_any_batch_size_and_rank_gives_the_same_samples(latents):
    options = {"transforms": [pf.Flip(), pf.ScaleLatent(SCALE), pf.FlowMatch()]}
    ranks = [pf.Loader(latents, 3, rank=rank, world_size=2, **options) for rank in range(2)]
    steps = (batch for step in zip(*ranks, strict=True) for batch in step)
    assert_same(joined(steps), joined(pf.Loader(latents, 7, threads=0, **options)))


def renamed(batch, rng):
    return {"latent": batch["image"]}


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([pf.RandomCrop(4)], "RandomCrop cannot cut the latent 'image'"),
        ([renamed, pf.RandomCrop(4)], "RandomCrop cannot cut the latent"),
        ([pf.Normalize()], "'image' is a latent.*ScaleLatent"),
        ([unchanged, pf.Normalize(mean=0, std=2, field="image")], "'image' is a latent"),
        ([pf.FlowMatch(), pf.Normalize(mean=0, std=2, field="noisy")], "'noisy' is a latent"),
        ([pf.FlowMatch(), pf.Flip()], "drawn already. Put pf.Flip first"),
        ([pf.Cast("float16"), pf.Flip()], "drawn already"),
        ([renamed, pf.Flip()], "drawn already"),
        ([pf.Flip().__call__], "drawn already"),
        ([pf.FlowMatch(), pf.ScaleLatent(2)], "before the transform that adds the noise"),
        ([pf.ScaleLatent([1, 2])], "has 5 channels"),
        ([pf.ScaleLatent(2, field="index")], "which 'index' is not"),
    ],
)
def test_what_would_be_wrong_on_a_latent_is_refused(latents, transforms, message):
    with pytest.raises(ValueError, match=message):
        first_batch(latents, *transforms)


def test_flip_needs_stored_mirrors():
    with pytest.raises(ValueError, match="no mirror of it is stored.*mirrors=True"):
        first_batch(pf.open(PIXELS).encode(moments, key="toy"), pf.Flip())


def test_pixel_work_comes_before_encode(latents):
    for work in (
        lambda: latents.resize(4),
        lambda: latents.clips(2, by=None),
        lambda: pf.Loader(latents, 2, plan=pf.Progressive()),
    ):
        with pytest.raises(ValueError, match="works on pixels, but 'image' is a latent"):
            work()


@pytest.mark.parametrize("arguments", [(0,), (np.nan,), ([],), ([1, 2], [1, 2, 3])])
def test_senseless_scales_are_refused(arguments):
    with pytest.raises(ValueError, match="scale"):
        pf.ScaleLatent(*arguments)


def test_other_images_stay_images():
    data = pf.open({"image": PIXELS, "hint": PIXELS}).encode(moments, key="toy", mirrors=True)
    batch = first_batch(data, pf.Flip(p=1), pf.Normalize(range=(0, 255)))
    np.testing.assert_array_equal(batch["hint"], PIXELS[:, :, ::-1])
    np.testing.assert_array_equal(batch["image"], drawn(*moments(PIXELS[:, :, ::-1]), range(24)))
