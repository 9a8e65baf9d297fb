"""Each export is read by a reader that is not pixfeed's, and then by `pf.open`."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support import assert_same, random_pixels, save_image

import pixfeed as pf


def reopened(report):
    names = {"pf": pf}
    exec(report["python"], names)
    return names["data"]


def check_rows(report, arrays, fields):
    data = reopened(report)
    assert_same(data[:], {name: arrays[name] for name in fields})
    assert data.classes == arrays["class_names"].tolist()


def same(first, second):
    assert_array_equal(first, second, strict=True)


def test_a_folder_of_pngs(export, arrays, tmp_path):
    report = export("rich.npz", "out")
    lines = [json.loads(line) for line in Path("out/metadata.jsonl").read_text().splitlines()]
    assert [line["file_name"] for line in lines] == [f"{n:08}.png" for n in range(23)]
    for row, line in enumerate(lines):
        same(np.asarray(Image.open(f"out/{row:08}.png")), arrays["image"][row])
        same(np.asarray(Image.open(f"out/{row:08}.mask.png")), arrays["mask"][row, ..., 0])
        stated = line["label"], line["text"], line["score"]
        assert stated == tuple(arrays[name][row] for name in ("label", "caption", "score"))
    arrays["caption"] = arrays["caption"].tolist()
    check_rows(report, arrays, ["image", "label", "caption", "mask"])
    assert any("FID" in note and "mask" in note for note in report["notes"])
    assert {path.name for path in tmp_path.iterdir()} == {"rich.npz", "out"}
    assert len(list(Path("out").rglob("*"))) == 2 * 23 + 2


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_a_folder_keeps_each_images_size_and_channels(export, channels, mode):
    images = [random_pixels(9 + n, 20 - n, channels, seed=n) for n in range(7)]
    for number, pixels in enumerate(images):
        save_image(Path(f"in/{number}.png"), pixels)
    data = reopened(export("in", "out.v2/", "--mode", mode))
    assert list(data.fields) == ["image"]
    for row, pixels in enumerate(images):
        same(np.atleast_3d(Image.open(f"out.v2/{row:08}.png")), pixels)
        same(data[row]["image"], pixels)


def test_wide_masks_take_sixteen_bits_or_are_refused(export, refused):
    masks = random_pixels(6, 8, 8, 1).astype(np.int64) * 257
    np.savez("wide.npz", image=random_pixels(6, 8, 8, 3), parts=masks)
    data = reopened(export("wide.npz", "out", "--masks", "parts"))
    assert_array_equal(Image.open("out/00000005.parts.png"), masks[5, ..., 0])
    assert_array_equal(data[:]["parts"], masks)
    masks[5, 0, 0] = -1
    np.savez("wide.npz", image=random_pixels(6, 8, 8, 3), mask=masks)
    assert "row 5 has -1" in refused("wide.npz", "other")


def test_a_stylegan_zip(export, arrays):
    report = export("rich.npz", "out.zip")
    with zipfile.ZipFile("out.zip") as archive:
        assert archive.testzip() is None
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        names = [f"00000/img{n:08}.png" for n in range(23)]
        assert archive.namelist() == [*names, "metadata.jsonl", "dataset.json"]
        same(np.stack([Image.open(archive.open(name)) for name in names]), arrays["image"])
        labels = json.loads(archive.read("dataset.json"))["labels"]
    assert labels == [[name, n % 3] for n, name in enumerate(names)]
    assert list(report["left_out"]) == ["mask"]
    arrays["caption"] = arrays["caption"].tolist()
    check_rows(report, arrays, ["image", "label", "caption"])
    export("rich.npz", "again.zip")
    assert Path("again.zip").read_bytes() == Path("out.zip").read_bytes()


def test_a_zip_has_a_thousand_images_a_folder_and_those_are_no_classes(export):
    pixels = random_pixels(1001, 8, 8, 1)
    np.save("in.npy", pixels)
    assert_same(reopened(export("in.npy", "out.zip"))[:], {"image": pixels})
    with zipfile.ZipFile("out.zip") as archive:
        assert archive.namelist()[999:1001] == ["00000/img00000999.png", "00001/img00001000.png"]
        assert json.loads(archive.read("dataset.json"))["labels"] is None


@pytest.mark.parametrize(
    ("labels", "listed"),
    [
        (np.array([0, -1, 2]), False),
        (np.float32([0.1, 1, 2.5]), False),
        (np.float32([[0.1, 1], [0, 0], [1e-30, 3]]), True),
    ],
)
def test_stylegan_is_given_only_labels_that_it_reads_rightly(export, labels, listed):
    np.savez("in.npz", image=random_pixels(3, 8, 8, 3), label=labels)
    report = export("in.npz", "out.zip")
    same(reopened(report)[:]["label"], labels)
    with zipfile.ZipFile("out.zip") as archive:
        assert bool(json.loads(archive.read("dataset.json"))["labels"]) == listed
    assert bool(report["notes"]) != listed


@pytest.mark.parametrize(("channels", "chunks"), [(3, [1, 1, 3, 11, 43]), (1, [1, 2, 8, 32, 128])])
def test_a_progan_pyramid(export, channels, chunks):
    pixels, labels = random_pixels(23, 16, 16, channels), np.arange(23) % 4 - 1
    np.savez("in.npz", image=pixels, label=labels)
    report = export("in.npz", "out.h5")
    level = pixels.transpose(0, 3, 1, 2).astype(np.float32)
    with h5py.File("out.h5") as file:
        assert len(file) == 5
        for side, rows in zip((16, 8, 4, 2, 1), chunks, strict=True):
            stored = file[f"data{side}x{side}"]
            same(stored[:], np.rint(level).astype(np.uint8))
            assert stored.chunks == (rows, channels, side, side)
            assert (stored.maxshape[0], stored.compression, stored.shuffle) == (None, "gzip", False)
            level = level.reshape(23, channels, -1, min(side, 2), max(side // 2, 1), min(side, 2))
            level = level.mean((3, 5))
    one_hot = np.eye(4, dtype=np.float32)[labels + 1, 1:]
    same(np.load("out-labels.npy"), one_hot)
    assert_same(reopened(report)[:], {"image": pixels, "label": one_hot})


def test_a_pyramid_keeps_other_fields_beside_it(export, arrays):
    report = export("rich.npz", "out.h5", "--format", "progan")
    arrays |= {
        "label": np.eye(4, dtype="f4")[arrays["label"]],
        "caption": arrays["caption"].tolist(),
    }
    check_rows(report, arrays, ["image", "label", "caption", "mask", "score"])


def test_stored_levels_are_copied_not_computed(export):
    levels = {side: random_pixels(9, 3, side, side, seed=side) for side in (8, 4)}
    with h5py.File("in.h5", "w") as file:
        for side, pixels in levels.items():
            file[f"data{side}x{side}"] = pixels
    export("in.h5", "out.h5", "--limit", 7)
    with h5py.File("out.h5") as file:
        same(file["data4x4"][:], levels[4][:7])


def test_a_neural_em_file_has_all_splits_time_major(export):
    report = export("flying-shapes", "out.h5", "--set", "rows=7", "--set", "frames=3")
    assert (report["format"], report["rows"]) == ("nem", 21)
    assert "--unit-range" in report["notes"][0]
    export("out.h5", "unit.h5", "--unit-range")
    for split, group in ("train", "training"), ("valid", "validation"), ("test", "test"):
        rows = pf.load("flying-shapes", split=split, rows=7, frames=3)[:]
        with h5py.File("out.h5") as file, h5py.File("unit.h5") as unit:
            same(file[group]["features"][:], rows["image"].swapaxes(0, 1))
            same(file[group]["groups"][:], rows["groups"].swapaxes(0, 1))
            same(unit[group]["features"][:], (rows["image"].swapaxes(0, 1) / 255).astype("f4"))
        assert_same(pf.open("out.h5", split)[:], rows)


def test_a_neural_em_file_of_stills_with_everything(export, arrays):
    report = export("rich.npz", "out.h5")
    with h5py.File("out.h5") as file:
        same(file["training/features"][0], arrays["image"])
        assert file["training/caption"].asstr()[:].tolist() == arrays["caption"].tolist()
    arrays |= {"image": arrays["image"][:, None], "groups": arrays["mask"][:, None]}
    arrays["caption"] = arrays["caption"].tolist()
    check_rows(report, arrays, ["image", "groups", "label", "caption", "score"])


def test_values_for_each_frame_are_time_major_too(export):
    rows = {"image": random_pixels(6, 6, 8, 8, 1) / 255, "place": random_pixels(6, 6, 2)}
    np.savez("in.npz", **{f"test/{name}": values for name, values in rows.items()})
    report = export("in.npz", "out.h5", "--split", "test")
    with h5py.File("out.h5") as file:
        same(file["test/place"][:], rows["place"].swapaxes(0, 1))
    assert_same(reopened(report)[:], rows)


def test_npy_files(export, arrays):
    report = export("rich.npz", "out.npy")
    same(np.load("out.npy"), arrays["image"])
    same(np.load("out-labels.npy"), arrays["label"])
    for name in "mask", "score", "caption", "class_names":
        same(np.load(f"out-{name}.npy"), arrays[name])
    assert len(report["files"]) == 6
    arrays["caption"] = arrays["caption"].tolist()
    check_rows(report, arrays, ["image", "label", "caption", "mask", "score"])


@pytest.mark.parametrize(
    ("shape", "dtype"), [((7, 3, 3, 3), "f2"), ((7, 2, 8, 8, 16), "f8"), ((1, 8, 8, 1), "?")]
)
def test_npy_keeps_any_dtype_and_shape(export, shape, dtype):
    values = (random_pixels(*shape) % 7 / 3).astype(dtype)
    np.save("in.npy", values)
    report = export("in.npy", "out.npy", "--axes", "N" + "THWC"[1 - len(shape) :])
    assert Path("out.npy").read_bytes() == Path("in.npy").read_bytes()
    same(reopened(report)[:]["image"], values)


def test_a_label_of_pixels_is_a_mask_not_a_class(export):
    rows = {"image": random_pixels(6, 8, 8, 3), "label": random_pixels(6, 8, 8, 1)}
    for name, values in rows.items():
        np.save(f"{name}.npy", values)
    assert_same(reopened(export("image=image.npy", "label=label.npy", "out.npy"))[:], rows)


def test_buckets_keep_their_sizes_in_a_folder(export, refused):
    for number in range(7):
        save_image(Path(f"in/{number % 2}/{number}.png"), random_pixels(20 + 9 * number, 40, 3))
    data = reopened(export("in", "out", "--buckets", "32,8"))
    bucketed = pf.open("in").resize(pf.Buckets(area=32 * 32, step=8))
    for row in range(7):
        assert_same(data[row], bucketed[row])
    assert "differ in size" in refused("in", "out.npy", "--buckets", "32,8")


def test_points(export):
    report = export("gmm", "out.npy", "--limit", 12)
    same(np.load("out.npy"), pf.load("gmm")[:12]["point"])
    assert_same(reopened(report)[:], pf.load("gmm")[:12])


@pytest.mark.parametrize("dest", ["out", "out.zip", "out.h5", "out.npy"])
def test_real_images_are_resized_and_kept(export, real, dest):
    source = real / "imagenet-photos"
    report = export(source, dest, "--resize", 32, "--limit", 6)
    same(reopened(report)[:]["image"], pf.open(source).resize(32)[:6]["image"])


@pytest.mark.parametrize(
    ("pixels", "dest", "message"),
    [
        (random_pixels(5, 8, 8, 3) / 255, "out", "float64 would have to be rounded"),
        (random_pixels(5, 8, 8, 3).astype("u2"), "out.h5", "uint16 would have to be rounded"),
        (random_pixels(5, 8, 8, 4), "out.zip", "1 or 3 channels, not 4"),
        (random_pixels(5, 28, 28, 1), "out.zip", "--resize 32"),
        (random_pixels(5, 8, 16, 1), "out.h5", "not 16x8"),
        (random_pixels(5, 2, 8, 8, 1), "out", "no clips"),
        (random_pixels(5, 8, 8, 1), "out.tar", "Cannot tell a format"),
        (random_pixels(5, 8, 8, 1), "s3://bucket/out.zip", "on a disk"),
        (random_pixels(5, 8, 8, 1), "no/out.zip", "does not exist"),
    ],
)
def test_what_cannot_be_lossless_is_refused(refused, pixels, dest, message):
    np.save("in.npy", pixels)
    assert message in refused("in.npy", dest)


@pytest.mark.parametrize("dest", ["out.zip", "out.h5", "out.npy"])
@pytest.mark.parametrize("odd", [0, 1, 38])
def test_one_image_of_another_size_is_noticed_wherever_it_is(refused, dest, odd):
    for row in range(40):
        save_image(Path(f"in/{row:02}.png"), random_pixels(*[16 if row == odd else 8] * 2, 3))
    assert "differ in size" in refused("in", dest)


@pytest.mark.parametrize("dest", ["out", "out.npy", "out.h5"])
def test_a_fields_name_cannot_steer_a_file(export, dest, tmp_path):
    pixels = random_pixels(3, 8, 8, 3)
    np.savez("in.npz", **{"image": pixels, "mask": pixels[..., :1], "../../evil": pixels})
    assert list(export("in.npz", dest)["left_out"]) == ["../../evil"]
    assert not list(tmp_path.parent.rglob("*evil*"))


@pytest.mark.parametrize("dest", ["out.npy", "out.h5 --format nem", "out"])
def test_latents_are_refused(refused, dest):
    Path("in").mkdir()
    for row in range(3):
        np.save(f"in/img-mean-std-{row:08}.npy", np.full((8, 8, 8), row, np.float32))
    assert "'image' is a latent" in refused("in", *dest.split())


def test_a_split_cannot_pass_for_the_others(refused):
    options = "--set", "split=test", "--set", "rows=3"
    assert "with --split" in refused("flying-shapes", "out.h5", *options)


def test_a_name_may_start_with_a_tilde(export, arrays):
    export("rich.npz", "~draft.npy")
    same(np.load("~draft.npy"), arrays["image"])


def test_a_paired_image_keeps_its_own_channels(export):
    colour = random_pixels(3, 8, 8, 3)
    np.savez("in.npz", image=colour[..., :1], target=colour)
    report = export("in.npz", "out")
    same(np.asarray(Image.open("out/00000002.target.png")), colour[2])
    assert reopened(report).fields["target"].shape == (8, 8, 1)
    assert "keep their own channels" in report["notes"][-1]
