"""Every window of every kind of file is what a plain decode from the start gives."""

import re
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence
from video_files import B_FRAMES, copy_packets, moving, played, write

import pixfeed as pf
from pixfeed._image.decoding import Decoding
from pixfeed._image.video import seeking
from pixfeed._image.video.reading import timeline_of

OPEN_GOP = {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}
HEVC = {"x265-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:log-level=none:pools=none"}
UNEVEN = np.cumsum([0, *np.random.default_rng(0).integers(5, 120, 29)]).tolist()


def full_range_709(stream):
    stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2


def turned(degrees, **flips):
    return {"prepare": lambda stream: stream.set_display_rotation(degrees, **flips)}


KINDS = {
    "b-frames.mp4": {},
    "b-frames.mkv": {},
    "b-frames.avi": {},
    "b-frames.mov": {},
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop.mp4": {"options": OPEN_GOP},
    "open-gop.mkv": {"options": OPEN_GOP},
    "intra-refresh.mp4": {"options": {"x264-params": "keyint=8:intra-refresh=1:bframes=0"}},
    "interlaced.mp4": {"options": {"x264-params": "keyint=8:interlaced=1"}},
    "variable-rate.mp4": {"times": UNEVEN},
    "variable-rate.mkv": {"times": UNEVEN},
    "10-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "full-range.mp4": {"pix_fmt": "yuv444p", "prepare": full_range_709, "size": (45, 63)},
    "90.mp4": turned(90),
    "180.mp4": turned(180),
    "270.mov": turned(270),
    "open-gop-hevc.mp4": {"codec": "libx265", "options": HEVC, "size": (64, 64)},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "8", "cpu-used": "8"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "8", "bf": "2"}},
    "mpeg2.mkv": {"codec": "mpeg2video", "options": {"g": "8", "bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
}


def check_every_window(path, length=5, step=1):
    expected, video = played(path), pf.open(path)
    assert video.fields["image"].shape == expected.shape
    np.testing.assert_array_equal(video[0]["image"], expected)
    for count in 1, length:
        clips = video.clips(count, step)
        assert len(clips) == (len(expected) - count) // step + 1
        for batch in pf.Loader(clips, 2, threads=3, last="keep"):
            for row, clip in zip(batch["index"] * step, batch["image"], strict=True):
                np.testing.assert_array_equal(clip, expected[row : row + count])
    stride = max(len(expected) // 3 - 1, 1)
    sparse = pf.Loader(video, 1, transforms=[pf.Frames(3, stride)]).at(0)["image"][0]
    np.testing.assert_array_equal(sparse, expected[::stride][:3])


@pytest.mark.parametrize("name", KINDS)
def test_every_window(tmp_path, monkeypatch, name):
    if name != "intra-refresh.mp4":  # whose key frames are none
        monkeypatch.delattr(seeking, "_from_start")
    check_every_window(write(tmp_path / name, 30, **KINDS[name]))


def test_an_edit_list_hides_frames(tmp_path):
    whole = write(tmp_path / "whole.mp4", 30)
    cut = copy_packets(whole, tmp_path / "cut.mp4", shift=11)
    np.testing.assert_array_equal(played(cut), played(whole)[11:])
    check_every_window(cut)


@pytest.mark.parametrize("options", [B_FRAMES, OPEN_GOP])
def test_a_file_that_starts_between_key_frames(tmp_path, options):
    whole = write(tmp_path / "whole.mp4", 30, options=options)
    cut = copy_packets(whole, tmp_path / "cut.mkv", skipped=3)
    assert len(played(cut)) == 22
    check_every_window(cut)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "av1_video.mkv",
        "h265_10bits.mp4",
        "man-skiing.mp4",
        "nasa_13013.mp4",
        "rabbit-watermelon.mp4",
    ],
)
def test_published_files(real, name):
    check_every_window(real / "video" / name, 17, step=13)


def test_a_mirrored_file_is_shown_as_a_player_does(tmp_path):
    plain = played(write(tmp_path / "plain.mp4"))
    mirrored = pf.open(write(tmp_path / "mirrored.mp4", **turned(0, hflip=True)))
    np.testing.assert_array_equal(mirrored[0]["image"], plain[:, :, ::-1])
    flipped = pf.open(write(tmp_path / "flipped.mp4", **turned(0, vflip=True)))
    expected = pf.open(plain[np.newaxis, :, ::-1]).resize(40)
    np.testing.assert_array_equal(flipped.resize(40)[0]["image"], expected[0]["image"])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("fps", [5, 8, 50])
def test_a_frame_is_the_one_on_screen(tmp_path, suffix, fps):
    path = write(tmp_path / f"a.{suffix}", 30, times=[time + 200 for time in UNEVEN])
    expected, clips = played(path), pf.open(path).clips(4, 3, fps=fps)
    assert len(clips) >= (UNEVEN[-1] * fps // 1000 - 3) // 3 + 1
    for row, clip in enumerate(clips[:]["image"]):
        moments = [Fraction(1000 * (3 * row + k), fps) for k in range(4)]
        shown = [sum(time <= moment for time in UNEVEN) - 1 for moment in moments]
        np.testing.assert_array_equal(clip, expected[shown])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("rate", [16, 30, Fraction(30000, 1001)])
def test_its_own_rate_gives_each_frame_once(tmp_path, suffix, rate):
    path = write(tmp_path / f"a.{suffix}", 17, rate=rate)
    whole = pf.open(path).clips(fps=float(rate))
    np.testing.assert_array_equal(whole[0]["image"], played(path))


@pytest.mark.parametrize("timescale", [None, 600, 16_000], ids=["mkv", "mov", "copy of mkv"])
@pytest.mark.parametrize("rate", [24, 60, Fraction(30000, 1001)])
@pytest.mark.parametrize("first", [0, 1, 2])
def test_rounded_times_repeat_and_drop_no_frame(tmp_path, timescale, rate, first):
    """As in a part that was cut out of a longer video, from its frame `first` on."""
    clock = 600 if timescale == 600 else 1000
    times = [int(Fraction(first + t) * clock / rate + Fraction(1, 2)) for t in range(30)]
    path = write(
        tmp_path / ("a.mov" if timescale else "a.mkv"),
        30,
        options={"bf": "0", "preset": "ultrafast"},
        rate=rate,
        times=times,
        container_options=timescale and {"video_track_timescale": str(timescale)},
        prepare=lambda stream: setattr(stream.codec_context, "time_base", Fraction(1, clock)),
    )
    expected = played(path)
    for stride in 1, 2:
        clip = pf.open(path).clips(fps=float(rate / stride))[0]["image"]
        np.testing.assert_array_equal(clip, expected[::stride])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_parameter_sets_that_change_within_the_stream(tmp_path, suffix, is_repeated):
    """Two parts are spliced. Unless it is repeated, the change is told only where it happens."""
    units, latest = [], {}
    for offset in 0, 8:
        options = {"x264-params": f"keyint=4:bframes=0:scenecut=0:chroma-qp-offset={offset}"}
        part = write(tmp_path / "part.h264", 12, options=options).read_bytes()
        for unit in re.split(b"\0{2,3}\1", part)[1:]:
            units += [unit] * (is_repeated or latest.get(unit[0]) != unit)
            latest[unit[0]] = unit
    (raw := tmp_path / "whole.h264").write_bytes(b"".join(b"\0\0\0\1" + unit for unit in units))
    with av.open(str(raw)) as old, av.open(str(path := tmp_path / f"a.{suffix}"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for t, packet in enumerate(packet for packet in old.demux() if packet.size):
            packet.time_base, packet.duration, packet.stream = Fraction(1, 24), 1, stream
            packet.pts = packet.dts = t
            new.mux(packet)
    check_every_window(path, step=3)
    with path.open("rb") as file:
        keys = timeline_of(file, Decoding()).keys[:, 0].tolist()
    assert keys == [0, 4, 8, 12, 16, 20][: None if is_repeated else 4]


def test_only_the_frames_from_the_key_frame_on_are_decoded(tmp_path, monkeypatch):
    video, sent = pf.open(write(tmp_path / "a.mp4", 200)), []
    decode = seeking.decode
    monkeypatch.setattr(seeking, "decode", lambda *args: sent.append(args[2]) or decode(*args))
    loader = pf.Loader(video.resize(16), 1, transforms=[pf.Frames(4, random=True)])
    for position in range(10):
        sent.clear()
        loader.at(position)
        assert 4 <= len(set(sent)) <= 7 + 4 + 3  # before, wanted, and ahead of B-frames


def test_neighbouring_clips_are_decoded_in_one_pass(tmp_path, monkeypatch):
    path, sent = write(tmp_path / "a.mp4", 40, options={"g": "250", "sc_threshold": "0"}), []
    clips, decode = pf.open(path).clips(5), seeking.decode
    monkeypatch.setattr(seeking, "decode", lambda *args: sent.append(args[1]) or decode(*args))
    np.testing.assert_array_equal(np.concatenate(clips[:]["image"]), played(path))
    assert len(sent) == 40 + 1  # and the flush


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", [1, 2, 6, 9])
def test_colours_follow_the_files_matrix_and_range(tmp_path, matrix, is_full, pix_fmt):
    """By the formulas of BT.709, BT.601 (also for a file that does not say) and BT.2020."""
    red, blue = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}.get(matrix, (0.299, 0.114))
    stored = np.array([90, 100, 190])
    y, u, v = (
        (stored - [16 * (not is_full), 128, 128]) * 255 / (255 if is_full else np.r_[219, 224, 224])
    )
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = r, (y - red * r - blue * b) / (1 - red - blue), b
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 24, {"qp": "0"}, width=32, height=32, pix_fmt=pix_fmt)
        frame = av.VideoFrame(32, 32, pix_fmt)
        for each in stream.codec_context, frame:
            each.colorspace, each.color_range = matrix, 1 + is_full
        for plane, value in zip(frame.planes, stored, strict=True):
            sample = np.array(4 * value, "<u2") if "10" in pix_fmt else np.array(value, "u1")
            plane.update(np.full(plane.buffer_size // sample.itemsize, sample))
        file.mux([*stream.encode(frame), *stream.encode()])
    np.testing.assert_allclose(pf.open(tmp_path / "a.mp4")[0]["image"][0, 9, 9], expected, atol=3.5)


@pytest.mark.parametrize("suffix", ["gif", "webp", "avif"])
def test_animations_are_videos_on_request(tmp_path, suffix):
    path, (first, *rest) = tmp_path / f"a.{suffix}", map(Image.fromarray, moving(4))
    first.save(path, save_all=True, append_images=rest, duration=[100, 300, 100, 100])
    with Image.open(path) as image:
        expected = np.stack([np.array(f.convert("RGB")) for f in ImageSequence.Iterator(image)])
    assert pf.open(path).fields["image"].shape == (48, 64, 3)
    video = pf.open(path, videos=True)
    np.testing.assert_array_equal(video[0]["image"], expected)
    shown = video.clips(3, fps=10)[:]["image"]
    np.testing.assert_array_equal(shown, expected[[[0, 1, 1], [1, 2, 3]]])


def test_a_published_animation(real):
    path = real / "avif/star-8bpc.avifs"
    with Image.open(path) as image:
        expected = np.stack([np.array(f.convert("RGBA")) for f in ImageSequence.Iterator(image)])
    np.testing.assert_array_equal(pf.open(path, videos=True, mode="RGBA")[0]["image"], expected)


def test_grey_is_pillows(tmp_path):
    path = write(tmp_path / "a.mp4", 3)
    expected = [np.array(Image.fromarray(frame).convert("L")) for frame in played(path)]
    np.testing.assert_array_equal(pf.open(path, mode="L")[0]["image"][..., 0], expected)
