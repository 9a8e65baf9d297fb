import shutil

import numpy as np
import pytest
from PIL import Image
from published import write
from support import random_pixels, save_image

import pixfeed as pf

NAMES = [f"Trait_{i}" for i in range(40)]
TRAITS = random_pixels(9, 40) // 128
PARTS = np.array([0, 0, 1, 0, 2, 2, 0, 1, 2])
FILES = [f"{number:06}.jpg" for number in range(1, 10)]


def write_faces(folder, names=FILES):
    for seed, name in enumerate(names):
        save_image(folder / name, random_pixels(8, 6, 3, seed=seed))
    return np.stack([Image.open(folder / name) for name in names])


def write_lists(attributes, partition):
    """The partition runs backwards, so that only the names can match its rows to the images."""
    is_text = attributes.suffix == ".txt"
    gap = " " if is_text else ","
    rows = [
        gap.join([name, *(f"{2 * int(each) - 1:{1 + is_text}}" for each in traits)])
        for name, traits in zip(FILES, TRAITS, strict=True)
    ]
    header = ["9", " ".join(NAMES)] if is_text else [",".join(["image_id", *NAMES])]
    write(attributes, "\r\n".join([*header, *rows, ""]).encode())
    rows = [f"{name}{gap}{part}" for name, part in zip(FILES, PARTS, strict=True)][::-1]
    write(partition, "\n".join(["image_id,partition"] * (not is_text) + rows).encode())


@pytest.fixture
def root(tmp_path):
    write_faces(tmp_path / "img_align_celeba")
    write_lists(tmp_path / "list_attr_celeba.txt", tmp_path / "list_eval_partition.txt")
    return tmp_path


@pytest.mark.parametrize(
    ("images", "attributes", "partition", "suffix"),
    [
        ("celeba/img_align_celeba", "celeba", "celeba", "txt"),
        ("Img/img_align_celeba.zip", "Anno", "Eval", "txt"),
        ("img_align_celeba/img_align_celeba", "", "", "csv"),
        ("", "", "", "csv"),
    ],
)
def test_layouts(tmp_path, images, attributes, partition, suffix):
    faces = write_faces(folder := tmp_path / images.removesuffix(".zip"))
    if images.endswith(".zip"):
        shutil.make_archive(folder, "zip", folder.parent, folder.name)
        shutil.rmtree(folder)
    write_lists(
        tmp_path / attributes / f"list_attr_celeba.{suffix}",
        tmp_path / partition / f"list_eval_partition.{suffix}",
    )
    for part, split in enumerate(["train", "valid", "test", "all"]):
        data, rows = pf.load("celeba", tmp_path, split), (part == PARTS) | (split == "all")
        np.testing.assert_array_equal(data[:]["image"], faces[rows])
        np.testing.assert_array_equal(data[:]["label"], TRAITS[rows].astype("f4"), strict=True)
        assert data.classes == NAMES


def test_real_lists_with_some_of_the_images(tmp_path, real):
    shutil.copytree(real / "celeba-lists", tmp_path / "celeba", copy_function=shutil.copyfile)
    (tmp_path / "celeba").chmod(0o755)
    write_faces(tmp_path / "celeba/img_align_celeba", ["000002.jpg", "000007.jpg", "000050.jpg"])
    path = real / "celeba-lists/list_attr_celeba.txt"
    expected = np.loadtxt(path, skiprows=2, usecols=range(1, 41))[[1, 6, 49]] > 0
    data = pf.load("celeba", tmp_path)
    np.testing.assert_array_equal(pf.Loader(data, 3, shuffle=False).at(0)["label"], expected)
    assert data.classes == path.read_text().splitlines()[1].split()


def test_the_lists_are_needed_only_for_what_they_say(root):
    (root / "list_attr_celeba.txt").unlink()
    assert list(pf.load("celeba", root).fields) == ["image"]
    (root / "list_eval_partition.txt").unlink()
    assert len(pf.load("celeba", root, "all")) == 9
    with pytest.raises(pf.DataError, match="needs list_eval_partition.txt"):
        pf.load("celeba", root)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("eval_partition", lambda text: text.replace("000009.jpg 2", ""), "not list .*000009.jpg"),
        ("eval_partition", lambda text: text.replace("8.jpg 1", "8.jpg 3"), "0, 1, 2 on line 2 "),
        ("eval_partition", lambda text: text + "\n000003.jpg 0", "second time on line 10 "),
        ("eval_partition", lambda text: "", "is empty"),
        ("eval_partition", lambda text: "<html>\n<p>Quota</p>", "line 2 "),
        ("attr_celeba", lambda text: text[:-20], "40 of -1, 0, 1 on line 11 "),
        ("attr_celeba", lambda text: text.replace("Trait_7 ", ""), "header is damaged"),
    ],
)
def test_damaged_lists(root, name, edit, message):
    pf.load("celeba", root)  # the list as it was must not be remembered
    path = root / f"list_{name}.txt"
    path.write_text(edit(path.read_text()))
    with pytest.raises(pf.DataError, match=message):
        pf.load("celeba", root)
