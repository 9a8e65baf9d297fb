import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, random_pixels

import pixfeed as pf

DIGITS = random_pixels(20, 7, 4)
LABELS = np.arange(20, dtype=np.uint8) % 10
EXPECTED = {"image": DIGITS[..., None], "label": LABELS.astype(np.int64)}
FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(array):
    code = {"|u1": 0x08, ">i2": 0x0B, ">f4": 0x0D}[array.dtype.str]
    return struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def write(folder, split="train", suffix="", digits=DIGITS, labels=LABELS):
    folder.mkdir(parents=True, exist_ok=True)
    pack = gzip.compress if suffix else bytes
    (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))
    path = folder / f"{split}-images-idx3-ubyte{suffix}"
    path.write_bytes(pack(idx(digits)))
    return path


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_file_or_its_folder(tmp_path, suffix, cache_folder):
    assert_same(pf.open(write(tmp_path, suffix=suffix))[:], EXPECTED)
    assert_same(pf.open(tmp_path, "train")[:], EXPECTED)
    assert len(list(tmp_path.iterdir())) == 2
    assert bool(list(cache_folder.iterdir())) == bool(suffix)


def test_torchvisions_layout(tmp_path, cache_folder):
    for suffix in "", ".gz":
        write(tmp_path / "MNIST" / "raw", "train", suffix, DIGITS[:5], LABELS[:5])
        write(tmp_path / "MNIST" / "raw", "t10k", suffix)
    assert_same(pf.open(tmp_path, "test")[:], EXPECTED)
    assert len(pf.open(tmp_path / "MNIST", "train")) == 5
    assert not list(cache_folder.iterdir())
    with pytest.raises(pf.DataError, match="'test', 'train'"):
        pf.open(tmp_path)
    write(tmp_path / "FashionMNIST" / "raw")
    with pytest.raises(pf.DataError, match="Both .*FashionMNIST"):
        pf.open(tmp_path, "train")


@pytest.mark.parametrize("dtype", [">i2", ">f4"])
def test_wider_values(tmp_path, dtype):
    got = pf.open(write(tmp_path, digits=DIGITS.astype(dtype)))[:]["image"]
    np.testing.assert_array_equal(got, DIGITS[..., None].astype(dtype[1:]), strict=True)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("kept", [0, 14, 100, -1])
def test_a_cut_off_file_is_named(tmp_path, suffix, kept):
    path = write(tmp_path, suffix=suffix)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(pf.DataError, match="train-images.*(cut off|empty)"):
        pf.open(tmp_path if kept else path)


def test_labels_of_another_length(tmp_path):
    with pytest.raises(pf.DataError, match="20 images, but .*labels-idx1-ubyte has 19"):
        pf.open(write(tmp_path, labels=LABELS[1:]))


def test_a_file_of_labels_is_only_a_field(tmp_path):
    write(tmp_path)
    labels = tmp_path / "train-labels-idx1-ubyte"
    with pytest.raises(pf.DataError, match="labels, not images"):
        pf.open(labels)
    np.testing.assert_array_equal(pf.open({"digit": labels})[:]["digit"], LABELS)


def assert_reads_as_numpy_does(folder):
    def values(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "u1", offset=header)

    expected = {
        "image": values("t10k-images-idx3-ubyte.gz", 16).reshape(10_000, 28, 28, 1),
        "label": values("t10k-labels-idx1-ubyte.gz", 8).astype(np.int64),
    }
    assert_same(pf.open(folder, "test")[:], expected)


def test_real_mnist(real):
    assert_reads_as_numpy_does(real / "mnist")
    assert pf.open(real / "mnist")[:5]["label"].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is absent")
def test_real_fashion_mnist():
    assert_reads_as_numpy_does(FASHION)
