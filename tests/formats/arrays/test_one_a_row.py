"""Array files that hold one image each, .mat files, and what becomes of each array."""

import pickle

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from support import assert_same, random_pixels, save_image

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")
PIXELS = random_pixels(7, 10, 12, 3)


def save_each(folder, arrays, suffix="npy"):
    folder.mkdir(exist_ok=True)
    for i, array in enumerate(arrays):
        (np.save if suffix == "npy" else np.savez)(folder / f"{i}.{suffix}", array)
    return folder


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((16, 24, 24), "CHW"),
        ((4, 24, 30), "CHW"),
        ((13, 64, 64), "CHW"),
        ((200, 48, 48), "CHW"),
        ((24, 24, 13), "HWC"),
        ((40, 30, 12), "HWC"),
        ((24, 24, 103), "HWC"),
    ],
)
def test_channels_are_never_cut_into_rows_without_a_word(tmp_path, shape, axes, count, suffix):
    arrays = np.random.default_rng(0).random((count, *shape), np.float32)
    save_each(tmp_path, arrays, suffix)
    if count > 1 or shape[0] != 200:  # that alone is far more likely 200 grey images
        with pytest.raises((pf.DataError, pf.DataWarning), match=f'axes="{axes}"'):
            pf.open(tmp_path)
    expected = np.moveaxis(arrays, 1, 3) if axes == "CHW" else arrays
    assert_array_equal(pf.open(tmp_path, axes=axes)[:]["image"], expected)
    assert len(pf.open(tmp_path, axes="NHW")) == count * shape[0]


def test_tidy_grey_images_get_no_warning(tmp_path):
    assert len(pf.open(save_each(tmp_path / "a", [random_pixels(20, 28, 28)]))) == 20
    assert len(pf.open(save_each(tmp_path / "b", [random_pixels(1000, 8, 8)] * 2))) == 2000
    assert len(pf.open(save_each(tmp_path / "c", [random_pixels(n, 8, 8) for n in (16, 9)]))) == 25


def test_rows_have_their_files_names_and_sizes(tmp_path):
    arrays = [random_pixels(8 + i, 20, 5) for i in range(11)]
    data = pickle.loads(pickle.dumps(pf.open(save_each(tmp_path, arrays), axes="HWC")))
    with pytest.raises(pf.DataError, match='axes="HWC"'):
        pf.open(save_each(tmp_path / "wide", [random_pixels(20, 8 + i, 5) for i in range(2)]))
    assert data.names[-2:].tolist() == ["9.npy", "10.npy"]
    assert data.sizes[:, 0].tolist() == list(range(8, 19))
    assert_array_equal(data[10]["image"], arrays[10])
    assert data.resize(8).cache()[:]["image"].shape == (11, 8, 8, 5)


@pytest.mark.parametrize(("shape", "axes"), [((16, 9, 8), "CHW"), ((9, 8), "HW")])
def test_the_advice_on_named_files_gives_a_row_each(tmp_path, shape, axes):
    for name in "boat", "kite":
        np.save(tmp_path / f"{name}.npy", np.zeros(shape, np.float32))
    with pytest.raises(pf.DataError, match=f'axes="{axes}"'):
        pf.open(tmp_path)
    assert pf.open(tmp_path, axes=axes).names.tolist() == ["boat.npy", "kite.npy"]


def test_folders_are_classes_unless_they_are_splits_or_shards(tmp_path):
    for folder in "a/train/cat", "a/train/dog", "a/test/dog", "b/00000", "b/00001":
        (tmp_path / folder).mkdir(parents=True)
        save_each(tmp_path / folder, PIXELS[:2])
    data = pf.open(tmp_path / "a", "test", axes="HWC")
    assert (data.classes, data["label"].tolist()) == (["cat", "dog"], [1, 1])
    assert list(pf.open(tmp_path / "b", axes="HWC").fields) == ["image"]


@pytest.mark.parametrize("shape", [(10, 12), (1, 10, 12), (5, 6, 2), (9,), (77, 16)])
def test_partners_are_joined_by_name(tmp_path, shape):
    for i in range(12):
        save_image(tmp_path / f"images/{i}.png", np.full((10, 12, 3), i, np.uint8))
    folder = save_each(tmp_path / "other", [np.full(shape, i, np.float32) for i in range(12)])
    sources = {"image": tmp_path / "images", "other": folder}
    for data in pf.open(sources), pf.open(sources["image"]).join(other=folder):
        rows = data[:]
        assert_array_equal(rows["other"].reshape(12, -1)[:, 0], rows["image"][:, 0, 0, 0])
    (folder / "3.npy").unlink()
    with pytest.raises(pf.DataError, match="3.png"):
        pf.open(sources)


def test_each_array_is_a_field_or_metadata_or_named(tmp_path):
    scores, prompts = np.arange(7.0), np.array(list("abcdefg"))
    np.savez(tmp_path / "a.npz", images=PIXELS, prompts=prompts, score=scores, version=3)
    assert pf.open(tmp_path / "a.npz")[1]["caption"] == "b"
    data = pickle.loads(pickle.dumps(pf.open(tmp_path / "a.npz", fields=["image"])))
    assert (sorted(data.metadata), data["score"][-1]) == (["prompts", "score"], 6)
    np.savez(tmp_path / "b.npz", images=PIXELS, alt=prompts, folds=np.arange(3))
    with pytest.warns(pf.DataWarning, match="'folds' is left out"):
        pf.open(tmp_path / "b.npz")
    assert pf.open(tmp_path / "b.npz", caption="alt", fields=["caption"])[2] == {"caption": "c"}


@pytest.mark.parametrize("protocol", [0, 1])
@pytest.mark.parametrize("pack", [lambda x, y: (x, y), lambda x, y: {"data": x, "labels": list(y)}])
def test_the_oldest_pickles(tmp_path, protocol, pack):
    (tmp_path / "a").write_bytes(pickle.dumps(pack(PIXELS, np.arange(7)), protocol))
    assert_same(pf.open(tmp_path / "a")[:], {"image": PIXELS, "label": np.arange(7)})


class TestMatlab:
    @pytest.mark.parametrize("packed", [False, True])
    def test_svhn_has_its_rows_last_and_zero_as_ten(self, tmp_path, packed):
        labels = np.uint8([[10], [1], [2], [9], [10], [3], [4]])
        for split, count in ("train", 7), ("test", 3), ("extra", 5):
            content = {"X": np.moveaxis(PIXELS[:count], 0, 3), "y": labels[:count]}
            scipy.io.savemat(tmp_path / f"{split}_32x32.mat", content, do_compression=packed)
        expected = {"image": PIXELS, "label": np.array([0, 1, 2, 9, 0, 3, 4])}
        assert_same(pf.open(tmp_path, "train")[:], expected)
        assert [len(pf.open(tmp_path, split)) for split in ("test", "extra")] == [3, 5]

    def test_the_labels_tell_where_the_rows_are(self, tmp_path):
        grey, names = PIXELS[..., 0], ["a kite", "b", "c", "d", "e", "f", "g"]
        for name, images in ("a.mat", grey), ("b.mat", np.moveaxis(grey, 0, 2)):
            content = {"images": images, "labels": np.arange(7), "captions": names}
            scipy.io.savemat(tmp_path / name, content)
            rows = pf.open(tmp_path / name)[:]
            assert_same(rows, {"image": PIXELS[..., :1], "label": np.arange(7), "caption": names})
        scipy.io.savemat(tmp_path / "c.mat", {"faces": np.moveaxis(grey, 0, 2)})
        with pytest.raises(pf.DataError, match='axes="HWN" or axes="NHW"'):
            pf.open(tmp_path / "c.mat")
        assert_array_equal(pf.open(tmp_path / "c.mat", axes="HWN")[:]["image"], PIXELS[..., :1])

    def test_a_struct_is_named_and_damage_too(self, tmp_path):
        path = tmp_path / "a.mat"
        scipy.io.savemat(path, {"X": PIXELS, "info": {"camera": np.arange(7)}})
        with pytest.warns(pf.DataWarning, match="'info' is left out"):
            pf.open(path)
        path.write_bytes(path.read_bytes()[:900])
        with pytest.raises(pf.DataError, match="a.mat is cut off"):
            pf.open(path)
