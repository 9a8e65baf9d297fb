import os
import pickle

import numpy as np
import pytest
from PIL import Image
from published import write_cifar_batch
from support import joined, random_pixels, save_image

import pixfeed as pf

CIFAR = random_pixels(5060, 32, 32, 3)
LABELS = np.random.default_rng(1).integers(0, 10, len(CIFAR))


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """5,050 training rows and 10 test rows."""
    folder = tmp_path_factory.mktemp("vdvae") / "cifar-10-batches-py"
    folder.mkdir()
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        rows = slice(1010 * i, 1010 * i + 1010)
        write_cifar_batch(folder / name, CIFAR[rows], labels=LABELS[rows])
    (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": list("abcdefghij")}, 2))
    return folder.parent


def sparse(path, rows, side, filled):
    """An array that is black, and takes no room, but for an image of its own in those rows."""
    array = np.lib.format.open_memmap(path, "w+", np.uint8, (rows, side, side, 3))
    for row in filled:
        array[row] = random_pixels(side, side, 3, seed=row)
    return array


def assert_prepared(batch, pixels, mean, std, target=None):
    target = pixels if target is None else target
    assert batch["image"].dtype == batch["target"].dtype == np.float32
    np.testing.assert_allclose(batch["image"], (pixels - mean) / std, rtol=0, atol=1e-6)
    np.testing.assert_allclose(batch["target"], (target - 127.5) / 127.5, rtol=0, atol=2e-7)


def test_cifar_is_split_as_by_scikit_learn(cifar):
    train_test_split = pytest.importorskip("sklearn.model_selection").train_test_split
    train, valid = train_test_split(np.arange(5050), test_size=5000, random_state=11172018)
    for split, rows in ("train", train), ("valid", valid), ("test", np.arange(5050, 5060)):
        data = pf.recipe("vdvae/cifar10", cifar, split).dataset
        np.testing.assert_array_equal(data[:]["image"], CIFAR[rows])
        np.testing.assert_array_equal(data[:]["label"], LABELS[rows])
        assert data.classes == list("abcdefghij")


def test_training_is_shuffled_and_drops_the_last_batch(cifar):
    loader = pf.recipe("vdvae/cifar10", cifar)
    assert [len(batch["image"]) for batch in loader] == [16, 16, 16]
    epoch = joined(loader)
    assert list(epoch["index"]) != sorted(epoch["index"])
    assert_prepared(epoch, loader.dataset[epoch["index"]]["image"], 120.63838, 64.16736)


def test_evaluation_sees_each_image_once_on_any_number_of_ranks(cifar):
    options = {"batch_size": 2, "world_size": 3}
    ranks = [pf.recipe("vdvae/cifar10", cifar, "test", rank=r, **options) for r in range(3)]
    seen = joined(batch for step in zip(*ranks, strict=True) for batch in step)
    real = {name: values[~seen["padding"]] for name, values in seen.items()}
    assert_prepared(real, CIFAR[5050:], 120.63838, 64.16736)
    np.testing.assert_array_equal(real["label"], LABELS[5050:])


def test_channels_stay_last_for_torch(cifar):
    pytest.importorskip("torch")
    batch = pf.recipe("vdvae/cifar10", cifar, to="torch").at(0)
    assert batch["image"].shape == batch["target"].shape == (16, 32, 32, 3)


def test_the_published_split_of_cifar(tmp_path):
    """At full size, with the row numbers as labels."""
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    for i in range(5):
        content = {"data": np.zeros((10_000, 3072), np.uint8)}
        content["labels"] = list(range(10_000 * i, 10_000 * i + 10_000))
        (folder / f"data_batch_{i + 1}").write_bytes(pickle.dumps(content))
    train, valid = (pf.recipe("vdvae/cifar10", tmp_path, s).dataset for s in ("train", "val"))
    assert (len(train), len(valid)) == (45_000, 5_000)
    assert valid[:5]["label"].tolist() == [38899, 48321, 12222, 16844, 47067]
    assert train[:3]["label"].tolist() == [28062, 8836, 24693]


@pytest.mark.parametrize(("side", "mean", "size"), [(32, 116.2373, 8), (64, 115.92961967, 4)])
def test_imagenet(tmp_path, side, mean, size):
    order = np.random.RandomState(42).permutation(1_281_149)
    parts = {"train": order[:-5000], "valid": order[-5000:]}
    filled = [row for rows in parts.values() for row in (*rows[:size], rows[-1])]
    array = sparse(tmp_path / f"imagenet{side}-train.npy", len(order), side, filled)
    for split, rows in parts.items():
        loader = pf.recipe(f"vdvae/imagenet{side}", tmp_path, split, shuffle=False)
        assert len(loader.dataset) == len(rows)
        assert_prepared(loader.at(0), array[rows[:size]], mean, 69.37404)
        np.testing.assert_array_equal(loader.dataset[-1]["image"], array[rows[-1]])

    test = sparse(tmp_path / f"imagenet{side}-valid.npy", 11, side, range(11))
    batches = pf.recipe(f"vdvae/imagenet{side}", tmp_path, "test")
    assert_prepared(joined(batches), test, mean, 69.37404)


def test_ffhq256_has_the_published_split_and_a_target_of_five_bits(tmp_path):
    train, valid = [6628, 2777, 7414, 63950, 44249], [46264, 66061, 27279, 32644, 12003]
    array = sparse(tmp_path / "ffhq-256.npy", 70_000, 256, train + valid)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    for split, rows, count in (
        ("train", train, 63_000),
        ("valid", valid, 7000),
        ("test", valid, 7000),
    ):
        loader = pf.recipe("vdvae/ffhq256", tmp_path, split, shuffle=False, batch_size=5)
        assert len(loader.dataset) == count
        cut = np.floor(array[rows] / 8) * 8
        assert_prepared(loader.at(0), array[rows], 112.8666757481, 69.84780273, cut)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    assert os.listdir(tmp_path) == ["ffhq-256.npy"]


@pytest.mark.parametrize("cache", [False, True])
def test_ffhq1024_has_constants_in_units_of_one(tmp_path, cache_folder, cache):
    pixels = random_pixels(3, 1024, 1024, 4)  # alpha is ignored, as by Pillow's convert
    for name, image in zip(
        ("train/0/00000", "train/0/00001", "valid/0/65000"), pixels, strict=True
    ):
        save_image(tmp_path / f"ffhq1024/{name}.png", image, compress_level=0)
    for split, rows in ("train", [0, 1]), ("valid", [2]), ("test", [2]):
        batch = joined(pf.recipe("vdvae/ffhq1024", tmp_path, split, shuffle=False, cache=cache))
        unit = pixels[rows, ..., :3] / 255
        assert batch.keys() == {"image", "target", "index", "padding"}
        assert np.abs(batch["image"] - (unit - 0.4387) / 0.2743).max() < 1e-6
        assert np.abs(batch["target"] - (unit - 0.5) * 2).max() < 1e-6
    assert any(path.is_file() for path in cache_folder.rglob("*")) == cache


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        ("cifar10", "train", "cifar-10-batches-py is missing.*toronto"),
        ("imagenet32", "valid", "imagenet32-train.npy is missing.*setup_imagenet.sh"),
        ("imagenet64", "test", "imagenet64-valid.npy is missing.*valid_64x64.tar"),
        ("ffhq256", "test", "ffhq-256.npy is missing.*https://"),
        ("ffhq1024", "test", "ffhq1024/valid is missing.*ffhq-dataset"),
    ],
)
def test_a_missing_file_is_named_with_its_source(tmp_path, name, split, message):
    with pytest.raises(pf.DataError, match=message):
        pf.recipe(f"vdvae/{name}", tmp_path, split)


@pytest.mark.parametrize("lacking", [1, 3, 5])
def test_a_missing_batch_of_cifar_is_noticed(cifar, tmp_path, lacking):
    for name in (f"data_batch_{number}" for number in range(1, 6) if number != lacking):
        (tmp_path / name).symlink_to(cifar / "cifar-10-batches-py" / name)
    with pytest.raises(pf.DataError, match=f"data_batch_{lacking} is missing"):
        pf.recipe("vdvae/cifar10", tmp_path)


def test_wrong_files_and_arguments(tmp_path):
    with pytest.raises(ValueError, match="needs root="):
        pf.recipe("vdvae/cifar10")
    with pytest.raises(ValueError, match="split must be one of 'train', 'valid', 'test'"):
        pf.recipe("vdvae/cifar10", tmp_path, "extra")
    sparse(tmp_path / "imagenet32-train.npy", 5000, 32, [])
    with pytest.raises(pf.DataError, match="5,000 rows, too few to hold out VDVAE's 5,000"):
        pf.recipe("vdvae/imagenet32", tmp_path, "valid")
    with pytest.raises(pf.DataError, match="is a file. Give the folder"):
        pf.recipe("vdvae/imagenet32", tmp_path / "imagenet32-train.npy", "test")
    sparse(tmp_path / "imagenet64-valid.npy", 5, 32, [])
    with pytest.raises(pf.DataError, match=r"valid.npy are uint8 \(32, 32, 3\).*\(64, 64, 3\)"):
        pf.recipe("vdvae/imagenet64", tmp_path, "test")
    np.save(tmp_path / "imagenet32-valid.npy", np.zeros((5, 32, 32, 3), np.float32))
    with pytest.raises(pf.DataError, match="are float32"):
        pf.recipe("vdvae/imagenet32", tmp_path, "test")
    (tmp_path / "ffhq1024/train").mkdir(parents=True)
    for side in 1024, 512:
        Image.new("RGB", (side, side)).save(tmp_path / f"ffhq1024/train/{side}.png")
    with pytest.raises(pf.DataError, match="differ in size"):
        pf.recipe("vdvae/ffhq1024", tmp_path)


@pytest.mark.parametrize(
    ("name", "file", "side", "rows", "message"),
    [
        ("imagenet32", "imagenet32-valid.npy", 32, 50_000, "has 49,999.*Chrabaszcz's edition"),
        ("ffhq256", "ffhq-256.npy", 256, 69_999, "69,999 rows .* has 70,000"),
    ],
)
def test_a_copy_of_nearly_the_right_size_gets_a_warning(tmp_path, name, file, side, rows, message):
    sparse(tmp_path / file, rows, side, [])
    with pytest.warns(UserWarning, match=message):
        pf.recipe(f"vdvae/{name}", tmp_path, "test")
