import numpy as np
import pytest
from support import assert_same, joined, random_pixels

import pixfeed as pf

IMAGE, GROUPS = random_pixels(30, 9, 5, 10, 3), random_pixels(30, 9, 5, 10, 1, seed=1)
TIME = np.tile(np.arange(9), (30, 1))


def clips(image=IMAGE, **more):
    return pf.open({"image": image, "groups": GROUPS, "time": TIME, **more})


def untouched(batch, rng):
    return batch


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize(("count", "stride"), [(1, 1), (4, 1), (3, 3), (9, 1), (5, 2)])
@pytest.mark.parametrize("before", [[], [untouched]], ids=["stored", "gathered"])
@pytest.mark.parametrize(
    "image",
    [IMAGE, IMAGE.swapaxes(0, 1).copy().swapaxes(0, 1), IMAGE[::-1, ::-1].copy()[::-1, ::-1]],
    ids=["rows first", "time first", "backwards"],
)
def test_all_fields_show_the_same_frames(image, before, count, stride, random):
    transforms = [*before, pf.Frames(count, stride, random=random)]
    batch = joined(pf.Loader(clips(image), 8, transforms=transforms, threads=0))
    starts = batch["time"][:, :1] if random else np.zeros((30, 1), int)
    picks = batch["index"][:, None], starts + stride * np.arange(count)
    for name, stored in ("image", IMAGE), ("groups", GROUPS), ("time", TIME):
        np.testing.assert_array_equal(batch[name], stored[picks], strict=True)


def test_windows_start_anywhere_and_depend_on_the_position_alone():
    transforms = [pf.Frames(3, 2, random=True)]
    batch = pf.Loader(clips(), 1000, transforms=transforms, endless=True).at(0)
    counts = np.bincount(batch["time"][:, 0])
    assert len(counts) == 5
    assert counts.min() > 150
    some = pf.Loader(clips(), 7, transforms=transforms, endless=True).at(40)
    assert_same(some, {name: values[40:47] for name, values in batch.items()})


def test_it_fuses_with_other_transforms_in_any_order():
    frames, others = pf.Frames(3, 2, random=True), [pf.Flip(), pf.Normalize()]
    expected = pf.Loader(clips(), 16, transforms=[frames, untouched, *others]).at(0)
    for transforms in [frames, *others], [*others, frames]:
        assert_same(pf.Loader(clips(), 16, transforms=transforms).at(0), expected)
        planar = pf.Loader(clips(), 16, transforms=transforms, channels_first=True).at(0)
        np.testing.assert_array_equal(np.moveaxis(planar["image"], 2, -1), expected["image"])


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("stored", [IMAGE[:, 0], IMAGE[:, :1]], ids=["still", "one frame"])
def test_a_still_is_repeated_into_memory_of_the_batchs_own(stored, count):
    transforms = [untouched, pf.Frames(count, 2, random=True)]
    image = pf.Loader(pf.open(stored), 30, transforms=transforms, shuffle=False).at(0)["image"]
    np.testing.assert_array_equal(image, IMAGE[:, :1].repeat(count, 1), strict=True)
    assert image.flags.carray


def test_a_still_beside_a_clip_is_repeated():
    data = pf.open({"image": IMAGE, "groups": GROUPS[:, 0]})
    batch = pf.Loader(data, 30, transforms=[pf.Frames(4, random=True)], shuffle=False).at(0)
    np.testing.assert_array_equal(batch["groups"], GROUPS[:, :1].repeat(4, 1))


def test_only_fields_with_a_value_for_each_frame_are_cut():
    vectors = np.ones((30, 9), np.float32)
    data = clips(label=vectors, code=vectors, box=vectors[:, :4])

    def lengths(**options):
        batch = pf.Loader(data, 9, transforms=[pf.Frames(2, **options)]).at(0)
        return [batch[name].shape[1] for name in ("time", "label", "code", "box")]

    assert lengths() == [2, 9, 2, 4]
    assert lengths(per_frame=["time", "label"]) == [2, 2, 9, 4]
    with pytest.raises(ValueError, match="per_frame names 'box'"):
        lengths(per_frame=["box"])


def test_captions_of_frames_are_cut(pixels):
    data = pf.open({"image": pixels, "caption": list(map(str, range(50))), "time": range(50)})
    batch = pf.Loader(data.clips(10, by=None), 5, transforms=[pf.Frames(3, random=True)]).at(0)
    assert batch["caption"] == batch["time"].astype(str).tolist()


def test_too_many_frames():
    with pytest.raises(ValueError, match=r"10 frames are too many.* has 9 a clip.* at most 9\."):
        pf.Loader(clips(), 4, transforms=[pf.Frames(10)]).at(0)
    with pytest.raises(ValueError, match=r"4 frames at stride 3 span 10.* at most 3\."):
        pf.Loader(clips(), 4, transforms=[pf.Frames(4, 3)]).at(0)


def test_clips_of_two_lengths_are_refused():
    with pytest.raises(ValueError, match="one length, but 'image' has 5, 'groups' has 9"):
        pf.Loader(clips(IMAGE[:, :5]), 4, transforms=[pf.Frames(2)]).at(0)


@pytest.mark.parametrize(
    "options", [{"count": 0}, {"count": 2.5}, {"stride": 0}, {"random": "yes"}, {"per_frame": "t"}]
)
def test_senseless_arguments(options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} must"):
        pf.Frames(**{"count": 2} | options)


def test_masks_are_not_cut_without_the_latents_of_their_clips():
    latents = clips().encode(lambda clip: clip / np.float32(255), key="toy", axes="NTHWC")
    with pytest.raises(ValueError, match="Frames cannot cut the latent 'image'"):
        pf.Loader(latents, 4, transforms=[pf.Frames(2)]).at(0)


@pytest.mark.parametrize("channels_first", [False, True])
def test_time_major_turns_clips_and_the_fields_that_it_is_given(channels_first):
    clips = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 8, 1), np.uint8)
    actions, label = np.arange(12).reshape(4, 3), np.arange(4)
    data = pf.open({"image": clips, "action": actions, "label": label})
    options = {"shuffle": False, "channels_first": channels_first}
    batch = pf.Loader(data, 4, transforms=[pf.TimeMajor(["action", "image"])], **options).at(0)
    order = (1, 0, 4, 2, 3) if channels_first else (1, 0, 2, 3, 4)
    np.testing.assert_array_equal(batch["image"], clips.transpose(order)[:, :, None], strict=True)
    np.testing.assert_array_equal(batch["action"], actions.T[:, :, None], strict=True)
    np.testing.assert_array_equal(batch["label"], label)


def test_time_major_turns_latents():
    clips = pf.open(np.random.default_rng(0).integers(0, 256, (4, 3, 6, 8, 3), np.uint8))
    latents = clips.encode(lambda pixels: pixels[:, :, ::2, ::2] / 2, key="half", axes="NTHWC")
    plain, turned = (pf.Loader(latents, 4, transforms=it).at(0) for it in ([], [pf.TimeMajor()]))
    np.testing.assert_array_equal(turned["image"], plain["image"].swapaxes(0, 1)[:, :, None])


def test_time_major_refuses_stills_and_a_second_turn(pixels):
    with pytest.raises(ValueError, match="TimeMajor needs frames, but 'image' is"):
        pf.Loader(pf.open(pixels), 4, transforms=[pf.TimeMajor()]).at(0)
    twice = [pf.Frames(2), pf.TimeMajor(), pf.TimeMajor()]
    with pytest.raises(ValueError, match="found no clip"):
        pf.Loader(pf.open(pixels), 4, transforms=twice).at(0)
    with pytest.raises(TypeError, match="list of field names"):
        pf.TimeMajor("action")
