"""A file that cannot be played is a bad row, and no file makes FFmpeg open another."""

import os
import struct
import threading

import av
import numpy as np
import pytest
from remote.server import Server
from video_files import played, write

import pixfeed as pf
from pixfeed._image.video import containers
from pixfeed._transforms.lazy import videos


def cut(share, **options):
    def spoil(path):
        data = write(path, 24, **options).read_bytes()
        path.write_bytes(data[: int(len(data) * share)])

    return spoil


def only_sound(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), "f"), "fltp", "mono")
        frame.sample_rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])


def overwritten(path):
    with av.open(str(write(path, 24))) as file:
        packet = [packet for packet in file.demux(video=0) if packet.is_keyframe][1]
    with path.open("r+b") as file:
        file.seek(packet.pos + packet.size // 3)
        file.write(bytes(packet.size // 3))


BAD = {
    "empty.mp4": (lambda path: path.write_bytes(b""), "no MP4"),
    "page.mp4": (lambda path: path.write_text("<html>Not found</html>"), "no MP4"),
    "cut.mp4": (cut(0.5), "cut off"),
    "header-first.mp4": (cut(0.9, container_options={"movflags": "faststart"}), "cut off"),
    "cut.mkv": (cut(0.7), "cut off"),
    "cut.avi": (cut(0.8), "cut off"),
    "sound.mp4": (only_sound, "no video stream"),
    "zeros.mp4": (overwritten, "damaged"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_can_be_substituted(tmp_path, name):
    spoil, reason = BAD[name]
    good = played(write(tmp_path / "a.mp4", 48))
    spoil(tmp_path / name)
    clips = pf.open(tmp_path).clips(24)
    assert len(clips) == 3
    with pytest.raises(pf.DataError, match=f"{name}: .*{reason}"):
        clips[2]
    for data in clips, clips.resize(48, (0, 0, 48, 48)).cache():
        with pytest.warns(pf.DataWarning, match=name):
            batch = next(iter(pf.Loader(data, 3, shuffle=False, on_error="substitute")))
        assert any(
            (batch["image"][2, ..., :48, :] == half[:, :, :48]).all() for half in np.split(good, 2)
        )


def test_a_bad_file_among_buckets_and_random_frames(tmp_path):
    for name, size in ("a", (48, 64)), ("b", (64, 48)), ("c", (64, 48)):
        write(tmp_path / f"{name}.mp4", 12, size=size)
    cut(0.5)(tmp_path / "d.mp4")
    data = pf.open(tmp_path)
    assert data["frames"].tolist() == [12, 12, 12, 0]
    for view, steps in (
        (data.clips([3, 5], fps=12).resize([(16, 24), (24, 16)]), []),
        (data.resize(8), [pf.Frames(5, random=True)]),
    ):
        with pytest.warns(pf.DataWarning, match=r"d\.mp4"):
            batches = list(pf.Loader(view, 1, transforms=steps, on_error="substitute"))
        assert [batch["image"].shape[1] for batch in batches] == [5] * 4


def test_the_frames_after_the_next_key_frame_outlive_damage(tmp_path):
    overwritten(tmp_path / "a.mp4")
    expected = played(write(tmp_path / "whole.mp4", 24))
    clips = pf.open(tmp_path / "a.mp4").clips(8)
    np.testing.assert_array_equal(clips[[0, 2]]["image"], [expected[:8], expected[16:]])


def test_limits(tmp_path, monkeypatch):
    path = write(tmp_path / "a.mp4", 10)
    monkeypatch.setattr(videos, "MAX_CLIP_BYTES", 48 * 64 * 3 * 5)
    data = pf.open(path)
    with pytest.raises(pf.DataError, match=r"a\.mp4 would take .* limit"):
        data[0]
    assert len(data.clips(5)[0]["image"]) + len(data.resize(16)[0]["image"]) == 15
    monkeypatch.setattr(containers, "MAX_FRAME_PIXELS", 48 * 63)
    with pytest.raises(pf.DataError, match="a frame has at most 3,024 pixels"):
        pf.open(write(tmp_path / "b.mp4", 2))[0]


def test_a_failing_server_is_not_blamed_on_the_file(tmp_path):
    write(tmp_path / "a.mp4")
    with Server(tmp_path) as server:
        server.fault = lambda request, answer: request.command == "GET" and answer.fail(403)
        with pytest.raises(pf.DataError, match="403") as caught:
            pf.open(f"{server.url}/a.mp4")[0]
        assert "Replace or remove" not in str(caught.value)
        server.fault = lambda request, answer: None
        assert len(pf.open(f"{server.url}/a.mp4")[0]["image"]) == 20


def hls(target):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"


def ffconcat(target):
    return f"ffconcat version 1.0\nfile '{target}'\n"


@pytest.mark.parametrize("playlist", [hls, ffconcat])
@pytest.mark.parametrize("head", [b"", struct.pack(">I8s", 12, b"ftypisom")])
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, playlist, head):
    """The local file is a pipe, so whoever opens it to read lets a writer open it too."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "served/a.mp4")
    os.mkfifo("pipe.mp4")
    writer = threading.Thread(target=lambda: open("pipe.mp4", "wb").close(), daemon=True)
    writer.start()
    with Server(tmp_path / "served") as server:
        for number, target in enumerate(["pipe.mp4", f"{server.url}/a.mp4"]):
            (path := tmp_path / f"{number}.mp4").write_bytes(head + playlist(target).encode())
            with pytest.raises(pf.DataError, match=f"{number}.mp4"):
                pf.open(path)[0]
        assert not server.seen
    writer.join(0.05)
    assert writer.is_alive()
    open("pipe.mp4", "rb").close()


def test_a_time_that_is_far_off_does_not_fill_the_dataset_with_one_frame(tmp_path):
    write(tmp_path / "a.mkv", 12)
    write(tmp_path / "b.mkv", 4, options={"bf": "0"}, times=[0, 40, 80, 2 * 10**9])
    data = pf.open(tmp_path)
    with pytest.raises(pf.DataError, match=r'b\.mkv lasts 2,000,000 s.*data\["seconds"\]'):
        data.clips(4, fps=16)
    assert len(data.select(data["seconds"] < 60).clips(4, fps=16)) == 2
    assert len(data.clips(4)) == 4
