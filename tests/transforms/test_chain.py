import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, random_pixels

import pixfeed as pf

PIXELS = random_pixels(16, 6, 9, 3)


def first(*transforms, data=None, **options):
    return pf.Loader(data or pf.open(PIXELS), 16, transforms=transforms, **options).at(0)


def untouched(batch, rng):
    assert all(v.flags.c_contiguous and v.flags.writeable for v in batch.values())
    assert batch["image"].shape[1:] == (6, 9, 3)
    return dict(batch)


def draw(batch, rng, into="draw"):
    return batch | {into: rng.integers(2**62)}


@given(st.permutations(range(4)), st.sampled_from(["noise", "image", "v"]), st.booleans())
def test_fused_transforms_give_the_bytes_of_separate_ones(order, target, planar):
    scalings = [pf.Normalize(), pf.Normalize(mean=0.25, std=3), pf.Diffuse(target=target)]
    transforms = list(scalings)
    for place in order[:2]:
        transforms.insert(place, pf.Flip())
    separate = [each for transform in transforms for each in (untouched, transform)]
    fused = first(*transforms, channels_first=planar)
    assert_same(fused, first(*separate, untouched, channels_first=planar))


def test_channels_first_only_transposes():
    transforms = pf.Flip(), pf.Normalize(), pf.Diffuse(target="v")
    last, planar = first(*transforms), first(*transforms, channels_first=True)
    assert all(values.flags.c_contiguous for values in planar.values())
    assert_same(planar, {k: v.transpose(0, 3, 1, 2) if v.ndim == 4 else v for k, v in last.items()})


def test_another_kind_of_transform_changes_no_draw():
    plain = first(pf.Normalize(), pf.Diffuse(), draw)
    more = first(untouched, pf.Flip(), pf.Normalize(), draw, pf.Diffuse())
    for name in "t", "noise", "draw":
        np.testing.assert_array_equal(plain[name], more[name])


def test_transforms_of_one_name_draw_differently():
    batch = first(draw, functools.partial(draw, into="second"))
    np.testing.assert_array_equal(batch["draw"], first(draw)["draw"])
    assert not set(batch["draw"]) & set(batch["second"])


def test_a_users_transform_may_call_built_ins_with_a_dict_of_its_own():
    def own(batch, rng):
        return pf.Normalize()(pf.Flip(p=1)({**batch}, rng), rng)

    data = pf.open({"image": PIXELS, "mask": PIXELS[..., :1] // 64})
    assert_same(first(own, data=data), first(pf.Flip(p=1), pf.Normalize(), data=data))


def test_a_subclass_that_overrides_the_call_is_called():
    class Marked(pf.Flip):
        def __call__(self, batch, rng):
            return super().__call__(batch, rng) | {"marked": True}

    assert first(Marked())["marked"]


def test_added_pixels_move_with_the_images():
    def add(batch, rng):
        image = batch["image"]
        return batch | {"low": image[:, ::2], "weight": image / np.float32(9), "note": "hello"}

    batch = first(add, pf.Flip(), pf.Normalize(range=(0, 255)), channels_first=True)
    np.testing.assert_array_equal(batch["low"], batch["image"][:, :, ::2], strict=True)
    np.testing.assert_array_equal(batch["weight"], batch["image"] / 9, strict=True)
    assert batch["note"] == "hello"


def test_a_transform_that_forgets_to_return_is_named():
    def forgetful(batch, rng):
        batch["image"] += 1

    with pytest.raises(TypeError, match="forgetful returned NoneType"):
        first(forgetful)


def test_a_transform_cannot_move_the_positions():
    def meddle(batch, rng):
        rng.position[:] = 0

    with pytest.raises(ValueError, match="read-only"):
        first(meddle)


@pytest.mark.parametrize("between", [[], [pf.Flip(0)]])
def test_a_users_transform_can_edit_each_field_by_itself(between):
    def halve(batch, rng):
        batch["image"] *= 0.5
        batch["target"] *= 0.5
        return batch

    batch = first(pf.Normalize(), pf.EDMNoise(), *between, halve)
    np.testing.assert_array_equal(batch["target"], first(pf.Normalize())["image"] / 2)


def test_a_transform_may_change_the_number_of_rows_unless_a_built_in_follows():
    def twice(batch, rng):
        return {"image": np.concatenate([batch["image"]] * 2)}

    assert first(twice, channels_first=True)["image"].shape == (32, 3, 6, 9)
    with pytest.raises(ValueError, match="Flip needs 'image' to have 16 rows, not 32"):
        first(twice, pf.Flip())


def test_added_masks_are_flipped_and_not_scaled():
    def add(batch, rng):
        bright = batch["image"][..., :1] // 128
        return batch | {"hole_mask": bright, "bare": bright[..., 0]}

    batch = first(add, pf.Flip(), pf.Normalize())
    np.testing.assert_array_equal(batch["hole_mask"], batch["image"][..., :1] > 0)
    np.testing.assert_array_equal(batch["bare"], batch["image"][..., 0] > 0)
