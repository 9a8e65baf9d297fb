import gzip
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from published import write_cifar10, write_dsprites, write_idx
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._catalog.recipes import wae

FASHION = Path("/usr/share/datasets/fashion-mnist")
POINTS = "gmm", "circle_gmm"


def everything(name, root=None, split="train", **options):
    return joined(pf.recipe(f"wae/{name}", root, split, shuffle=False, **options))


def shuffled(array):
    """In place and seeded anew for each array, as the original does it."""
    array = array.copy()
    np.random.RandomState(123).shuffle(array)
    return array


def assert_scaled(found, pixels, symmetric):
    assert found.dtype == np.float32
    assert found.shape[:3] == pixels.shape[:3]
    expected = (np.arange(256) / 255 - 0.5) * 2 if symmetric else np.arange(256) / 255
    assert np.abs(found - expected.astype("f4")[pixels].reshape(found.shape)).max() < 1e-6


def assert_splits(name, root, images, labels, tail, is_symmetric, **options):
    images = shuffled(images)
    for split, rows in ("train", slice(-tail)), ("test", slice(-tail, None)):
        batch = everything(name, root, split, **options)
        assert_scaled(batch["image"], images[rows], is_symmetric)
        if labels is not None:
            np.testing.assert_array_equal(batch["label"], shuffled(labels)[rows])


def write_digits(root, train=50, test=10, suffix=""):
    images, labels = random_pixels(train + test, 28, 28), random_pixels(train + test) % 10
    write_idx(root, "train", images[:train], labels[:train], suffix)
    write_idx(root, "t10k", images[train:], labels[train:], suffix)
    return images, labels


@pytest.mark.parametrize(("name", "suffix"), [("mnist", ""), ("zalando", ".gz")])
@pytest.mark.parametrize("symmetric", [False, True])
def test_idx_files(tmp_path, name, suffix, symmetric):
    images, labels = write_digits(tmp_path, suffix=suffix)
    assert_splits(name, tmp_path, images, labels, 7, symmetric, held_out=7, symmetric=symmetric)


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is absent")
def test_the_real_zalando():
    def read(name, header):
        files = (FASHION / f"{stem}-{name}-ubyte.gz" for stem in ("train", "t10k"))
        content = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(content, np.uint8)

    images, labels = read("images-idx3", 16).reshape(70_000, 28, 28, 1), read("labels-idx1", 8)
    assert_splits("zalando", FASHION, images, labels, 10_000, False)
    first = pf.recipe("wae/zalando", FASHION).dataset[:5]["image"]
    np.testing.assert_array_equal(first, images[[21971, 16953, 48447, 42344, 4376]])


@pytest.mark.filterwarnings("error")
def test_the_two_mnists_are_told_apart(tmp_path):
    firsts = {"MNIST": ("5041921314", "7210414959"), "FashionMNIST": ("9003027255", "9211614657")}
    for folder, labels in firsts.items():
        for stem, first in zip(("train", "t10k"), labels, strict=True):
            write_idx(
                tmp_path / folder / "raw", stem, random_pixels(10, 28, 28), [*map(int, first)]
            )
    assert pf.recipe("wae/mnist", tmp_path, held_out=1).dataset.classes[9] == "9"
    assert pf.recipe("wae/zalando", tmp_path, held_out=1).dataset.classes[9] == "Ankle boot"
    with pytest.warns(UserWarning, match="is mnist, but the recipe is meant for fashion-mnist"):
        pf.recipe("wae/zalando", tmp_path / "MNIST/raw", held_out=1)
    with pytest.warns(UserWarning, match="is fashion-mnist, but the recipe is meant for mnist"):
        loader = pf.recipe("progan/mnist", tmp_path / "FashionMNIST/raw")
    assert loader.dataset.classes[9] == "Ankle boot"


def test_the_orders_are_the_recorded_ones():
    assert wae._numpy_order(70_000)[:5].tolist() == [21971, 16953, 48447, 42344, 4376]
    assert wae._numpy_order(60_000)[:5].tolist() == [29561, 26640, 24498, 24594, 24249]
    numbers = wae._python2_order(202_599) + 1  # as Python 2.7 gave them
    assert numbers[:5].tolist() == [174314, 9461, 16555, 86072, 124490]
    assert numbers[-20_000:][:3].tolist() == [114573, 19652, 28907]


def test_cifar10(tmp_path):
    assert_splits("cifar10", tmp_path, *write_cifar10(tmp_path, rows=180), 1000, False)
    (tmp_path / "data_batch_3").unlink()
    with pytest.raises(pf.DataError, match="data_batch_3 is missing"):
        pf.recipe("wae/cifar10", tmp_path)


def test_dsprites(tmp_path):
    images, _ = write_dsprites(tmp_path / "dsprites.npz", 30)
    np.savez_compressed(tmp_path / "dsprites.npz", imgs=images)
    assert_splits("dsprites", tmp_path, images * 255, None, 4, False, held_out=4)
    (tmp_path / "dsprites.npz").rename(tmp_path / "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz")
    with pytest.raises(pf.DataError, match="30 rows, too few to hold out 10,000.*held_out="):
        pf.recipe("wae/dsprites", tmp_path)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_grassli(tmp_path, dtype):
    images = random_pixels(12, 64, 64, 3)
    np.save(tmp_path / "grassli.npy", images.astype(dtype))
    assert_splits("grassli", tmp_path, images, None, 5, True, held_out=5)
    with pytest.raises(pf.DataError, match="too few to hold out 5,000"):
        pf.recipe("wae/grassli", tmp_path)
    np.save(tmp_path / "grassli.npy", images / 255)
    with pytest.raises(pf.DataError, match="reach only 1"):
        pf.recipe("wae/grassli", tmp_path)
    stray = images.astype(dtype.replace("uint8", "int16"))
    stray[7, 5, 5] = 256
    np.save(tmp_path / "grassli.npy", stray)
    with pytest.raises(pf.DataError, match="from 0 to 255, but row 7 has 256"):
        everything("grassli", tmp_path, held_out=0)
    np.save(tmp_path / "grassli.npy", images[:, :32])
    with pytest.raises(pf.DataError, match=r"are \(32, 64, 3\)"):
        pf.recipe("wae/grassli", tmp_path)


def test_guitars(tmp_path):
    folder, upside_down = tmp_path / "thomann", Image.Exif()
    upside_down[0x0112] = 3  # which the original ignores
    names = ["10.jpg", "9.jpg", "B.jpg", "a.jpg", "b.jpg"]
    for seed, name in enumerate([*names, ".hidden.jpg", "logo.png", "old/c.jpg"]):
        save_image(folder / name, random_pixels(128, 128, 3, seed=seed), exif=upside_down)
    images = shuffled(np.stack([Image.open(folder / name) for name in names]))
    assert_scaled(everything("guitars", tmp_path)["image"], images, True)
    batch = everything("guitars", tmp_path, symmetric=False, cache=True)
    assert_scaled(batch["image"], images, False)


def write_faces(folder, count):
    for number in range(1, count + 1):
        save_image(folder / f"{number:06}.jpg", random_pixels(218, 178, 3, seed=number))


@pytest.mark.parametrize("crop", ["closecrop", "resizecrop"])
def test_celeba(tmp_path, crop):
    def prepared(number):
        face = Image.open(tmp_path / f"{number:06}.jpg")
        if crop == "closecrop":
            return face.crop((19, 39, 159, 179)).resize((64, 64), Image.LANCZOS)
        return face.resize((64, 78), Image.LANCZOS).crop((0, 7, 64, 71))

    write_faces(tmp_path, 12)
    options = {"crop": crop, "cache": True} if crop == "resizecrop" else {}
    numbers = wae._python2_order(12) + 1
    for split, expected in ("train", numbers[:-3]), ("test", numbers[-3:]):
        batch = everything("celebA", tmp_path, split, held_out=3, **options)
        np.testing.assert_array_equal(batch["file_number"], expected)
        assert_scaled(batch["image"], np.stack([prepared(n) for n in expected]), True)


@pytest.mark.parametrize(("name", "own"), [("wae/celebA", {"held_out": 1}), ("progan/celeba", {})])
def test_celeba_without_its_last_files_gets_a_warning(tmp_path, monkeypatch, name, own):
    monkeypatch.setattr(wae.celeba, "IMAGES", 4)
    write_faces(tmp_path, 3)
    with pytest.warns(UserWarning, match="gives 3 rows where the published data has 4"):
        pf.recipe(name, tmp_path, **own)


def test_celeba_holds_out_20000(tmp_path):
    write_faces(tmp_path, 1)
    for number in range(2, 20_003):
        os.link(tmp_path / "000001.jpg", tmp_path / f"{number:06}.jpg")
    assert len(pf.recipe("wae/celebA", tmp_path).dataset) == 2
    (tmp_path / "000003.jpg").unlink()
    with pytest.raises(pf.DataError, match="lacks 000003.jpg"):
        pf.recipe("wae/celebA", tmp_path)


@pytest.mark.parametrize("side_by_side", [True, False])
def test_mnist3_draws_from_both_files(tmp_path, side_by_side):
    images, labels = write_digits(tmp_path)
    rows = {image.tobytes(): row for row, image in enumerate(images)}
    options = {} if side_by_side else {"side_by_side": False}
    batch = everything("mnist3", tmp_path, rows=400, **options)
    assert batch["image"].shape[1:] == ((28, 84, 1) if side_by_side else (28, 28, 3))
    pixels = np.rint((batch["image"] + 1) * 127.5).astype(np.uint8)
    thirds = np.split(pixels, 3, axis=2 if side_by_side else 3)
    sources = np.array([[rows[digit.tobytes()] for digit in third] for third in thirds])
    np.testing.assert_array_equal(batch["label"], [100, 10, 1] @ labels[sources])
    assert set(sources.flat) == set(range(60))
    assert len(pf.recipe("wae/mnist3", tmp_path).dataset) == 160_000


def edit_between(digit, edited):
    if np.array_equal(edited, 255 - digit):
        return "inverted"
    padded = np.pad(digit, 7)
    for down, right in (0, 1), (0, -1), (1, 0), (-1, 0):
        for n in range(3, 8):
            if np.array_equal(edited, np.roll(padded, (n * down, n * right), (0, 1))[7:-7, 7:-7]):
                return down, right
    assert 0.18 < np.std(edited / 255 - digit / 255) < 0.26  # 0.25, less what is clipped
    return "noisy"


def test_mnist_mod_edits_the_digits_of_its_own_split(tmp_path):
    images, labels = map(shuffled, write_digits(tmp_path))
    for split, own, rows in ("train", slice(50), 300), ("test", slice(50, 60), 10_000):
        batch = everything("mnist_mod", tmp_path, split, rows=300)
        assert batch["image"].shape == (rows, 28, 28, 1)
        np.testing.assert_array_equal(batch["label"], np.resize(labels[own], rows))
        edited = np.rint(batch["image"][:300, ..., 0] * 255)
        edits = list(map(edit_between, np.resize(images[own], edited.shape), edited))
        assert len(set(edits)) == 6
        assert min(map(edits.count, set(edits))) > 25
    assert len(pf.recipe("wae/mnist_mod", tmp_path).dataset) == 10_000


ANGLES = 2 * np.pi * np.arange(8) / 8


@pytest.mark.parametrize(
    ("name", "options", "rows", "means", "variance"),
    [
        ("gmm", {}, 10_000, np.random.RandomState(66).uniform(-15, 15, (5, 2)), 1.5),
        (
            "gmm",
            {"rows": 6_000, "data_seed": 821, "modes": 3, "dim": 3, "extent": 8},
            6_000,
            np.random.RandomState(821).uniform(-8, 8, (3, 3)),
            8 / 8 ** (2 / 3),
        ),
        ("circle_gmm", {}, 2_560, 15 * np.stack([np.sin(ANGLES), np.cos(ANGLES)], 1), 0.01),
    ],
)
def test_mixtures(name, options, rows, means, variance):
    batch = everything(name, **options)
    noise = (batch["point"] - means[batch["label"]]) / variance**0.5
    assert len(noise) == rows
    np.testing.assert_allclose(np.bincount(batch["label"]), rows / len(means), rtol=0.2)
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(means.shape[1]), atol=0.1)
    with pytest.raises(ValueError, match="Leave symmetric= out"):
        pf.recipe(f"wae/{name}", symmetric=True)


def test_batches_and_global_state(tmp_path):
    write_digits(tmp_path, 10_000, 150)
    write_faces(tmp_path / "faces", 3)
    before = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    train, test = (pf.recipe("wae/mnist", tmp_path, split) for split in ("train", "test"))
    pf.recipe("wae/celebA", tmp_path / "faces", held_out=1)
    assert [len(batch["index"]) for batch in train] == [100, 50]
    assert train.at(0)["index"].tolist() != test.at(0)["index"].tolist() == list(range(100))
    assert_same(pickle.loads(pickle.dumps(test.dataset))[:9], test.dataset[:9])
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before  # noqa: NPY002


@pytest.mark.parametrize("name", [name for name in wae.RECIPES if name not in POINTS])
def test_missing_files(tmp_path, name):
    with pytest.raises(ValueError, match="needs root="):
        pf.recipe(f"wae/{name}")
    with pytest.raises(pf.DataError, match=f"{tmp_path}/.* is missing"):
        pf.recipe(f"wae/{name}", tmp_path)


def test_missing_labels(tmp_path):
    write_digits(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(pf.DataError, match="t10k-labels-idx1-ubyte.gz is missing"):
        pf.recipe("wae/mnist", tmp_path)


@pytest.mark.parametrize(
    ("name", "split"),
    [("mnist", "valid"), *((name, "test") for name in ("mnist3", "guitars", *POINTS))],
)
def test_splits_that_the_original_lacks(tmp_path, name, split):
    write_digits(tmp_path)
    with pytest.raises(ValueError, match=f"one of 'train'.* not '{split}'"):
        pf.recipe(f"wae/{name}", tmp_path, split)
