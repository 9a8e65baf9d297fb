import numpy as np
import pytest
from recipes.oracles import adm_crop, adm_resize, copy, divided, draws, photos, plain, samples
from support import joined, random_pixels, save_image

import pixfeed as pf

FOLDERS = "2", "10", "a", "a-b"


@pytest.fixture
def root(real, tmp_path):
    for i, path in enumerate(photos(real)):
        copy(path, tmp_path / FOLDERS[i % 4] / f"n{i % 3}_{i:02}{path.suffix}")
    return tmp_path


def paths_of(root):
    return sorted(root.glob("*/*"), key=lambda path: path.parts)


@pytest.mark.parametrize("name", ["adm/imagenet", "dit/imagenet"])
@pytest.mark.parametrize("size", [64, 256])
def test_central_crops_are_the_originals(root, name, size):
    paths, flips = paths_of(root), set()
    for sample in samples(pf.recipe(name, root, size=size, batch_size=6), 4):
        path = paths[sample["index"]]
        [(*_, mirrored)] = draws(sample["image"], divided(adm_crop(plain(path), size)))
        flips.add(mirrored)
        by_folder = ["10", "2", "a", "a-b"].index(path.parent.name)
        assert sample["label"] == (int(path.name[1]) if name == "adm/imagenet" else by_folder)
        assert sample["label"].dtype == np.int64
    assert flips == {False, True}


def test_adms_random_crop(root):
    paths, seen = paths_of(root), []
    scaled = [{side: divided(adm_resize(plain(p), side)) for side in range(24, 31)} for p in paths]
    loader = pf.recipe("adm/imagenet", root, size=24, random_crop=True, batch_size=12)
    for sample in samples(loader, 8):
        sides = scaled[sample["index"]].items()
        found = [(side, *each) for side, whole in sides for each in draws(sample["image"], whole)]
        seen.append(found[0])
    sides, tops, lefts, flips = map(set, zip(*seen, strict=True))
    assert (sides, flips) == (set(range(24, 31)), {False, True})
    assert min(len(tops), len(lefts)) > 6


def test_dit_drops_the_short_batch_and_adm_never_ends(root):
    assert [len(it["index"]) for it in pf.recipe("dit/imagenet", root, batch_size=5)] == [5, 5]
    batches = zip(range(4), pf.recipe("adm/imagenet", root, size=8, batch_size=5), strict=False)
    assert [len(batch["index"]) for _, batch in batches] == [5] * 4


@pytest.mark.parametrize(
    ("name", "options"),
    [("dit/imagenet", {}), ("adm/imagenet", {"random_crop": True, "class_cond": False})],
)
def test_a_root_with_splits_is_not_taken_for_two_classes(tmp_path, name, options):
    pixels = random_pixels(4, 8, 8, 3)
    for place, each in zip(["train/a", "train/b", "val/a", "val/b"], pixels, strict=True):
        save_image(tmp_path / place / "0.png", each)
    assert len(pf.recipe(name, tmp_path, size=8, **options).dataset) == 2
    for root in tmp_path, tmp_path / "val":
        valid = joined(pf.recipe(name, root, "valid", size=8, **options))
        np.testing.assert_array_equal(valid["image"], list(map(divided, pixels[2:])))
    with pytest.raises(pf.DataError, match="no folder for the split 'test'"):
        pf.recipe(name, tmp_path, "test")


def test_a_class_may_be_named_train(tmp_path):
    for name in "bus", "train":
        save_image(tmp_path / name / "0.png", random_pixels(8, 8, 3))
    assert pf.recipe("dit/imagenet", tmp_path).dataset.classes == ["bus", "train"]


@pytest.mark.parametrize(("stem", "problem"), [("val_{}", "one class 'val'"), ("{}", "class each")])
def test_adm_warns_of_names_that_tell_no_class(tmp_path, stem, problem):
    for number in range(3):
        save_image(tmp_path / f"{stem.format(number)}.png", random_pixels(8, 8, 3))
    with pytest.warns(pf.DataWarning, match=f"{problem}.*class_cond=False"):
        pf.recipe("adm/imagenet", tmp_path)
    assert "label" not in pf.recipe("adm/imagenet", tmp_path, class_cond=False).at(0)


def test_the_torchvision_layout_has_imagefolders_classes_and_order(tmp_path):
    names = ["10/z.png", "10/a/0.png", "2/0.png", "a/0.png", "a-b/0.png"]
    for name in names:
        save_image(tmp_path / name, random_pixels(8, 8, 3))
    data = pf.open(tmp_path, layout="torchvision")
    assert data.names[:].tolist() == names
    assert (data.classes, data["label"].tolist()) == (["10", "2", "a", "a-b"], [0, 0, 1, 2, 3])
    assert list(pf.open(tmp_path, layout="torchvision", fields=["label"]).fields) == ["label"]
    save_image(tmp_path / "loose.png", random_pixels(8, 8, 3))
    with pytest.raises(pf.DataError, match="loose.png lies directly in"):
        pf.open(tmp_path, layout="torchvision")


def test_roots_that_would_give_wrong_classes(tmp_path):
    for name in "set/img_train/a/0.png", "set/img_train/b/0.png", "set/img_val/a/0.png":
        save_image(tmp_path / name, random_pixels(8, 8, 3))
    with pytest.warns(pf.DataWarning, match="the one class 'set'"):
        pf.recipe("dit/imagenet", tmp_path)
    with pytest.raises(pf.DataError, match="such as img_train, seem to be splits"):
        pf.recipe("dit/imagenet", tmp_path / "set")
    assert len(pf.recipe("dit/imagenet", tmp_path / "set/img_val").dataset) == 1
    np.save(tmp_path / "images.npy", random_pixels(4, 8, 8, 3))
    with pytest.raises(pf.DataError, match="has no class folders"):
        pf.recipe("dit/imagenet", tmp_path / "images.npy")


def test_a_random_crop_cannot_be_cached():
    with pytest.raises(ValueError, match="Leave out cache="):
        pf.recipe("adm/imagenet", "imagenet", random_crop=True, cache=True)
