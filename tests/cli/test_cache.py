import os
import time

import filelock
import numpy as np
import pytest
from support import forbid_decoding, random_pixels, save_image

import pixfeed as pf
from pixfeed._io.cache_folder import stored


@pytest.fixture
def put(cache_folder):
    def put(name, source="", size=8192, days=0):
        path = stored(name, lambda out: out.write(os.urandom(size)), source)
        os.utime(cache_folder / "notes" / name, (time.time() - days * 86400,) * 2)
        return path

    return put


def names(report):
    return sorted(entry["name"] for entry in report["entries"])


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("flags", [["--resize", "8"], ["--buckets", "16,8"]])
def test_the_printed_line_finds_what_was_built(cli, tmp_path, monkeypatch, flags):
    for i in range(5):
        save_image(tmp_path / f"d/{i}.png", random_pixels(20, 20 + 15 * i, 3))
    report = cli.json("cache", "build", "d", *flags)
    python = report["python"].removeprefix("data = ")
    plain = eval(python.removesuffix(".cache()"), {"pf": pf})
    expected = [plain[row]["image"] for row in range(5)]
    assert report["bytes"] == sum(pixels.nbytes for pixels in expected)

    forbid_decoding(monkeypatch)
    data = eval(python, {"pf": pf})
    for row in range(5):
        np.testing.assert_array_equal(data[row]["image"], expected[row])
    entries = cli.json("cache", "list")["entries"]
    assert {it["source"] for it in entries} == {str(tmp_path / "d")}
    assert all(it["content"].startswith("image uint8 (") for it in entries if "rows" in it["name"])
    cli("cache", "prune", "--source", "d")
    assert cli.json("cache", "list")["entries"] == []


def test_a_build_with_a_bad_row_keeps_the_others_and_exits_with_1(cli, tmp_path):
    for i in range(3):
        save_image(tmp_path / f"d/{i}.png", random_pixels(8, 8, 3))
    (tmp_path / "d/1.png").write_bytes(b"junk")
    done = cli("cache", "build", "d")
    assert (done.code, "1.png" in done.err, "384 B" in done.out) == (1, True, True)


@pytest.mark.parametrize(
    ("line", "gone"),
    [
        ("--older-than 7", "rows/old index/ancient"),
        ("--source cats", "rows/new index/ancient"),
        ("--source cats --older-than 7", "index/ancient"),
        ("--max-size 20kB", "index/ancient"),
        ("--max-size 8KiB", "rows/old index/ancient"),
        ("--all", "rows/new rows/old index/ancient"),
        ("rows", "rows/new rows/old"),
        ("latents/01234567", "latents/0123456789abcdef"),
        ("datasets/mnist rows/old", "datasets/mnist rows/old"),
    ],
)
def test_prune_removes_what_is_asked_and_no_more(cli, put, cache_folder, line, gone):
    put("rows/new", "cats.zip"), put("rows/old", "dogs.zip", days=10)
    put("index/ancient", "cats.zip", days=100), put("datasets/mnist/a.gz", "mnist", days=999)
    put("latents/0123456789abcdef/a", "cats.zip", days=999), put("latents/0123456789abcdef/b")
    before, files = names(cli.json("cache", "list")), files_in(cache_folder)
    assert names(cli.json("cache", "prune", *line.split(), "--dry-run")) == sorted(gone.split())
    assert files_in(cache_folder) == files
    assert names(cli.json("cache", "prune", *line.split())) == sorted(gone.split())
    assert [name for name in before if (cache_folder / name).exists()] == [
        name for name in before if name not in gone.split()
    ]


def test_opening_an_entry_renews_it(cli, put):
    put("rows/a", "cats.zip", days=10)
    stored("rows/a", None)
    assert cli.json("cache", "prune", "--older-than", 1)["entries"] == []
    assert cli.json("cache", "list")["entries"][0]["source"] == "cats.zip"


def test_prune_leaves_all_that_pixfeed_did_not_write(cli, put, cache_folder, tmp_path):
    put("rows/ours"), put("datasets/mnist/ours.gz"), put("rows/link").unlink()
    theirs = ["thesis.tex", f"rows/{'0' * 32}", "datasets/mnist/mine.png", "notes/rows/x", "rows/x"]
    for name in theirs:
        (cache_folder / name).write_text("{}")
    (tmp_path / "target").write_text("mine")
    (cache_folder / "rows/link").symlink_to(tmp_path / "target")
    assert names(cli.json("cache", "prune", "rows", "datasets")) == ["datasets/mnist", "rows/ours"]
    assert all((cache_folder / name).exists() for name in [*theirs, "rows/link"])
    assert not list(cache_folder.rglob("ours*"))


def test_a_file_that_is_being_written_stays_but_a_killed_one_goes(cli, put, cache_folder):
    partial = put("expanded/a").rename(cache_folder / "expanded/a.partial")
    with filelock.FileLock(cache_folder / "expanded/a.lock"):
        assert "being written" in cli("cache", "prune", "--all").err
        assert partial.exists()
    cli("cache", "prune", "--all")
    assert files_in(cache_folder) == set()


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--max-size", "50"],
        ["--older-than", "nan"],
        ["--all", "--source", ""],
        ["rows/0"],
        ["../rows"],
        [""],
    ],
)
def test_an_unclear_request_removes_nothing(cli, put, arguments):
    path = put("rows/0123456789abcdef")
    assert cli("cache", "prune", *arguments).code == 2
    assert path.exists()


def test_latents_are_described_and_go_only_by_name(cli, cache_folder):
    np.save("d", random_pixels(4, 8, 8, 3))
    pf.open("d.npy").encode(lambda pixels: pixels[:, ::2, ::2] / 2, key="halver", axes="NHWC")
    cli("cache", "prune", "--max-size", 0)
    [entry] = cli.json("cache", "list")["entries"]
    assert (entry["source"][-5:], "halver" in entry["content"]) == ("d.npy", True)
    assert cli("cache", "prune", cli("cache", "list").out.splitlines()[1].split()[0]).code == 0
    assert not list((cache_folder / "latents").iterdir())


def test_a_tilde_that_names_no_user_is_part_of_the_name(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXFEED_CACHE", "~no-such-user")
    assert cli.json("cache", "list")["folder"] == str(tmp_path / "~no-such-user")
    done = cli("info", "celeba", "--root", "~no-such-user", "--split", "train")
    assert (done.code, "~no-such-user" in done.err) == (1, True)
