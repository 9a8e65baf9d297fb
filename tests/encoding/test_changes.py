"""A change to the data encodes exactly the rows that are new."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from encoders import Counted, embed, moments
from support import assert_same, random_pixels, save_image
from typer.testing import CliRunner

import pixfeed as pf
from pixfeed._cli.main import app
from pixfeed._dataset.columns.column import WrapperColumn
from pixfeed._dataset.dataset import table_of
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.keyed_store import positions
from pixfeed._transforms.lazy.batch import LazyBatch

SIZES = [(16, 16), (8, 24)]


def add(folder, row, seed=None):
    pixels = random_pixels(*[(20, 23), (10, 37)][row % 2], 3, seed=row if seed is None else seed)
    save_image(folder / f"{row:02}.bmp", pixels).with_suffix(".txt").write_text(f"image {row % 9}")


@pytest.fixture
def folder(tmp_path):
    for row in range(12):
        add(tmp_path / "data", row)
    assert new_rows(pf.open(tmp_path / "data")) == (12, 10)  # nine captions, and the empty one
    return tmp_path / "data"


def new_rows(data, prepare=lambda data: data.resize(SIZES)):
    """How many images and captions are encoded. All rows are held against the encoders."""
    data, vae, text = prepare(data), Counted(), Counted(embed)
    latents = data.encode(vae, key="vae", axes="NHWC").encode(text, key="text", field="caption")
    for row in range(len(data)):
        given = data[[row]]
        expected = {"image": moments(given["image"])[0], "caption": embed(given["caption"])}
        assert_same(latents[[row]], expected)
    return sum(vae.sizes), sum(text.sizes)


def test_additions_edits_and_removals(folder):
    for row in range(12, 17):
        add(folder, row)
    assert new_rows(pf.open(folder)) == (5, 0)
    (folder / "00.bmp").unlink()
    (folder / "00.txt").unlink()
    assert new_rows(pf.open(folder)) == (0, 0)
    os.utime(folder / "01.bmp", ns=(5, 5))
    assert new_rows(pf.open(folder)) == (0, 0)
    add(folder, 1, seed=99)
    assert new_rows(pf.open(folder)) == (1, 0)
    (folder / "02.txt").write_text("mended")
    assert new_rows(pf.open(folder)) == (0, 1)


def test_renames_copies_moves_and_archives(folder, tmp_path):
    for suffix in ".bmp", ".txt":
        (folder / f"03{suffix}").rename(folder / f"last{suffix}")
        shutil.copy(folder / f"04{suffix}", folder / f"twin{suffix}")
    assert new_rows(pf.open(folder)) == (0, 0)
    moved = folder.rename(tmp_path / "moved")
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(moved, ".")
    for source in moved, tmp_path / "all.tar", shutil.make_archive(tmp_path / "all", "zip", moved):
        assert new_rows(pf.open(source)) == (0, 0)


def test_other_views(folder):
    data = pf.open(folder)
    for view in data.split(3)[0], pf.concat([data.select([7, 1]), data]), data.select([2, 2]):
        assert new_rows(view) == (0, 0)
    assert new_rows(data, lambda data: data.resize(SIZES).cache()) == (0, 0)
    assert new_rows(data, lambda data: data.resize(16, crop="cover")) == (6, 0)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda path: pf.open(path).resize(SIZES, filter="box"),
        lambda path: pf.open(path).resize(SIZES, crop="stretch"),
        lambda path: pf.open(path).resize([(12, 12), (6, 20)]),
        lambda path: pf.open(path).resize(4).resize(SIZES[0], crop="cover"),
        lambda path: pf.open(path, plain_convert=True).resize(SIZES),
    ],
)
def test_another_preparation_is_encoded(folder, prepare):
    assert new_rows(folder, prepare) == (12, 0)


def test_a_higher_limit_on_pixels_encodes_nothing(folder):
    assert new_rows(pf.open(folder, max_pixels=10**9)) == (0, 0)


def test_videos_count_by_their_files_and_windows(tmp_path, monkeypatch):
    pytest.importorskip("av")
    import video_files

    def new_clips(*arguments, **options):
        clips = pf.open(tmp_path / "videos").clips(*arguments, **options).resize(8)
        vae = Counted(lambda x: x / 2)
        latents = clips.encode(vae, key="vae", axes="NTHWC")
        np.testing.assert_array_equal(latents[:]["image"], clips[:]["image"] / 2)
        return sum(vae.sizes)

    for seed in range(2):
        video_files.write(tmp_path / f"videos/{seed}.mp4", 8, seed=seed)
    assert (new_clips(4), new_clips(4, 2), new_clips(4, fps=12)) == (4, 2, 2)
    video_files.write(tmp_path / "videos/2.mp4", 4, seed=2)
    assert new_clips(4) == 1
    (tmp_path / "videos/0.mp4").rename(tmp_path / "videos/3.mp4")
    (tmp_path / "videos/1.mp4").unlink()
    assert prune(str(tmp_path / "videos")) == 4
    monkeypatch.setattr("pixfeed._transforms.lazy.videos.frames_of", None)  # nothing is decoded
    pf.open(tmp_path / "videos").clips(4).resize(8).encode(None, key="vae", axes="NTHWC")


def test_arrays_count_by_their_values():
    pixels = random_pixels(8, 8, 8, 3)
    assert new_rows(pf.open({"image": pixels[:6], "caption": ["a"] * 6}), lambda x: x) == (6, 2)
    edited = pixels[::-1].copy()
    edited[5, 3, 3, 2] ^= 1
    assert new_rows(pf.open({"image": edited, "caption": ["a"] * 8}), lambda x: x) == (3, 0)


def test_a_new_kind_of_column_is_not_taken_for_the_one_that_it_wraps(folder):
    class Mirrored(WrapperColumn):
        def fetch(self, rows):
            return LazyBatch.of(self.inner.read(rows)[:, :, ::-1].copy())

        def fingerprint(self):
            return f"mirrored {self.inner.fingerprint()}"

    def mirrored(data):
        table = table_of(data.resize(16, crop="cover"))
        columns = table.columns | {"image": Mirrored(table.columns["image"])}
        return pf.Dataset(table.replace(columns=columns))

    assert new_rows(pf.open(folder), mirrored) == (12, 0)
    add(folder, 12)
    assert new_rows(pf.open(folder), mirrored) == (1, 0)


def test_code_that_gives_other_values_each_time_spoils_no_other_dataset():
    data = pf.open({"image": random_pixels(40, 8, 8, 3), "caption": list(map(str, range(40)))})
    rng = np.random.default_rng(0)

    def changed(row):
        return {name: value[::-1] if rng.random() < 0.5 else value for name, value in row.items()}

    drawn = data.map(changed, key="random")
    for fn, options in (moments, {"key": "vae"}), (embed, {"key": "text", "field": "caption"}):
        with pytest.raises(pf.DataError, match="two different values for row"):
            drawn.encode(fn, axes="NHWC" if fn is moments else None, **options)
    new_rows(data, lambda x: x)
    new_rows(drawn.cache())
    assert new_rows(drawn.cache()) == (0, 0)


def test_rows_that_share_a_key_are_told_apart():
    for pixels in random_pixels(2, 4, 8, 8, 3):
        rows = [{"image": each, "caption": str(each.sum())} for each in pixels]
        assert new_rows(pf.open(rows, key="v1"), lambda x: x)[0] == 4


def test_an_unchanged_file_is_not_hashed_again(folder, monkeypatch):
    os.utime(folder / "05.bmp", ns=(5, 5))
    data, read, names = pf.open(folder).resize(SIZES), WholeFiles.read, []
    assert data.sizes.all()
    monkeypatch.setattr(
        WholeFiles, "read", lambda it, rows: names.extend(map(it.name, rows)) or read(it, rows)
    )
    data.encode(None, key="vae", axes="NHWC")
    assert names == [str(folder / "05.bmp")]


def test_keys_that_share_their_first_half_are_told_apart():
    among = np.array([[7, 1], [3, 3], [7, 2], [7, 1], [9, 0]], np.uint64)
    keys = np.array([[7, 2], [7, 3], [9, 0], [7, 1], [10, 0]], np.uint64)
    assert positions(keys, among).tolist() == [2, -1, 4, 0, -1]


def prune(*arguments):
    result = CliRunner().invoke(app, ["cache", "prune", "--json", "--unused-by", *arguments])
    return json.loads(result.stdout)["rows"]


def test_prune_drops_only_what_no_source_uses(folder, tmp_path, cache_folder):
    def size():
        return sum(path.stat().st_size for path in cache_folder.glob("latents/*/*.rows"))

    add(tmp_path / "other", 0)
    assert new_rows(pf.open(tmp_path / "other")) == (0, 0)
    running, before = pf.open(folder).resize(SIZES).encode(None, key="vae", axes="NHWC"), size()
    expected = moments(pf.open(folder).resize(SIZES)[[3]]["image"])[0]
    assert prune(str(folder)) == 0
    for path in folder.glob("0[03].*"):
        path.unlink()
    assert prune(str(folder), "--dry-run") == 2  # the image 03, and its caption
    assert size() == before
    assert prune(str(folder)) == 2
    assert size() == before - 2 * expected.nbytes - embed([""]).nbytes
    assert prune(str(folder)) == 0
    assert new_rows(pf.open(folder)) == new_rows(pf.open(tmp_path / "other")) == (0, 0)
    np.testing.assert_array_equal(running[[3]]["image"], expected)
    add(folder, 3)
    assert new_rows(pf.open(folder)) == (1, 1)


def test_prune_keeps_the_captions_of_all_splits(tmp_path):
    for split, rows in ("train", (0, 1)), ("valid", (9, 2)):  # 0 and 9 share a caption
        for row in rows:
            add(tmp_path / "data" / split, row)
        new_rows(pf.open(tmp_path / "data", split=split))
    words = "cache", "prune", "--unused-by", str(tmp_path / "data"), "--set", "split=train"
    assert CliRunner().invoke(app, words).exit_code
    assert prune(str(tmp_path / "data")) == 0
    assert new_rows(pf.open(tmp_path / "data", split="valid")) == (0, 0)


def test_prune_opens_the_source_with_the_given_options(folder):
    for path in folder.glob("*.txt"):
        path.with_suffix(".tags").write_text(path.read_text() + " tagged" * (path.stem < "05"))
    assert new_rows(pf.open(folder, caption="tags", fields=["image", "caption"])) == (0, 5)
    (folder / "00.tags").write_text("image 0")
    options = "--set", "caption=tags", "--set", 'fields=["image", "caption"]'
    with pytest.warns(pf.DataWarning, match="with caption='tags', fields=.* stays"):
        assert prune(str(folder)) == 0
    with pytest.warns(pf.DataWarning, match="with no options stays"):
        assert prune(str(folder), *options) == 1
    assert new_rows(pf.open(folder, caption="tags", fields=["image", "caption"])) == (0, 0)
