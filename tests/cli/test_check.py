import h5py
import numpy as np
import pytest
from profiles import DISPLAY_P3, SRGB
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._tools.inspect import check, reading


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_ROWS", 7)


def names(rows):
    return [row["name"].rpartition("/")[2] for row in rows]


def overwrite(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(8))


def problems(faults):
    return {(it["field"], it["problem"]): [row["row"] for row in it["rows"]] for it in faults}


def test_it_finds_each_planted_fault_and_nothing_else(cli, tmp_path):
    def put(name, seed, size=(8, 8)):
        return save_image(tmp_path / "d" / name, random_pixels(*size, 3, seed=seed))

    for i in range(20):
        put(f"train/a/{i:02}.png", i)
    put("train/b/twin.bmp", 3)  # other bytes, the same pixels
    put("train/b/wide.png", 4, (4, 16))  # the same bytes as 04.png, in another shape
    put("test/b/leak.png", 19), put("test/b/own.png", 50)
    for i, keep in (0, 0), (6, 90), (7, 20), (13, 100):
        path = tmp_path / f"d/train/a/{i:02}.png"
        path.write_bytes(path.read_bytes()[:keep])

    report = cli.json("check", "d", "--threads", 3, code=1)
    train, test = report["splits"]
    assert names(train["unreadable"]) == ["00.png", "06.png", "07.png", "13.png"]
    assert list(map(names, train["duplicates"])) == [["03.png", "twin.bmp"]]
    assert problems(train["label_faults"]) == {
        ("label", "duplicates have different labels"): [3, 20]
    }
    assert names(train["odd_sizes"]) == ["wide.png"]
    assert problems(test["label_faults"]) == {("label", "no row has 1 of the 2 classes: a"): []}
    assert [{key: names(rows) for key, rows in it.items()} for it in report["shared"]] == [
        {"train": ["19.png"], "test": ["leak.png"]}
    ]
    assert report == cli.json("check", "d", "--threads", 1, code=1)
    text = cli("check", "d").out
    assert "train/a/19.png (train) = test/b/leak.png (test)" in text
    assert text.endswith("4 rows cannot be read.\n")


def test_what_is_only_suspicious_exits_with_0(cli):
    pixels = random_pixels(20, 8, 8, 1) / 255
    pixels[9, 0, 0], pixels[[12, 17]] = np.nan, pixels[2]
    np.savez("d", image=pixels, label=np.r_[[1] * 18, 2, -1])
    [split] = cli.json("check", "d.npz")["splits"]
    assert problems(split["value_faults"]) == {("image", "NaN or infinite"): [9]}
    assert list(map(names, split["duplicates"])) == [["row 2", "row 12", "row 17"]]
    assert problems(split["label_faults"]) == {
        ("label", "the labels start at 1; --label-offset -1 shifts them"): [],
        ("label", "unlabelled (-1)"): [19],
    }


def test_images_are_checked_even_if_faulty_labels_keep_them_from_opening(cli, tmp_path):
    for i in range(3):
        save_image(tmp_path / f"d/{i}.png", random_pixels(4, 4, 3, seed=i % 2))
    (tmp_path / "d/metadata.csv").write_text("file_name,label\n0.png,a\n1.png,b\n")
    report = cli.json("check", "d", code=1)
    assert "2.png" in report["errors"][0]["error"]
    assert list(map(names, report["splits"][0]["duplicates"])) == [["0.png", "2.png"]]


def test_masks_captions_and_far_off_sizes(cli, tmp_path):
    for i, side in enumerate([40, 41, 42, 43, 5]):
        save_image(tmp_path / f"d/{i}.png", random_pixels(side, side, 3))
        save_image(tmp_path / f"m/{i}.png", random_pixels(side + (i == 1), side, 1))
        (tmp_path / f"d/{i}.txt").write_text(" " if i == 2 else "A cat.")
    [split] = cli.json("check", "d", "mask=m", "caption=d")["splits"]
    assert names(split["odd_sizes"]) == ["4.png"]
    assert problems(split["value_faults"]) == {
        ("mask", "another size than 'image'"): [1],
        ("caption", "blank"): [2],
    }


def test_it_counts_the_images_that_their_profile_shifts(cli, tmp_path):
    red, grey = np.full((8, 8, 3), (210, 70, 50), np.uint8), np.full((8, 8, 3), 90, np.uint8)
    files = {"a.png": (red, None), "b.jpg": (red, DISPLAY_P3), "c.png": (grey, DISPLAY_P3)}
    for name, (pixels, profile) in (files | {"d.png": (red, SRGB), "e.png": (red, b"?")}).items():
        save_image(tmp_path / "set" / name, pixels, icc_profile=profile)
    for steps in [], ["--resize", 4]:
        [flaw] = cli.json("check", "set", *steps)["splits"][0]["value_faults"]
        assert [row["row"] for row in flaw["rows"]] == [1]
        assert "--color" in flaw["problem"]
    assert not cli.json("check", "set", "--color", "srgb", "--limit", 4)["splits"][0][
        "value_faults"
    ]


def test_a_damaged_chunk_spoils_only_its_own_rows(cli, tmp_path):
    with h5py.File("d.h5", "w") as file:
        pixels = random_pixels(20, 8, 8, 3)
        array = file.create_dataset("image", data=pixels, chunks=(4, 8, 8, 3), compression="gzip")
        offset = array.id.get_chunk_info(2).byte_offset
    overwrite("d.h5", offset + 30)
    [split] = cli.json("check", "d.h5", code=1)["splits"]
    assert [each["row"] for each in split["unreadable"]] == [8, 9, 10, 11]
    assert "row 8, row 9, row 10, row 11: " in cli("check", "d.h5").out


def test_lower_levels_are_read_too(cli):
    with h5py.File("d.h5", "w") as file:
        for side in 16, 8:
            pixels, options = random_pixels(6, 3, side, side), {"compression": "gzip"}
            array = file.create_dataset(
                f"data{side}x{side}", data=pixels, chunks=(1, 3, side, side), **options
            )
        offset = array.id.get_chunk_info(4).byte_offset
    overwrite("d.h5", offset + 30)
    assert "and 1 lower level" in cli("info", "d.h5").out
    [split] = cli.json("check", "d.h5", code=1)["splits"]
    assert [(it["row"], it["field"]) for it in split["unreadable"]] == [(4, "image at level 1")]


def test_it_gives_up_when_the_storage_is_gone(cli, monkeypatch):
    def fail(*_):
        raise pf.DataError("The server does not answer.")

    np.save("d", random_pixels(5000, 8, 8, 1))
    monkeypatch.setattr(check, "read_stacks", fail)
    done = cli("check", "d.npy", "--threads", 2)
    assert (done.code, done.out) == (1, "")
    assert "Stopped after 100 errors of this kind: The server does not answer." in done.err


def test_exactly_the_corrupt_files_of_pngsuite_are_listed(cli, real):
    [split] = cli.json("check", real / "pngsuite", code=1)["splits"]
    assert names(split["unreadable"]) == sorted(p.name for p in real.glob("pngsuite/x*.png"))
