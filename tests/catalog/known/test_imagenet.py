import pickle
import shutil

import numpy as np
import pytest
from published import pack, write
from support import assert_same, random_pixels, save_image

import pixfeed as pf

LABELS = np.arange(22) * 47 % 1000


def write_batches(root, side, ending=".npz", zipped=False, loose=False):
    """Ten training batches and one for validation, of two rows each."""
    images = random_pixels(22, side, side, 3)
    planes = images.transpose(0, 3, 1, 2).reshape(22, -1)
    for i in range(11):
        split = "val" if i == 10 else "train" + f"_part{i // 5 + 1}" * (side == 64)
        folder = "" if loose else f"Imagenet{side}_{split}{ending.replace('.', '_')}"
        path = root / folder / (("val_data" if i == 10 else f"train_data_batch_{i + 1}") + ending)
        rows = slice(2 * i, 2 * i + 2)
        batch = {"data": planes[rows], "labels": (LABELS[rows] + 1).tolist(), "mean": planes[0] / 2}
        write(path, pickle.dumps(batch, 2))
        if ending:
            np.savez(path, **batch)
    for folder in list(root.iterdir()) if zipped else ():
        shutil.make_archive(folder, "zip", root, folder.name)
        shutil.rmtree(folder)
    return images


def write_pngs(root, side):
    images = random_pixels(5, side, side, 3)
    for i, image in enumerate(images):
        save_image(root / f"{'train' if i < 3 else 'valid'}_{side}x{side}/{i:07}.png", image)
    return images


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize("ending", ["", ".npz"])
@pytest.mark.parametrize("layout", ["folders", "zipped", "loose"])
def test_labelled_edition(tmp_path, side, ending, layout):
    images = write_batches(tmp_path, side, ending, layout == "zipped", layout == "loose")
    for split, rows in ("train", slice(20)), ("val", slice(20, 22)):
        data = pf.load(f"imagenet{side}-chrabaszcz", tmp_path, split)
        assert_same(data[:], {"image": images[rows], "label": LABELS[rows]})
    with pytest.raises(pf.DataError, match=f"other edition.*'imagenet{side}-chrabaszcz'"):
        pf.load(f"imagenet{side}-oord", tmp_path)


@pytest.mark.parametrize(("side", "packed"), [(32, True), (64, False)])
def test_unlabelled_edition(tmp_path, side, packed):
    images = write_pngs(tmp_path, side)
    for folder in list(tmp_path.iterdir()) if packed else ():
        pack(folder, folder.with_suffix(".tar"))
        shutil.rmtree(folder)
    assert_same(pf.load(f"imagenet{side}-oord", tmp_path)[:], {"image": images[:3]})
    assert_same(pf.load(f"imagenet{side}-oord", tmp_path, "valid")[:], {"image": images[3:]})
    with pytest.raises(pf.DataError, match=f"other edition.*'imagenet{side}-oord'"):
        pf.load(f"imagenet{side}-chrabaszcz", tmp_path)


def test_one_root_holds_both_editions(tmp_path):
    write_pngs(tmp_path, 32)
    write_batches(tmp_path, 32)
    assert len(pf.load("imagenet32-oord", tmp_path)) == 3
    assert len(pf.load("imagenet32-chrabaszcz", tmp_path)) == 20


def test_batches_of_the_other_size(tmp_path):
    write_batches(tmp_path, 64, loose=True)
    with pytest.raises(pf.DataError, match=r"\(64, 64, 3\), but .* \(32, 32, 3\)"):
        pf.load("imagenet32-chrabaszcz", tmp_path)


def test_missing_batches(tmp_path):
    write_batches(tmp_path, 64)
    (tmp_path / "Imagenet64_train_part1_npz/train_data_batch_3.npz").unlink()
    with pytest.raises(pf.DataError, match="Expected train_data_batch_3"):
        pf.load("imagenet64-chrabaszcz", tmp_path)
    shutil.rmtree(tmp_path / "Imagenet64_train_part2_npz")
    with pytest.raises(pf.DataError, match="needs Imagenet64_train_part2_npz.zip"):
        pf.load("imagenet64-chrabaszcz", tmp_path)


@pytest.mark.parametrize("edit", [lambda b: b[:-100], lambda b: b[:900] + b"\0\1\2" + b[903:]])
def test_damaged_zip(tmp_path, edit):
    write_batches(tmp_path, 32, zipped=True)
    path = tmp_path / "Imagenet32_val_npz.zip"
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(pf.DataError, match="Imagenet32_val_npz.zip is cut off or damaged"):
        pf.load("imagenet32-chrabaszcz", tmp_path, "valid")


def test_class_names_come_from_imagenets_list(tmp_path):
    write_batches(tmp_path, 32)
    lines = [f"n{label:08} {label} kind_{label}" for label in range(1, 1001)]
    write(tmp_path / "map_clsloc.txt", "\n".join(lines).encode())
    data = pf.load("imagenet32-chrabaszcz", tmp_path)
    assert data.classes[data[1]["label"]] == f"kind_{LABELS[1] + 1}"
    write(tmp_path / "map_clsloc.txt", "\n".join(lines[::-1]).encode())
    with pytest.raises(pf.DataError, match="1 to 1000 in order"):
        pf.load("imagenet32-chrabaszcz", tmp_path)
