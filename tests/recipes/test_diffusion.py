import io
import sys
import zipfile

import numpy as np
import pytest
from formats.records.writer import write_records
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

PIXELS = random_pixels(140, 32, 32, 3)
LABELS = np.arange(140) // 14
IDS = [f"n{7 * i:08}" for i in range(1000)]
NAMES = [f"thing {i}, kind of {i}" for i in range(1000)]


def class_folders(root, names, pixels=PIXELS):
    for row, name in enumerate(names):
        save_image(root / str(name) / f"{row:04}.png", pixels[row])
    return root


def jpeg(seed, side=64):
    stream = io.BytesIO()
    image = Image.fromarray(random_pixels(4, 4, 3, seed=seed)).resize((side, side))
    image.convert("L" if seed == 3 else "RGB").save(stream, "JPEG")
    return stream.getvalue()


def records(path, labels, side=64):
    write_records(path, [{"image_raw": jpeg(label, side), "label": label} for label in labels])
    return path.parent


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def flips_in(batch, pixels):
    """Which samples are mirrored, once all are found to be scaled and noised properly."""
    scaled = pixels / 127.5 - 1
    flipped = np.abs(batch["image"] - scaled).max((1, 2, 3)) > 1e-6
    clean = np.where(flipped[:, None, None, None], scaled[:, :, ::-1], scaled)
    np.testing.assert_allclose(batch["image"], clean, rtol=0, atol=1e-6)
    f = np.cos((np.arange(1001) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2
    kept = np.cumprod(1 - np.minimum(1 - f[1:] / f[:-1], 0.999))[batch["t"], None, None, None]
    noisy = np.sqrt(kept) * clean + np.sqrt(1 - kept) * batch["noise"]
    np.testing.assert_allclose(batch["noisy"], noisy, rtol=0, atol=2e-6)
    np.testing.assert_array_equal(batch["target"], batch["noise"])
    assert abs(batch["noise"].std() - 1) < 0.05
    return flipped


@pytest.fixture(autouse=True)
def no_timm(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)


def test_cifar(tmp_path):
    loader = pf.recipe("diffusion/cifar10", class_folders(tmp_path, LABELS))
    [batch] = loader
    assert batch["image"].shape == (128, 32, 32, 3)
    assert 40 < flips_in(batch, PIXELS[batch["index"]]).sum() < 88
    np.testing.assert_array_equal(batch["label"], LABELS[batch["index"]], strict=True)
    assert batch["t"].max() > 900
    assert loader.dataset.classes[6:] == ["frog", "horse", "ship", "truck"]
    assert_same(pf.recipe("diffusion/cifar10", tmp_path, cache=True).at(0), batch)


@pytest.mark.parametrize("names", [(3, 8), ("03", "08"), ("cat", "ship")])
def test_a_class_keeps_its_number_when_others_are_missing(tmp_path, names):
    data = pf.recipe("diffusion/cifar10", class_folders(tmp_path, names)).dataset
    assert data[:]["label"].tolist() == [3, 8]
    assert len(data.classes) == 10


def test_real_cifar_images(real):
    loader = pf.recipe("diffusion/cifar10", real / "cifar10-png.zip")
    batch = loader.at(0)
    with zipfile.ZipFile(real / "cifar10-png.zip") as archive:
        names = np.array(sorted(n for n in archive.namelist() if n[-4:] == ".png"))[batch["index"]]
        flips_in(batch, np.stack([decoded(archive.read(name)) for name in names]))
    assert [loader.dataset.classes[n] for n in batch["label"]] == [n.split("/")[0] for n in names]


def test_other_splits_are_whole_and_unmirrored(tmp_path):
    class_folders(tmp_path, ["test/0", "test/1", "test/2", "train/0", "train/1"])
    assert len(pf.recipe("diffusion/cifar10", tmp_path).dataset) == 2
    [batch] = pf.recipe("diffusion/cifar10", tmp_path, "test")
    assert not flips_in(batch, PIXELS[:3]).any()
    with pytest.raises(pf.DataError, match="no split 'valid'. It has 'test', 'train'"):
        pf.recipe("diffusion/cifar10", tmp_path, "valid")


def test_imagenet_is_shuffled_across_shards_with_labels_from_zero(tmp_path):
    labels = np.array([*range(1, 22), *range(980, 1001)])
    records(tmp_path / "shard-0", labels[:21].tolist())
    records(tmp_path / "shard-1", labels[21:].tolist())
    loader = pf.recipe("diffusion/imagenet64", tmp_path, batch_size=20)
    assert set(loader.at(0)["label"] < 500) == {True, False}
    epoch = joined(loader)
    assert len(epoch["label"]) == 40
    np.testing.assert_array_equal(epoch["label"], labels[epoch["index"]] - 1)
    assert flips_in(epoch, np.stack([decoded(jpeg(n + 1)) for n in epoch["label"]])).any()
    assert loader.dataset.classes is None
    assert len(pf.recipe("diffusion/imagenet64", tmp_path / "*-1").dataset) == 21


@pytest.mark.parametrize("form", ["{name}", "{id} {name}", "{id}\t{name}", "{id} 17 {name}"])
def test_class_names_from_a_file(tmp_path, form):
    lines = [form.format(id=key, name=name) for key, name in zip(IDS, NAMES, strict=True)]
    (tmp_path / "names").write_text("\r\n".join(lines[::-1] if "id" in form else lines) + "\n\n")
    root = records(tmp_path / "data/records", [1, 2])
    for classes in tmp_path / "names", NAMES:
        assert pf.recipe("diffusion/imagenet64", root, classes=classes).dataset.classes == NAMES


@pytest.mark.parametrize(
    "keys", [range(1000), map(str, range(1000)), IDS], ids=["int", "str", "id"]
)
def test_class_names_from_a_dict(tmp_path, keys):
    classes = dict(reversed(list(zip(keys, NAMES, strict=True))))
    root = records(tmp_path / "records", [1, 2])
    assert pf.recipe("diffusion/imagenet64", root, classes=classes).dataset.classes == NAMES


def test_class_names_from_timm_which_is_not_imported(tmp_path, monkeypatch):
    folder = tmp_path / "timm/data/_info"
    folder.mkdir(parents=True)
    (tmp_path / "timm/__init__.py").write_text("raise RuntimeError")
    monkeypatch.delitem(sys.modules, "timm")
    monkeypatch.syspath_prepend(tmp_path)
    root = records(tmp_path / "data/records", [1, 2])
    assert pf.recipe("diffusion/imagenet64", root).dataset.classes is None

    (folder / "imagenet_synsets.txt").write_text("\n".join(IDS))
    lemmas = [f"{key}\t{name}\n" for key, name in zip(IDS, NAMES, strict=True)]
    (folder / "imagenet_synset_to_lemma.txt").write_text("".join(["n00000001\tother\n", *lemmas]))
    assert pf.recipe("diffusion/imagenet64", root).dataset.classes == NAMES


def test_wrong_class_names(tmp_path):
    root, path = records(tmp_path / "data/records", [1, 2]), tmp_path / "names"
    for classes, error, message in [
        (path, pf.DataError, "Cannot read .*names"),
        (tmp_path, pf.DataError, "Cannot read"),
        (NAMES[1:], ValueError, "999 names"),
        (dict(enumerate(NAMES, 1)), ValueError, "no name for the label 0"),
        (1000, TypeError, "a path or a list"),
    ]:
        with pytest.raises(error, match=message):
            pf.recipe("diffusion/imagenet64", root, classes=classes)
    for lines, message in (["background", *NAMES], "1,001 lines"), (["n01440764 a"] * 1000, "ids"):
        path.write_text("\n".join(lines))
        with pytest.raises(pf.DataError, match=message):
            pf.recipe("diffusion/imagenet64", root, classes=path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("cifar10", lambda root: None, "data is missing.*toronto"),
        ("cifar10", lambda root: class_folders(root, [1, 10]), "0001.png has the label 10"),
        ("cifar10", lambda root: class_folders(root, ["cat", "cow"]), "the class 'cow'"),
        ("cifar10", lambda root: class_folders(root, ["", ""]), "no class for each image"),
        ("cifar10", lambda root: class_folders(root, [0, 1], PIXELS[:, :8]), r"\(8, 32, 3\)"),
        ("imagenet64", lambda root: None, "data is missing.*image-net.org"),
        ("imagenet64", lambda root: records(root / "a", [5, 0]), "label 0, but .* 1 to 1000"),
        ("imagenet64", lambda root: records(root / "a", [5, 1001]), "label 1001"),
        ("imagenet64", lambda root: records(root / "a", [5], 32), r"\(32, 32, 3\).*\(64, 64, 3\)"),
    ],
)
def test_other_data_is_refused(tmp_path, name, write, message):
    write(tmp_path / "data")
    with pytest.raises(pf.DataError, match=message):
        pf.recipe(f"diffusion/{name}", tmp_path / "data")
    with pytest.raises(ValueError, match="needs root="):
        pf.recipe(f"diffusion/{name}")
