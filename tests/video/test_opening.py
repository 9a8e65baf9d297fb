"""Videos are rows wherever image files are, with the same companions."""

import json
import pickle
import shutil

import numpy as np
import pytest
from remote.server import Server
from support import random_pixels, save_image
from video_files import played, write

import pixfeed as pf
from pixfeed._dataset.columns import video_index

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")

NAMES = "run/a.mp4", "run/b.MOV", "walk/c.mkv", "walk/d.avi"
LOSSLESS = {"codec": "ffv1", "pix_fmt": "gray"}


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(NAMES):
        write(tmp_path / "set" / name, 10 + seed, seed=seed).with_suffix(".txt").write_text(name)
    return tmp_path / "set"


def check_rows(data, folder):
    assert list(data["caption"]) == list(NAMES)
    assert data["frames"].tolist() == [10, 11, 12, 13]
    for row, name in enumerate(NAMES):
        np.testing.assert_array_equal(data[row]["image"], played(folder / name))
    late = pickle.loads(pickle.dumps(data)).clips(3, 9, drop_short=True)[-1]["image"]
    np.testing.assert_array_equal(late, played(folder / NAMES[3])[9:12])


def test_a_folder(folder):
    data = pf.open(folder)
    check_rows(data, folder)
    assert data.fields["image"].shape == (None, 48, 64, 3)
    assert (data.classes, data["label"].tolist()) == (["run", "walk"], [0, 0, 1, 1])
    assert list(data.names[:]) == list(NAMES)
    assert data.sizes.tolist() == [[48, 64]] * 4
    np.testing.assert_allclose(data["seconds"], np.arange(10, 14) / 24, atol=0.002)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive(folder, kind):
    check_rows(pf.open(shutil.make_archive(folder, kind, folder)), folder)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_remote_archive(folder, kind):
    shutil.make_archive(folder, kind, folder)
    with Server(folder.parent) as server:
        check_rows(pf.open(f"{server.url}/set.{kind}"), folder)


def test_remote_files(folder):
    with Server(folder) as server:
        data = pf.open([f"{server.url}/{name}" for name in NAMES])
        np.testing.assert_array_equal(data[2]["image"], played(folder / NAMES[2]))


@pytest.mark.parametrize("key", ["video", "mp4"])
@pytest.mark.parametrize("as_structs", [False, True])
def test_parquet(folder, tmp_path, key, as_structs):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    cells = [{"bytes": (folder / name).read_bytes(), "path": name} for name in NAMES]
    cells = cells if as_structs else [cell["bytes"] for cell in cells]
    parquet.write_table(pa.table({key: cells, "text": NAMES}), tmp_path / "a.parquet")
    check_rows(pf.open(tmp_path / "a.parquet"), folder)


def test_remote_parquet(folder, tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    cells = [{"bytes": (folder / name).read_bytes(), "path": None} for name in NAMES]
    table = pa.table({"video": cells, "text": NAMES})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=3)
    with Server(tmp_path) as server:
        check_rows(pf.open(f"{server.url}/a.parquet"), folder)


@pytest.mark.parametrize("column", ["file_name", "video", "video_path"])
def test_a_table_gives_captions_and_metadata(folder, column):
    for path in folder.rglob("*.txt"):
        path.unlink()
    rows = [{column: name, "prompt": name, "motion": n / 2} for n, name in enumerate(NAMES)]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = pf.open(folder, caption="prompt")
    check_rows(data, folder)
    assert data.clips(5)["motion"].tolist() == [0, 0, 0.5, 0.5, 1, 1, 1.5, 1.5]


def test_paired_controls_and_masks(tmp_path):
    ids = random_pixels(9, 48, 64, 1) // 64
    for seed, name in enumerate("ab"):
        write(tmp_path / f"videos/{name}.mp4", 9, seed=seed)
        write(tmp_path / f"control/{name}.mp4", 9, seed=seed + 5)
        write(tmp_path / f"masks/{name}.mkv", ids.repeat(3, 3), **LOSSLESS)
    sources = {"image": "videos", "control": "control", "mask": "masks"}
    data = pf.open({field: tmp_path / name for field, name in sources.items()})
    clip = data.clips(4)[3]
    np.testing.assert_array_equal(clip["image"], played(tmp_path / "videos/b.mp4")[4:8])
    np.testing.assert_array_equal(clip["control"], played(tmp_path / "control/b.mp4")[4:8])
    np.testing.assert_array_equal(clip["mask"], ids[4:8])
    assert set(np.unique(data.resize(20)[0]["mask"])) == {0, 1, 2, 3}


def test_a_mask_of_16_bits_is_refused(tmp_path):
    image = write(tmp_path / "x/a.mp4", 2)
    mask = write(tmp_path / "y/a.mkv", 2, codec="ffv1", pix_fmt="gray16le")
    with pytest.raises(pf.DataError, match=r"a\.mkv: it is a mask of 16 bits"):
        pf.open({"image": image.parent, "mask": mask.parent})[0]


def test_partners_in_one_folder(tmp_path):
    for seed, name in enumerate("abc"):
        write(tmp_path / f"{name}.mp4", 4, seed=seed)
        write(tmp_path / f"{name}_mask.mkv", 4, seed=seed, **LOSSLESS)
    assert {name: field.shape for name, field in pf.open(tmp_path).fields.items()} == {
        "image": (4, 48, 64, 3),
        "mask": (4, 48, 64, 1),
    }


def test_a_partner_of_another_length_is_refused_unless_times_match_them(tmp_path):
    image, control = write(tmp_path / "x/a.mp4", 12), write(tmp_path / "y/a.mp4", 6, rate=12)
    data = pf.open({"image": image.parent, "control": control.parent})
    with pytest.raises(pf.DataError, match=r"x/a.mp4 has 12, but .*y/a.mp4 has 6.*fps="):
        data.clips(4)
    clip = data.clips(6, fps=12)[0]
    np.testing.assert_array_equal(clip["image"], played(image)[::2])
    np.testing.assert_array_equal(clip["control"], played(control))


def test_stills_are_mixed_in_on_request(tmp_path):
    video, still = write(tmp_path / "a.mp4", 5), random_pixels(48, 64, 3)
    save_image(tmp_path / "b.png", still)
    with pytest.warns(pf.DataWarning, match="videos=True"):
        assert len(pf.open(tmp_path)) == 1
    data = pf.open(tmp_path, videos=True)
    np.testing.assert_array_equal(data[0]["image"], played(video))
    np.testing.assert_array_equal(data[1]["image"], still[np.newaxis])


def test_a_caption_beside_a_folder_of_frames(tmp_path):
    for name in "run", "walk":
        for t in range(4):
            save_image(tmp_path / name / f"{t}.png", random_pixels(4, 4, 3))
        (tmp_path / f"{name}.txt").write_text(f"they {name}")
    assert list(pf.open(tmp_path).clips(2)["caption"]) == ["they run"] * 2 + ["they walk"] * 2


def test_the_index_is_kept_and_only_new_files_are_scanned(folder, monkeypatch):
    pf.open(folder)
    scanned, timeline_of = [], video_index.timeline_of
    monkeypatch.setattr(video_index, "timeline_of", lambda *a: scanned.append(a) or timeline_of(*a))
    check_rows(pf.open(folder), folder)
    assert not scanned
    write(folder / NAMES[0], 7)
    assert pf.open(folder)["frames"].tolist() == [7, 11, 12, 13]
    assert len(scanned) == 1
