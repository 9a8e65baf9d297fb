import gzip
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from published import pack, write, write_cifar10, write_cifar_batch, write_dsprites, write_idx
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._catalog.known import DATASETS

FASHION = Path("/usr/share/datasets/fashion-mnist")
DIGITS, LABELS = random_pixels(20, 28, 28), np.arange(20) % 10


def assert_holds(data, images, labels):
    images = images.reshape(*images.shape[:3], -1)
    assert_same({k: data[:][k] for k in ("image", "label")}, {"image": images, "label": labels})


def listing(folder):
    return sorted(folder.rglob("*"))


@pytest.mark.parametrize(
    ("name", "folder", "suffix"),
    [
        ("mnist", "", ""),
        ("mnist", "", ".gz"),
        ("mnist", "MNIST/raw", ""),
        ("fashion-mnist", "", ".gz"),
        ("fashion-mnist", "FashionMNIST/raw", ".gz"),
        ("fashion-mnist", "datasets/fashion-mnist", ".gz"),
    ],
)
def test_idx_files_are_found(tmp_path, name, folder, suffix):
    write_idx(tmp_path / folder, "train", DIGITS[:15], LABELS[:15], suffix)
    write_idx(tmp_path / folder, "t10k", DIGITS[15:], LABELS[15:], suffix)
    before = listing(tmp_path)
    assert_holds(pf.load(name, tmp_path), DIGITS[:15], LABELS[:15])
    assert_holds(pf.load(name, tmp_path, "test"), DIGITS[15:], LABELS[15:])
    assert listing(tmp_path) == before


def test_keras_mnist_is_not_fashion(tmp_path):
    arrays = {"x_train": DIGITS[:15], "y_train": LABELS[:15].astype(np.uint8)}
    np.savez(tmp_path / "mnist.npz", **arrays, x_test=DIGITS[15:], y_test=LABELS[15:])
    assert_holds(pf.load("mnist", tmp_path), DIGITS[:15], LABELS[:15])
    with pytest.raises(pf.DataError, match="fashion-mnist needs train-images"):
        pf.load("fashion-mnist", tmp_path)


def test_one_root_holds_both_mnists(tmp_path):
    write_idx(tmp_path / "MNIST/raw", "train", DIGITS[:10], LABELS[:10])
    write_idx(tmp_path / "FashionMNIST/raw", "train", DIGITS[10:], LABELS[10:])
    assert_holds(pf.load("mnist", tmp_path), DIGITS[:10], LABELS[:10])
    assert_holds(pf.load("fashion-mnist", tmp_path), DIGITS[10:], LABELS[10:])


def test_real_mnist(real):
    data = pf.load("mnist", real, "test")
    stored = gzip.decompress((real / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    assert data[:]["image"].tobytes() == stored[16:]
    assert data.classes == list("0123456789")
    with pytest.raises(pf.DataError, match="is mnist, not fashion-mnist"):
        pf.load("fashion-mnist", real / "mnist", "test")


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is absent")
@pytest.mark.parametrize(("split", "rows"), [("train", 60_000), ("test", 10_000)])
def test_real_fashion_mnist(split, rows):
    data = pf.load("fashion-mnist", FASHION, split)
    assert len(data) == rows
    assert data.classes[data[0]["label"]] == "Ankle boot"
    with pytest.raises(pf.DataError, match="is fashion-mnist, not mnist"):
        pf.load("mnist", FASHION, split)


def test_more_than_ten_classes_are_not_mnist(tmp_path):
    write_idx(tmp_path, "train", DIGITS, np.arange(20))
    with pytest.raises(pf.DataError, match="0..19"):
        pf.load("mnist", tmp_path)


def test_images_of_another_size_are_not_mnist(tmp_path):
    write_idx(tmp_path, "train", DIGITS[:, :20], LABELS)
    with pytest.raises(pf.DataError, match=r"\(20, 28, 1\), but should be .*\(28, 28, 1\)"):
        pf.load("mnist", tmp_path)


@pytest.mark.parametrize("suffix", ["", ".bin"])
def test_cifar10_may_be_cut_down_but_not_have_a_gap(tmp_path, suffix):
    images, labels = write_cifar10(tmp_path, suffix=suffix)
    (tmp_path / f"data_batch_5{suffix}").unlink()
    assert_holds(pf.load("cifar10", tmp_path), images[:16], labels[:16])
    (tmp_path / f"data_batch_2{suffix}").unlink()
    with pytest.raises(pf.DataError, match=f"data_batch_2{suffix} is missing"):
        pf.load("cifar10", tmp_path)


def test_license_and_citation_follow_the_data(tmp_path):
    write_idx(tmp_path, "train", DIGITS, LABELS)
    data = pf.load("fashion-mnist", tmp_path).resize(8).cache().split(2)[0]
    data = pickle.loads(pickle.dumps(data))
    assert data.license == "MIT"
    assert "license: MIT\n  citation: Xiao" in repr(data)
    assert data.citation.startswith("Xiao")
    assert pf.open(DIGITS).license is None


@pytest.mark.parametrize(
    "place",
    [
        "",
        "cifar-10-batches-py",
        "cifar-10-batches-bin",
        "datasets/cifar-10-batches-py-target/cifar-10-batches-py",
        "cifar-10-python.tar.gz",
        "cifar10/cifar-10-binary.tar.gz",
        "cifar-10-batches-py.tar.gz",
        "cifar-10-batches-py-target_archive",
    ],
)
def test_cifar10_is_found_among_other_data(tmp_path, place):
    root, suffix = tmp_path / "root", ".bin" * ("bin" in place)
    packed = place.endswith((".gz", "_archive"))
    folder = tmp_path / "cifar-10-batches" if packed else root / place
    images, labels = write_cifar10(folder, suffix=suffix)
    if packed:
        pack(folder, root / place)
    write_idx(root, "train", DIGITS, LABELS)
    assert_holds(pf.load("cifar10", root), images[:20], labels[:20])
    assert_holds(test := pf.load("cifar10", root, "test"), images[20:], labels[20:])
    assert test.classes[::9] == ["airplane", "truck"]
    with pytest.raises(pf.DataError, match="cifar100 needs"):
        pf.load("cifar100", root)


@pytest.mark.parametrize("version", ["python", "binary"])
def test_cifar100_has_fine_and_coarse_classes(tmp_path, version):
    folder, images = tmp_path / f"cifar-100-{version}", random_pixels(20, 32, 32, 3)
    names = {"coarse_label_names": ["fish", "trees"], "fine_label_names": list("abcdefghij")}
    for split, rows in ("train", slice(15)), ("test", slice(15, None)):
        labels = {"coarse_labels": LABELS[rows] % 2, "fine_labels": LABELS[rows]}
        write_cifar_batch(folder / (split + ".bin" * (version == "binary")), images[rows], **labels)
    if version == "python":
        write(folder / "meta", pickle.dumps(names, 2))
    else:
        for key, each in names.items():
            write(folder / f"{key}.txt", "\n".join(each).encode())
    fine, coarse = pf.load("cifar100", tmp_path), pf.load("cifar100", tmp_path, "test", coarse=True)
    assert_holds(fine, images[:15], LABELS[:15])
    assert_holds(coarse, images[15:], LABELS[15:] % 2)
    assert [coarse.classes, fine.classes] == list(names.values())
    np.testing.assert_array_equal(fine[:]["coarse_labels"], LABELS[:15] % 2)


def test_dsprites_has_its_factors_and_the_full_range(tmp_path):
    path = tmp_path / "dsprites-dataset/dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
    images, factors = write_dsprites(path, 9)
    data = pickle.loads(pickle.dumps(pf.load("dsprites", tmp_path)))
    assert data.classes == ["square", "ellipse", "heart"]
    batch = pf.Loader(data, 9, shuffle=False, transforms=[pf.Normalize()]).at(0)
    np.testing.assert_array_equal(batch["image"][..., 0], images * 2.0 - 1)
    np.testing.assert_array_equal(batch["label"], factors[:, 1])
    np.testing.assert_array_equal(batch["latents_classes"], factors)
    np.testing.assert_array_equal(batch["latents_values"], factors / 2)
    assert 100 < data.resize(8)[:]["image"].mean() < 155


def test_grey_sprites_are_refused(tmp_path):
    images, factors = write_dsprites(tmp_path / "dsprites.npz", 9)
    images[4, 0, 0] = 7
    arrays = {"imgs": images, "latents_classes": factors, "latents_values": factors}
    np.savez(tmp_path / "dsprites.npz", **arrays)
    with pytest.raises(pf.DataError, match="should be 0 or 1, but row 4 has 7"):
        pf.load("dsprites", tmp_path)[2:]


@pytest.mark.parametrize("layout", ["thousands", "flat", "zip", "root"])
def test_ffhq_is_split_by_file_number(tmp_path, layout):
    folder, images = tmp_path / "thumbnails128x128", random_pixels(4, 8, 8, 3)
    for number, image in zip([0, 59_999, 60_000, 69_999], images, strict=True):
        inner = "" if layout == "flat" else f"{number // 1000:02}000"
        save_image(folder / inner / f"{number:05}.png", image)
    write(folder / "LICENSE.txt", b"terms")
    if layout == "zip":
        shutil.make_archive(folder, "zip", tmp_path, folder.name)
        shutil.rmtree(folder)
    for split, rows in ("train", slice(2)), ("valid", slice(2, 4)), ("all", slice(4)):
        data = pf.load("ffhq", folder if layout == "root" else tmp_path, split)
        assert_same(data[:], {"image": images[rows]})
    if layout == "root":
        assert len(pf.load("ffhq", folder, size=128)) == 2
        with pytest.raises(pf.DataError, match="needs the folder images1024x1024"):
            pf.load("ffhq", folder, size=1024)


def test_ffhq_sizes_and_strays(tmp_path):
    save_image(tmp_path / "thumbnails128x128/00000.png", random_pixels(2, 2, 3))
    with pytest.raises(pf.DataError, match="needs the folder images1024x1024,"):
        pf.load("ffhq", tmp_path, size=1024)
    save_image(tmp_path / "images1024x1024/00000.png", random_pixels(4, 4, 3))
    assert pf.load("ffhq", tmp_path)[0]["image"].shape == (4, 4, 3)
    assert pf.load("ffhq", tmp_path, size=128)[0]["image"].shape == (2, 2, 3)
    with pytest.raises(ValueError, match="1024 or 128"):
        pf.load("ffhq", tmp_path, size=256)
    with pytest.raises(pf.DataError, match="None of the 1 images.*'valid'"):
        pf.load("ffhq", tmp_path, "valid")
    save_image(tmp_path / "images1024x1024/again/00000.png", random_pixels(4, 4, 3))
    with pytest.raises(pf.DataError, match="00000.png and again/00000.png are both"):
        pf.load("ffhq", tmp_path)
    save_image(tmp_path / "images1024x1024/teaser.png", random_pixels(4, 4, 3))
    with pytest.raises(pf.DataError, match="teaser.png.*not named by a number"):
        pf.load("ffhq", tmp_path)


@pytest.mark.parametrize("name", DATASETS)
def test_every_dataset_says_what_it_lacks(tmp_path, cache_folder, name):
    with pytest.raises(ValueError, match=f"{name} has no split 'extra', only 'train'"):
        pf.load(name, tmp_path, "extra")
    for root, place in (tmp_path, tmp_path), (None, cache_folder / "datasets"):
        with pytest.raises(pf.DataError, match=f"{name} needs .* from http") as caught:
            pf.load(name, root)
        assert f"put it in {place / name}," in str(caught.value)
    assert not listing(tmp_path)


def test_senseless_arguments(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'cifar10'"):
        pf.load("CIFAR-10")
    with pytest.raises(ValueError, match="two datasets.*imagenet32-oord.*imagenet32-chrabaszcz"):
        pf.load("imagenet32")
    with pytest.raises(TypeError, match="download must be True or False"):
        pf.load("mnist", download="no")
    with pytest.raises(pf.DataError, match="is a file. Give its folder"):
        pf.load("mnist", write(tmp_path / "mnist.npz", b""))


@pytest.mark.filterwarnings("error")
def test_a_copy_that_could_pass_for_the_whole_gets_a_warning(tmp_path):
    def load(rows):
        write_idx(tmp_path / str(rows), "t10k", np.zeros((rows, 28, 28), np.uint8), [0] * rows)
        return len(pf.load("mnist", tmp_path / str(rows), "test"))

    assert [load(2500), load(10_000)] == [2500, 10_000]
    for rows in 2501, 9999, 10_001:
        with pytest.warns(UserWarning, match=f"gives {rows:,} rows .* has 10,000"):
            assert load(rows) == rows
