import numpy as np
import pytest
from PIL import Image
from video_files import played, write

from pixfeed._transforms.lazy import videos


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(videos, "MAX_CLIP_BYTES", 48 * 64 * 3 * 20)  # so none is read whole
    write(tmp_path / "set/a.mp4", 60, rate=30)
    write(tmp_path / "set/b.mkv", 25, rate=25, size=(64, 48))
    write(tmp_path / "set/c.mp4", 60, rate=30)
    return tmp_path / "set"


def test_info(cli, folder):
    (folder / "d.mp4").write_text("Not found")
    text = cli("info", "set").out
    assert "25 to 60 frames (median 60), 1 to 2 seconds (median 2), 25 to 30 fps" in text
    assert "1 unreadable" in text
    assert "a folder of videos" in text
    [report] = cli.json("info", "set", "--clips", "5/17,8", "--fps", 10, "--resize", 8)["splits"]
    assert report["python"].endswith(".resize(8).clips([5, 17], 8, fps=10.0)")
    assert report["fields"]["image"]["videos"]["frames"] == {"min": 5, "median": 17, "max": 17}
    assert "--clips" in cli("info", "set", "--fps", 8).err


def test_the_remedy_for_videos_beside_stills_works(cli, folder):
    Image.new("RGB", (4, 4)).save(folder / "still.png")
    assert "--videos" in cli("info", "set").err
    assert cli.json("info", "set", "--videos")["splits"][0]["rows"] == 4


def test_check(cli, folder):
    (folder / "d.mp4").write_bytes((folder / "a.mp4").read_bytes()[:-100])
    [report] = cli.json("check", "set", code=1)["splits"]
    assert [(each["row"], "cut off" in each["error"]) for each in report["unreadable"]] == [
        (3, True)
    ]
    assert [[each["row"] for each in group] for group in report["duplicates"]] == [[0, 2]]
    assert [each["row"] for each in report["odd_sizes"]] == [1]


def test_stats(cli, folder):
    mean = played(folder / "a.mp4").mean((0, 1, 2))
    assert f"{mean[0]:.4f}"[:5] in cli("stats", "set/a.mp4", "--json").out


@pytest.mark.parametrize(
    "flags", [[], ["--clips", 9, "--fps", 12], ["--buckets", "32,8", "--clips", "3/9"]]
)
def test_preview(cli, tmp_path, flags):
    report = cli.json("preview", "set", "--out", "sheet.png", *flags)
    assert len(report["rows"]) >= 3
    assert ("first 48 frames" in " ".join(report["notes"])) == (not flags)
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20


def test_an_animated_preview(cli):
    assert cli.json("preview", "set", "--out", "clips.gif", "--clips", 4)["frames"] == 4
