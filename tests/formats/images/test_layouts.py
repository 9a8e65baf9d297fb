"""Rows, splits and classes from names, in every container."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._formats.images.samples import has_image_suffix, image_suffixes
from pixfeed._io.packed import Strings


def test_every_container_gives_the_same_batches(write):
    files = {}
    for i, kind in enumerate(["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF"] * 2):
        stream = io.BytesIO()
        Image.fromarray(random_pixels(8, 8, 3, seed=i)).save(stream, kind)
        files[f"set/{'ab'[i // 6]}/{i:02}.{kind.lower()}"] = stream.getvalue()
    expected = np.stack([Image.open(io.BytesIO(data)).convert("RGB") for data in files.values()])
    batches = []
    for where in "folder", "a.zip", "a.tar", "a.tgz":
        data = pf.open(write(where, files))
        assert_same(data[:], {"image": expected, "label": np.repeat([0, 1], 6)})
        with pf.Loader(data, 5, transforms=[pf.Flip()]) as loader:
            batches.append(joined(loader))
        assert_same(batches[-1], batches[0])


def test_a_zip_is_sorted_and_a_tar_is_not(write, rows):
    files = {"b.png": 1, "a/../c.png": 2, "a.png": 3}
    assert rows(pf.open(write("a.zip", files)))["image"] == [3, 1, 2]
    assert rows(pf.open(write("a.tar", files)))["image"] == [1, 2, 3]


def test_one_image_is_one_row(tmp_path):
    pixels = random_pixels(4, 5, 3)
    path = save_image(tmp_path / "photo", pixels, format="PNG")
    assert_same(pf.open(path)[:], {"image": pixels[None]})


def test_images_are_found_by_content(pack, rows):
    data = pf.open(pack({"a.JPEG": 1, "b": 2, "c.dat": 3, "d.txt": 4, "e.png": 5, "f.md": "BM"}))
    assert rows(data) == {"image": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize("content", ["", "<html>404</html>"])
def test_a_broken_image_is_a_row_that_raises(pack, content):
    data = pf.open(pack({"a.png": 1, "b.jpg": content}))
    assert len(data) == 2
    with pytest.raises(pf.DataError, match="b.jpg"):
        data[1]


def test_clutter_is_neither_data_nor_a_class(pack, rows):
    clutter = [".ipynb_checkpoints/x.png", "a/._1.png", "__MACOSX/a/1.png", "b/Thumbs.db"]
    notes = {"README.md": "Hello", "docs/README.txt": "Hello"}
    data = pf.open(pack({"a/1.png": 1, "b/2.png": 2} | dict.fromkeys(clutter, 9) | notes))
    assert rows(data) == {"image": [1, 2], "label": [0, 1]}
    assert data.classes == ["a", "b"]
    assert "6 other files ignored" in repr(data)


def test_integer_folders_are_their_own_labels(pack, rows):
    found = rows(pf.open(pack({f"{i}/x.png": i for i in range(12) if i != 3})))
    assert found["label"] == found["image"] == [0, 1, 10, 11, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("w/w/a w/w/b", {None: "a b"}),
        ("w/a", {None: ""}),
        ("train/a train/b train/c val/a val/c", {"train": "a b c", "valid": "a c"}),
        ("w/Training/a w/Training/b w/dev/b", {"train": "a b", "valid": "b"}),
        ("train/b train/c val/a", {"train": "b c", "valid": "a"}),
        ("train/a val/b", {"train": "a", "valid": "b"}),
        ("train/a train/b test", {"train": "a b", "test": ""}),
        ("train/a train/b test/unknown", {"train": "a b", "test": ""}),
        ("train/a/images train/b/images test/images", {"train": "a b", "test": ""}),
        ("train/images val/images", {"train": "", "valid": ""}),
        ("train/a/1 train/a/2 train/b/1 val/b/1 val/b/2", {"train": "a a b", "valid": "b b"}),
        ("train/train/a train/train/b test/a test/b", {"train": "a b", "test": "a b"}),
        ("bus train truck", {None: "bus train truck"}),
        ("train/bus train/train test/train", {"train": "bus train", "test": "train"}),
        ("a/train a/test b/train b/test", {"train": "a b", "test": "a b"}),
        ("train2017 val2017", {"train": "", "valid": ""}),
        ("train2017 val2017 test2017 unlabeled2017", {"valid": "", "unlabeled2017": ""}),
        ("trainA trainB testA testB", {"trainA": "", "testB": ""}),
        ("train_images train_masks test_images", {"train_images": "", "test": ""}),
        ("train train_masks", {"train": "", "train_masks": ""}),
        ("seg_train/a seg_train/b seg_test/b seg_pred", {"train": "a b", "test": "b"}),
        ("train val valid", {"train": "", "val/": "", "valid/": ""}),
        ("train/A train/a val/a val/b", {"train": "A a", "valid": "a b"}),
        ("train eval", {"train": "", "eval": ""}),
        ("ant bee bullet_train cat test_tube", {None: "ant bee bullet_train cat test_tube"}),
        ("train/a train/b extra/b", {"train": "a b", "extra": "b"}),
        ("dev/train/a dev/train/b dev/test/a", {"train": "a b", "test": "a"}),
    ],
)
def test_splits_and_classes(pack, folders, expected):
    path = pack({f"{folder}/x.png": 1 for folder in folders.split()})
    classes = sorted(set(" ".join(expected.values()).split()))
    for split, names in expected.items():
        data = pf.open(path, split)
        assert data.classes == (classes if names else None)
        assert [classes[label] for label in data[:].get("label", ())] == names.split()


def test_several_splits_need_a_choice(pack):
    with pytest.raises(pf.DataError, match="'train', 'valid'.*split="):
        pf.open(pack({"train/a.png": 1, "val/a.png": 2}))


def test_an_image_beside_class_folders_is_named(pack, rows):
    path = pack({"a/1.png": 1, "b/2.png": 2, "stray.png": 3})
    with pytest.raises(pf.DataError, match="stray.png.*beside class folders"):
        pf.open(path)
    assert rows(pf.open(path, fields=["image"])) == {"image": [1, 2, 3]}


def test_linked_folders(write, tmp_path, rows):
    write("store", {"x/1.png": 1, "y/2.png": 2})
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train").symlink_to(tmp_path / "store")
    (tmp_path / "set/val").mkdir()
    (tmp_path / "set/val/y").symlink_to(tmp_path / "store/y")
    assert rows(pf.open(tmp_path / "set", "valid")) == {"image": [2], "label": [1]}


@pytest.mark.parametrize("wrappers", [("", ""), ("train/", ""), ("train_32x32/", "valid_32x32/")])
def test_archives_are_splits(write, rows, wrappers):
    write("set/train.zip", {f"{wrappers[0]}a/1.png": 1, f"{wrappers[0]}b/1.png": 2})
    folder = write("set/val.tgz", {f"{wrappers[1]}b/1.png": 3}).parent
    assert rows(pf.open(folder, "train")) == {"image": [1, 2], "label": [0, 1]}
    assert rows(pf.open(folder, "valid")) == {"image": [3], "label": [1]}


def test_wrappers_of_unlabelled_splits_are_not_classes(write, rows):
    write("set/train_32x32.tar", {"train_32x32/1.png": 1})
    folder = write("set/valid_32x32.tar", {"valid_32x32/1.png": 2}).parent
    assert rows(pf.open(folder, "valid")) == {"image": [2]}


def test_shards_group_members_by_key(write, rows):
    for shard in range(2):  # the same keys in both
        files = {}
        for key in 1, 0:
            n = 2 * shard + key
            files |= {f"{key}.cls": f"{n}\n", f"{key}.png": n, f"{key}.mask.png": 10 + n}
            files |= {f"{key}.depth.png": 20 + n, f"{key}.json": f'{{"caption": "c{n}"}}'}
        folder = write(f"shards/{shard}.tar", files).parent
    data = pf.open(folder)
    assert rows(data) == {
        "image": [1, 0, 3, 2],
        "depth": [21, 20, 23, 22],
        "mask": [11, 10, 13, 12],
        "label": [1, 0, 3, 2],
        "caption": ["c1", "c0", "c3", "c2"],
    }
    assert (data.fields["depth"].shape, data.fields["mask"].shape) == ((4, 5, 3), (4, 5, 1))
    assert pf.open(folder, masks=["image"]).fields["image"].shape == (4, 5, 1)


def test_a_shard_may_tell_fields_by_suffix(write, rows):
    path = write("a.tar", {"0.jpg": 1, "0.png": 2, "1.jpg": 3, "1.png": 4})
    assert rows(pf.open(path)) == {"image": [1, 3], "png": [2, 4]}


def test_the_main_image_can_be_chosen(pack, rows):
    path = pack({"0.left.png": 1, "0.right.png": 2, "1.left.png": 3, "1.right.png": 4})
    with pytest.raises(pf.DataError, match="'left', 'right'.*image="):
        pf.open(path)
    assert rows(pf.open(path, image="right")) == {"image": [2, 4], "left": [1, 3]}


def test_a_missing_second_image_is_named(pack):
    with pytest.raises(pf.DataError, match="b.png.* has no mask"):
        pf.open(pack({"a.png": 1, "a.mask.png": 2, "b.png": 3}))


@pytest.mark.parametrize(
    "names",
    ["cat.0.jpg cat.1.jpg dog.0.jpg dog.1.jpg", "a.jpg a.png", "a.old.png a.png b.png c.png"],
)
def test_dots_in_plain_names_make_no_fields(pack, rows, names):
    files = {name: i for i, name in enumerate(names.split())}
    assert rows(pf.open(pack(files))) == {"image": list(files.values())}


def test_a_second_image_does_not_take_the_place_of_the_label(pack, rows):
    data = pf.open(pack({"a.png": 1, "a.label.png": 2, "a.cls": "3"}))
    assert rows(data) == {"image": [1], "label_image": [2], "label": [3]}


def test_suffixes_in_bulk_agree_with_single_names():
    names = ["g", "a.", "png", ".png", "a.PNG", "b.JpEg", "a.png.txt", "a\x0epng", "é.tif", "x/gif"]
    assert image_suffixes(Strings.of(names)).tolist() == list(map(has_image_suffix, names))


@pytest.mark.parametrize(
    ("folders", "split", "message"),
    [
        ("images masks", None, "images, masks do not look like classes"),
        ("train/img train/seg val/img val/seg", "valid", "img, seg do not look like classes"),
        ("assets data/train/a data/test/a", None, "data/test and data/train look like splits"),
    ],
)
def test_folders_that_are_no_classes_are_not_taken_for_them(pack, folders, split, message):
    path = pack({f"{folder}/x.png": 1 for folder in folders.split()})
    with pytest.raises(pf.DataError, match=message):
        pf.open(path, split)
    assert len(pf.open(path, split, fields=["image"])) >= 2


def test_a_split_folder_by_itself_keeps_the_labels_of_the_whole(write, rows):
    root = write(
        "set", {f"{each}/x.png": 1 for each in ["train/a", "train/b", "train/c", "val/a", "val/c"]}
    )
    write("set", {"test/unknown/x.png": 1, "train/.ipynb_checkpoints/x.png": 1})
    (root / "train/aa").mkdir()
    alone, within = pf.open(root / "val"), pf.open(root, "valid")
    assert rows(alone)["label"] == rows(within)["label"] == [0, 2]
    assert alone.classes == within.classes == pf.open(root / "train").classes


@pytest.mark.parametrize(("labels", "classes"), [([-1, 1], ["a", "b"]), ([1, 0], ["b", "a"])])
def test_a_split_folder_by_itself_keeps_stated_numbers(write, rows, labels, classes):
    stated = {"labels": [["a/x.png", labels[0]], ["b/x.png", labels[1]]], "class_names": classes}
    root = write(
        "set", {"val/a/x.png": 1, "val/b/x.png": 1, "val/dataset.json": json.dumps(stated)}
    )
    data = pf.open(root / "val")
    assert (rows(data)["label"], data.classes) == (labels, classes)


def test_negative_folders_are_integers_too(pack, rows):
    assert rows(pf.open(pack({"-1/x.png": 1, "0/x.png": 1, "5/x.png": 1})))["label"] == [-1, 0, 5]


def test_an_image_of_an_unread_kind_is_not_left_out(pack):
    data = pf.open(pack({"a.png": 1, "b.HEIC": b"\0\0\0\x18ftypheic"}))
    with pytest.raises(pf.DataError, match="Cannot decode .*b.HEIC"):
        data[1]


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz"])
def test_an_archive_beside_loose_images_must_have_been_unpacked(write, suffix):
    parts = [{f"part{n}/cat.{n}00{i}.png": i for i in range(200)} for n in (1, 2)]
    for files in parts:
        files |= dict.fromkeys(files, b"\x89PNG" + random_pixels(2000).tobytes())
    root = write("set", parts[0])
    write(f"set/part1.{suffix}", parts[0])
    assert len(pf.open(root)) == 200
    write(f"set/part2.{suffix}", parts[1])
    with pytest.raises(pf.DataError, match=f"others in .*part2.{suffix}, such as cat.2000.png"):
        pf.open(root)


def test_shards_are_read_once_and_without_their_logs(write, rows):
    write("set/0.tar", {"a.png": 1})
    write("set/0.tgz", {"a.png": 1})
    assert rows(pf.open(write("set", {"0.parquet": "PAR1", "0_stats.json": "{}"}))) == {
        "image": [1]
    }


def test_splits_are_not_labelled_with_names_and_with_numbers(pack):
    files = {"train/cat/a.png": 1, "train/dog/a.png": 2, "val/a.png": 3, "val/b.png": 4}
    path = pack(files | {"val/metadata.csv": "file_name,label\na.png,0\nb.png,1"})
    with pytest.raises(pf.DataError, match="names for labels, and another numbers"):
        pf.open(path, "valid")


def test_a_table_without_suffixes_names_a_missing_image_too(pack):
    path = pack({"1.png": 1, "metadata.csv": "image_id,label\n1,0\nTotal,1\n2,1"})
    with pytest.raises(pf.DataError, match="no image 2, which line 4"):
        pf.open(path)


@pytest.mark.parametrize("spelling", ["Ét", "e\u0301t"])
def test_a_class_is_spelled_alike_in_all_splits(pack, spelling):
    folders = "train/ét", "train/z", f"val/{spelling}", "val/z"
    with pytest.raises(pf.DataError, match="Give its folders one name"):
        pf.open(pack({f"{folder}/x.png": 1 for folder in folders}), "valid")


def test_a_few_masks_do_not_become_rows(pack, rows):
    path = pack({"a.png": 1, "a.mask.png": 9, "b.png": 2, "c.png": 3})
    with pytest.raises(pf.DataError, match="b.png.* has no mask"):
        pf.open(path)
    assert rows(pf.open(path, fields=["image"])) == {"image": [1, 2, 3]}


def test_pointers_in_place_of_data_are_explained(write):
    path = write("set", {"a.parquet": "version https://git-lfs.github.com/spec/v1\n"})
    with pytest.raises(pf.DataError, match="git lfs pull"):
        pf.open(path)
