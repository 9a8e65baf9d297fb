"""Clips of videos in buckets, resized, cached and loaded, against PyAV and Pillow."""

import numpy as np
import pytest
from PIL import Image
from support import assert_same, random_pixels, save_image
from video_files import played, write

import pixfeed as pf
from pixfeed._transforms.lazy.videos import VideoFrames

SHAPES = {"a": (20, 48, 64), "b": (7, 64, 48), "c": (11, 48, 64), "d": (19, 64, 48)}
SIZES = [(16, 24), (24, 16)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for seed, (name, (count, *size)) in enumerate(SHAPES.items()):
        write(folder / f"{name}.mp4", count, size=size, seed=seed)
    return folder


@pytest.fixture(scope="module")
def frames(folder):
    return {path.name: played(path) for path in sorted(folder.iterdir())}


def scaled(clip, size, box=None, filter=Image.LANCZOS):
    return np.stack([Image.fromarray(each).crop(box).resize(size[::-1], filter) for each in clip])


def window(clips, row, frames):
    return frames[clips["video"][row]][clips["start"][row] :][: clips["length"][row]]


def test_short_videos_are_refused_or_counted(folder):
    data = pf.open(folder)
    with pytest.raises(pf.DataError, match=r"b\.mp4 has 7.* 2 of 4 .*drop_short=True"):
        data.clips(12)
    with pytest.warns(pf.DataWarning, match="Left out 2 of 4 videos"):
        assert list(data.clips(12, drop_short=True)["video"]) == ["a.mp4", "d.mp4"]
    with pytest.raises(ValueError, match=r"No video has 21 frames.*a\.mp4 has 20"):
        data.clips(21, drop_short=True)


def test_each_video_gives_the_longest_length_that_fits(folder):
    clips = pf.open(folder).clips([5, 9])
    assert [*zip(clips["video"], clips["start"], clips["length"], strict=True)] == [
        *[("a.mp4", 0, 9), ("a.mp4", 9, 9), ("b.mp4", 0, 5), ("c.mp4", 0, 9)],
        *[("d.mp4", 0, 9), ("d.mp4", 9, 9)],
    ]


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("resized_first", [False, True])
def test_buckets_by_length_and_size(folder, frames, cached, resized_first):
    data = pf.open(folder)
    data = data.resize(SIZES, "stretch").clips([5, 9], 2) if resized_first else data
    data = data if resized_first else data.clips([5, 9], 2).resize(SIZES, "stretch")
    data, seen = data.cache() if cached else data, []
    for batch in pf.Loader(data, lambda shape: 18 // shape[0], last="pad", threads=2):
        assert batch["image"].shape[:2] in [(2, 9), (3, 5)]
        for row, clip in zip(batch["index"], batch["image"], strict=True):
            whole = window(data, row, frames)
            size = SIZES[whole.shape[1] > whole.shape[2]]
            np.testing.assert_array_equal(clip, scaled(whole, size))
        seen += batch["index"][~batch["padding"]].tolist()
    assert sorted(seen) == list(range(len(data)))


def test_stills_have_buckets_of_one_frame(tmp_path):
    write(tmp_path / "a.mp4", 10)
    for name in "bc":
        save_image(tmp_path / f"{name}.png", random_pixels(48, 64, 3))
    data = pf.open(tmp_path, videos=True)
    for clips in data.clips([1, 5], fps=24), data.clips([5, 20]):
        shapes = [batch["image"].shape for batch in pf.Loader(clips.resize(8), 2)]
        assert sorted(shapes) == [(2, 1, 8, 8, 3), (2, 5, 8, 8, 3)]


def test_concat_takes_clips_of_several_lengths_and_stills(folder, frames):
    stills, data = random_pixels(2, 8, 8, 3), pf.open(folder).select([0, 2]).resize(8, "stretch")
    whole = pf.concat([data.clips(11), data.clips(4, 99), pf.open(stills)])
    batches = {len(b["image"][0]): b["image"] for b in pf.Loader(whole, 2, shuffle=False)}
    assert batches.keys() == {1, 4, 11}
    np.testing.assert_array_equal(batches[1][:, 0], stills)
    np.testing.assert_array_equal(batches[4][1], scaled(frames["c.mp4"][:4], (8, 8)))


@pytest.mark.parametrize("cached", [False, True])
def test_random_frames_of_whole_videos(folder, frames, cached):
    data = pf.open(folder).resize(12, "stretch")
    steps, starts = [pf.Frames(3, 2, random=True)], set()
    loader = pf.Loader(data.cache() if cached else data, 4, transforms=steps, endless=True)
    small = [scaled(each, (12, 12)) for each in frames.values()]
    for batch in map(loader.at, range(0, 40, 4)):
        for row, clip in zip(batch["index"], batch["image"], strict=True):
            [start] = np.flatnonzero((small[row] == clip[0]).all((1, 2, 3)))
            np.testing.assert_array_equal(clip, small[row][start::2][:3])
            starts.add((row, start))
    assert len(starts) > 15


def test_whole_videos_of_different_lengths_need_cutting(folder):
    data = pf.open(folder).resize(8)
    with pytest.raises(pf.DataError, match=r"differ in length.*data\.clips.*pf\.Frames"):
        pf.Loader(data, 2, shuffle=False).at(0)
    with pytest.raises(ValueError, match=r"b\.mp4 has 7"):
        pf.Loader(data, 4, transforms=[pf.Frames(8)]).at(0)


def test_a_random_crop_and_a_flip_hold_for_the_whole_clip(folder, frames):
    clips = pf.open(folder).clips(5)
    steps = [pf.RandomResizedCrop(16), pf.Flip(p=1)]
    for batch in pf.Loader(clips, 3, transforms=steps):
        for row, box, clip in zip(batch["index"], batch["crop_box"], batch["image"], strict=True):
            expected = scaled(window(clips, row, frames), (16, 16), tuple(box), Image.BILINEAR)
            np.testing.assert_array_equal(clip, expected[:, :, ::-1])


@pytest.mark.parametrize("crop", ["center", "cover", "adm", "random", (3, 5, 40, 41)])
def test_videos_are_resized_as_arrays_are(folder, frames, crop):
    steps = [pf.RandomCrop()] * (crop == "random") + [pf.Flip(), pf.Normalize()]
    sources = pf.open(folder / "a.mp4").clips(5), pf.open(frames["a.mp4"].reshape(4, 5, 48, 64, 3))
    assert_same(*(pf.Loader(data.resize(10, crop), 4, transforms=steps).at(0) for data in sources))


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_map_keeps_the_buckets_by_length(folder, cached, stride):
    def add_controls(row):
        image = row["image"][:, ::stride, ::stride]
        return {"image": image, "control": 255 - image, "first": image[0]}

    clips = pf.open(folder).clips([5, 9]).resize(SIZES)
    mapped = clips.map(add_controls, key="controls")
    for batch in pf.Loader(mapped.cache() if cached else mapped, 2, last="pad"):
        for place, row in enumerate(batch["index"]):
            found = {name: batch[name][place] for name in mapped.fields}
            assert_same(found, add_controls(clips[row]))


def test_mapped_videos_keep_their_times(folder):
    data = pf.open(folder)
    inverted = data.map(lambda row: {"image": 255 - row["image"]}, key="inverted")
    for row in 0, 3:
        expected = 255 - data.clips(3, fps=12)[row]["image"]
        np.testing.assert_array_equal(inverted.clips(3, fps=12)[row]["image"], expected)


def test_a_filled_cache_decodes_nothing(folder, monkeypatch):
    def clips():
        return pf.open(folder).clips([5, 9], fps=30).resize(SIZES)

    expected = [clips()[row] for row in range(len(clips()))]
    clips().cache(fill="threads")
    monkeypatch.setattr(VideoFrames, "each_frame", None)
    for row, sample in enumerate(expected):
        assert_same(clips().cache()[row], sample)


def test_other_clips_have_other_fingerprints(folder):
    data = pf.open(folder)
    cuts = data, data.clips(4), data.clips(4, 3), data.clips(4, fps=24), data.clips([4, 8])
    assert len({each.fingerprint for each in cuts}) == len(cuts)


def test_no_video_is_on_both_sides_of_a_split(folder):
    clips, held = pf.open(folder).clips(3), set()
    for seed in range(8):
        train, valid = clips.split(1, seed, by="video")
        assert len(train) + len(valid) == len(clips)
        assert len(set(valid["video"])) == 1
        assert not set(train["video"]) & set(valid["video"])
        held |= set(valid["video"])
    assert len(held) > 1
    train, valid = (side.clips(3) for side in pf.open(folder).split(0.5))
    assert sorted([*set(train["video"]), *set(valid["video"])]) == [f"{n}.mp4" for n in SHAPES]


@pytest.mark.parametrize("channels_first", [False, True])
def test_channels_before_time(folder, channels_first):
    clips, steps = pf.open(folder).clips(5).resize(8), [pf.Normalize(), pf.FlowMatch()]
    expected = pf.Loader(clips, 2, transforms=steps).at(0)
    steps.append(pf.ChannelsBeforeTime())
    batch = pf.Loader(clips, 2, transforms=steps, channels_first=channels_first).at(0)
    assert_same(batch, {k: np.moveaxis(v, 4, 1) if v.ndim == 5 else v for k, v in expected.items()})
    assert batch["noisy"].flags.c_contiguous
