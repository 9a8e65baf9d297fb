import numpy as np
from published import write_idx
from support import random_pixels, save_image

import pixfeed as pf


def test_it_describes_every_split(cli, tmp_path):
    for i, place in enumerate(["val/dog", "train/cat", "train/cat", "train/dog"]):
        save_image(tmp_path / "d" / place / f"{i}.png", random_pixels(8, 9 + (i == 3), 3))
    (tmp_path / "d" / "README").write_text("Pets.")
    train, valid = cli.json("info", "d")["splits"]
    assert [(it["split"], it["rows"]) for it in (train, valid)] == [("train", 3), ("valid", 1)]
    assert (train["format"], train["ignored_files"]) == ("a folder of pictures", 1)
    assert [tuple(each.values()) for each in valid["classes"]] == [(0, "cat", 0), (1, "dog", 1)]
    assert train["fields"]["image"]["sizes"] == [
        {"height": 8, "width": 9, "rows": 2},
        {"height": 8, "width": 10, "rows": 1},
    ]
    text = cli("info", "d").out
    assert "9x8 (2), 10x8 (1)" in text
    assert "a folder of images" in text
    assert all(pf.open("d", split).fingerprint in text for split in ("train", "valid"))
    assert len(cli.json("info", "d", "--split", "val")["splits"]) == 1


def test_flags_override_what_is_inferred(cli, tmp_path):
    for folder in "10_elk", "3_fox":
        save_image(tmp_path / "d" / folder / "a.png", random_pixels(8, 8, 3))
    for flags, layout, fields in (
        ([], "kohya", ["image", "label", "caption"]),
        (["--layout", "imagefolder"], "imagefolder", ["image", "label"]),
        (["--layout", "plain", "--missing-caption", "folder"], "plain", ["image", "caption"]),
    ):
        [report] = cli.json("info", "d", *flags)["splits"]
        assert (report["layout"], list(report["fields"])) == (layout, fields)
    (tmp_path / "d" / "notes.csv").write_bytes(
        "file,pl\n10_elk/a,łoś\n3_fox/a,lis".encode("cp1250")
    )
    [report] = cli.json("info", "d", "--caption", "pl", "--encoding", "cp1250")["splits"]
    assert report["fields"]["caption"]["first"] == "łoś"


def test_a_split_that_is_missing_does_not_hide_the_others(cli, tmp_path):
    write_idx(tmp_path, "t10k", random_pixels(12, 28, 28), np.arange(12) % 10)
    done = cli("info", "mnist", "--root", ".")
    assert done.code == 1
    assert 'split="test"' in done.out
    assert "Error in train: mnist needs" in done.err


def test_the_classes_of_a_huge_dataset_are_sampled_and_it_says_so(cli):
    done = cli("info", "gmm", "--split", "train", "--set", f"rows={10**15}")
    assert "(in a sample of 131,072 rows)" in done.out


def test_buckets_are_counted(cli, tmp_path):
    for i, size in enumerate([(20, 20), (10, 40), (30, 30)]):
        save_image(tmp_path / "d" / f"{i}.png", random_pixels(*size, 3))
    assert "16x16 (2), 32x8 (1)" in cli("info", "d", "--buckets", "16,8").out


def test_it_names_the_folder_that_gives_the_class(cli, tmp_path):
    for folder in "cat/indoors", "dog/outdoors":
        save_image(tmp_path / "d" / folder / "a.png", random_pixels(8, 8, 3))
    assert "at the level of 'cat' is a class" in " ".join(cli("info", "d").out.split())


def test_it_says_what_was_inferred_and_how_to_override_that(cli, tmp_path):
    for name in "a", "a-masklabel":
        save_image(tmp_path / "d" / "8_red fox" / f"{name}.png", random_pixels(8, 8, 3))
    text = " ".join(cli("info", "d").out.split())
    assert "layout kohya" in text
    assert "differ by 'masklabel'" in text
    assert "'8_red fox' are kohya's" in text
    assert '--layout "imagefolder" turns that off' in text
    [report] = cli.json("info", "d", "--set", "layout=imagefolder")["splits"]
    assert (report["layout"], report["rows"], list(report["fields"])) == (
        "imagefolder",
        2,
        ["image"],
    )
