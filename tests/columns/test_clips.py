import json
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

LENGTHS = {"run/take2": 11, "run/take10": 4, "walk/take1": 13}  # in natural order


def save_videos(root, lengths=LENGTHS, size=(6, 8), channels=3):
    videos = [random_pixels(n, *size, channels, seed=n) for n in lengths.values()]
    for folder, video in zip(lengths, videos, strict=True):
        for t, frame in enumerate(video):
            save_image(root / folder / f"frame{t}.png", frame)
    return videos


def windows(videos, length, step):
    return np.stack(
        [v[t : t + length] for v in videos for t in range(0, len(v) - length + 1, step)]
    )


@pytest.mark.parametrize(("length", "step"), [(4, None), (3, 1), (2, 5), (1, None), (4, 2**62)])
def test_clips_play_in_natural_order_and_stay_in_their_folder(tmp_path, length, step):
    videos = save_videos(tmp_path)
    clips = pf.open(tmp_path).clips(length, step)
    assert clips.fields["image"] == ((length, 6, 8, 3), np.uint8)
    np.testing.assert_array_equal(clips[:]["image"], windows(videos, length, step or length))


def test_a_clip_keeps_its_folders_label(tmp_path):
    save_videos(tmp_path)
    clips = pf.open(tmp_path).clips(4)
    assert [clips.classes[label] for label in clips[:]["label"]] == ["run"] * 3 + ["walk"] * 3


def test_captions_that_change_within_a_folder_stay_with_their_frames(tmp_path):
    save_videos(tmp_path, {"a": 2, "b": 2})
    for path in tmp_path.glob("*/*.png"):
        path.with_suffix(".txt").write_text(path.parent.name)
    assert pf.open(tmp_path).clips()[:]["caption"] == ["a", "b"]
    (tmp_path / "b/frame1.txt").write_text("cut")
    assert pf.open(tmp_path).clips()[:]["caption"] == [["a", "a"], ["b", "cut"]]


def test_a_zip_gives_the_same_clips(tmp_path):
    videos = save_videos(tmp_path / "frames")
    with zipfile.ZipFile(tmp_path / "frames.zip", "w") as archive:
        for path in tmp_path.glob("frames/*/*/*"):
            archive.write(path, path.relative_to(tmp_path))
    clips = pf.open(tmp_path / "frames.zip").clips(4)
    np.testing.assert_array_equal(clips[:]["image"], windows(videos, 4, 4))


def test_archives_whose_names_clash_are_not_interleaved(tmp_path):
    frame = save_image(tmp_path / "frame.png", random_pixels(4, 4, 3))
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.write(frame, "0.png")
            archive.write(frame, "1.png")
    with pytest.raises(pf.DataError, match="Two rows .* called 0.png"):
        pf.open(tmp_path / "*.zip").clips(2)


def test_short_folders_are_left_out_only_on_request(tmp_path):
    videos = save_videos(tmp_path)
    data = pf.open(tmp_path)
    with pytest.raises(pf.DataError, match=r"take10/frame0.png .* has 4\. .* drop_short=True"):
        data.clips(5)
    with pytest.raises(pf.DataError, match=r"has 4, but .* has 13\. .* clips\(4\)"):
        data.clips()
    with pytest.raises(ValueError, match="No sequence has 14 frames"):
        data.clips(14, drop_short=True)
    clips = data.clips(9, 2, drop_short=True)
    np.testing.assert_array_equal(clips[:]["image"], windows(videos, 9, 2))


def test_resize_and_cache_may_come_before_or_after(tmp_path):
    videos = save_videos(tmp_path, {"a": 5}, (6, 8)) + save_videos(tmp_path, {"b": 4}, (9, 7))
    small = [
        np.stack([Image.fromarray(f).resize((4, 4), Image.LANCZOS) for f in v]) for v in videos
    ]
    data = pf.open(tmp_path)
    assert data.clips(3).fields["image"].shape == (3, None, None, 3)
    for clips in (
        data.resize(4, "stretch").cache().clips(3, 1),
        data.clips(3, 1).resize(4, "stretch").cache(),
    ):
        batch = joined(pf.Loader(pickle.loads(pickle.dumps(clips)), 2))
        np.testing.assert_array_equal(batch["image"], windows(small, 3, 1)[batch["index"]])


def test_frames_of_mixed_sizes_are_named(tmp_path):
    save_videos(tmp_path, {"a": 3})
    save_image(tmp_path / "a/frame1.png", random_pixels(5, 5, 3))
    clips = pf.open(tmp_path).clips()
    for data in clips, clips.resize(4):
        with pytest.raises(pf.DataError, match="differ in size.*frame1.png"):
            data[0]


def test_a_damaged_frame_is_named_and_its_clip_can_be_substituted(tmp_path):
    save_videos(tmp_path)
    (tmp_path / "walk/take1/frame5.png").write_bytes(b"broken")
    clips = pf.open(tmp_path).clips(4)
    with pytest.raises(pf.DataError, match="take1/frame5.png"):
        clips[4]
    with pytest.warns(UserWarning, match="frame5.png"):
        assert 4 not in joined(pf.Loader(clips, 3, on_error="substitute"))["index"]


def test_clips_of_frames_and_of_masks_are_joined(tmp_path):
    videos = save_videos(tmp_path / "frames")
    masks = save_videos(tmp_path / "masks", channels=1)

    def pairs():
        ids = pf.open(tmp_path / "masks", masks=["image"])
        return pf.open({"image": pf.open(tmp_path / "frames").clips(3), "mask": ids.clips(3)})

    loader = pf.Loader(pairs(), 8, transforms=[pf.Flip(1), pf.Normalize()], shuffle=False)
    np.testing.assert_array_equal(loader.at(0)["mask"], windows(masks, 3, 3)[:, :, :, ::-1])
    np.testing.assert_array_equal(pairs()[:]["image"], windows(videos, 3, 3))
    (tmp_path / "masks/run/take10/frame1.png").unlink()
    with pytest.raises(pf.DataError, match="take10/frame0..frame2.* no partner"):
        pairs()


def test_a_field_can_divide_the_rows_of_an_array(pixels):
    video = np.repeat([7, 3, 7], [20, 12, 18])
    data = pf.open({"image": pixels, "video": video, "time": np.arange(50), "label": video * 2})
    clips = data.clips(6, by="video")[:]
    starts = np.array([0, 6, 12, 20, 26, 32, 38, 44])
    times = starts[:, None] + np.arange(6)
    expected = {"image": pixels[times], "video": video[starts], "time": times}
    assert_same(clips, expected | {"label": video[starts] * 2})


def test_a_column_of_metadata_can_divide_the_rows(pixels, tmp_path):
    lines = []
    for t, shot in enumerate("aaaaabbbbbbb"):
        save_image(tmp_path / f"{t}.png", pixels[t])
        lines.append(json.dumps({"file_name": f"{t}.png", "shot": shot}))
    (tmp_path / "metadata.jsonl").write_text("\n".join(lines))
    data = pf.open(tmp_path)
    clips = data.clips(3, by="shot")
    assert_same(clips[:], {"image": windows([pixels[:5], pixels[5:12]], 3, 3)})
    assert clips["shot"].tolist() == ["a", "b", "b"]
    with pytest.raises(ValueError, match="no column 'shots', only 'image', 'shot'"):
        data.clips(3, by="shots")


def test_views_come_before_and_after(pixels):
    clips = pf.open(pixels).select(slice(None, None, -2)).clips(4, 3, by=None)
    expected = windows([pixels[::-2]], 4, 3)
    np.testing.assert_array_equal(clips[:]["image"], expected)
    np.testing.assert_array_equal(clips.select([5, 0])[:]["image"], expected[[5, 0]])
    assert clips[[]]["image"].shape == (0, 4, 6, 9, 3)


def test_other_cuts_have_other_fingerprints(pixels):
    data = pf.open(pixels)
    cuts = [data.clips(4, by=None), data.clips(4, 2, by=None), data.clips(5, 4, by=None)]
    cuts.append(data.select(slice(None, None, -1)).clips(4, by=None))
    assert len({clips.fingerprint for clips in cuts}) == 4
    assert data.clips(4, 4, by=None).fingerprint == cuts[0].fingerprint


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda data: data.clips(4), ValueError, "not files in folders.*by=None"),
        (lambda data: data.clips(4, by="image"), ValueError, "no image"),
        (lambda data: data.clips(0, by=None), ValueError, "length must be at least 1"),
        (lambda data: data.clips(4, 0.5, by=None), TypeError, "step must be"),
        (lambda data: data.clips(4, by=None).clips(2, fps=8), ValueError, "no times"),
        (lambda data: data.clips(4, fps=8, by=None), ValueError, "no times"),
        (lambda data: data.clips([2, 4], by=None), ValueError, "pf.concat"),
        (lambda data: data.split(5)[0].clips(4, by=None), ValueError, "clips before split"),
        (lambda data: data.split(5)[1].select([0, 1]).clips(by=None), ValueError, "before split"),
        (lambda data: pf.concat([data, data.split(5)[0]]).clips(by=None), ValueError, "split"),
        (lambda data: pf.open({"image": data.split(5)[0]}).clips(by=None), ValueError, "split"),
        (lambda data: data.clips(4, by=np.arange(50)), TypeError, "a field's name"),
        (lambda data: data.select([]).clips(4, by=None), ValueError, "no rows"),
    ],
)
def test_senseless_calls(pixels, call, error, message):
    with pytest.raises(error, match=message):
        call(pf.open(pixels))


@pytest.fixture
def turned(tmp_path):
    """One sequence, whose camera is turned halfway."""
    for t in range(8):
        save_image(tmp_path / f"{t}.png", random_pixels(*((20, 40) if t < 4 else (40, 20)), 3))
    return pf.open(tmp_path)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda data: data.resize([(8, 16), (16, 8)]).clips(2, step=1),
        lambda data: data.resize([(8, 16), (16, 8)]).cache().clips(2, step=1),
        lambda data: data.clips(2, step=1).resize(8),
    ],
)
def test_taking_one_frame_hides_no_clip_of_two_sizes(turned, prepare):
    loader = pf.Loader(prepare(turned).select([3]), 1, transforms=[pf.Frames(1, random=True)])
    with pytest.raises(pf.DataError, match=r"differ in size, such as .*3\.png and .*4\.png"):
        loader.at(0)


def test_a_clip_of_two_sizes_spoils_no_other(turned):
    clips = turned.clips(2, step=1)
    assert clips.fields["image"].shape == (2, None, None, 3)
    assert pf.Loader(clips, 2, shuffle=False).at(0)["image"].shape == (2, 2, 20, 40, 3)
