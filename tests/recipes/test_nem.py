import pickle

import h5py
import numpy as np
import pytest
from published import write_idx
from support import assert_same, joined

import pixfeed as pf

# The file's stem, its frames, the frames of a batch, whether it is binary, and p.
SETS = {
    "shapes": ("shapes", 1, 16, True, 0.1),
    "flying_shapes": ("flying_shapes", 23, 21, True, 0.2),
    "flying_shapes_4": ("flying_shapes_4", 21, 21, True, 0.2),
    "flying_shapes_5": ("flying_shapes_5", 21, 21, True, 0.2),
    "flying_mnist_medium_20_2": ("flying_mnist_medium20_2digits", 21, 21, False, 0.2),
    "flying_mnist_medium_500_2": ("flying_mnist_medium500_2digits", 21, 21, False, 0.2),
    "flying_mnist_hard_2": ("flying_mnist_hard_2digits", 21, 21, False, 0.2),
    "flying_mnist_hard_2_51": ("flying_mnist_hard_2digits_51", 51, 51, False, 0.2),
    "flying_mnist_hard_3": ("flying_mnist_hard_3digits", 21, 21, False, 0.2),
    "multi_mnist_2d": ("mnist_2digits_downsampled", 1, 16, False, 0.2),
}
GROUPS = {"train": "training", "valid": "validation", "test": "test"}


def write(root, stem="flying_shapes", frames=21, *, binary=True, rows=70, side=8, **storage):
    """A file in the original's layout; and its arrays as (N, T, H, W, C), by split."""
    rng, arrays = np.random.default_rng(0), {}
    with h5py.File(root / f"{stem}.h5", "w") as file:
        for split, group in GROUPS.items():
            shape = frames, rows, side, side, 1
            features = rng.random(shape, np.float32).round(0 if binary else 3)
            groups = rng.integers(0, 4, shape).astype(np.float32)
            storage = storage or {"chunks": (1, 16, side, side, 1), "compression": "gzip"}
            for name, values in ("features", features), ("groups", groups):
                file.create_dataset(f"{group}/{name}", data=values, **storage)
            arrays[split] = features.swapaxes(0, 1), groups.swapaxes(0, 1).astype(np.uint8)
    return arrays


def put(root, name, values):
    with h5py.File(root / "flying_shapes.h5", "a") as file:
        file["training"].pop(name, None)
        file[f"training/{name}"] = values.swapaxes(0, 1)


def flying(root, split="train", **options):
    return pf.recipe("nem/flying_shapes", root, split, **options)


def assert_noise(batch, binary, p):
    image, noisy = batch["image"], batch["noisy"]
    changed = noisy != image
    assert noisy.dtype == np.float32
    assert changed.mean() == pytest.approx(p, abs=0.01)
    assert (changed[:, 0] & changed[:, 1]).mean() == pytest.approx(p * p, abs=0.015)
    if binary:
        np.testing.assert_array_equal(noisy[changed], 1 - image[changed])
    else:
        assert noisy[changed].std() == pytest.approx(12**-0.5, abs=0.01)


@pytest.mark.parametrize("name", SETS)
def test_every_name_gives_every_row_of_its_file(tmp_path, name):
    stem, stored, frames, binary, p = SETS[name]
    for split, (image, groups) in write(tmp_path, stem, stored, binary=binary).items():
        batches = list(pf.recipe(f"nem/{name}", tmp_path, split))
        assert [len(each["index"]) for each in batches] == ([70] if split == "test" else [64, 6])
        batch = joined(batches)
        assert sorted(batch["index"]) == list(range(70))
        assert (np.diff(batch["index"]) == 1).mean() < 0.2 or split != "train"
        assert (np.diff(batch["index"]) == 1).all() or split == "train"
        picks = batch["index"][:, None], np.arange(frames) % stored
        np.testing.assert_array_equal(batch["image"], image[picks], strict=True)
        np.testing.assert_array_equal(batch["groups"], groups[picks], strict=True)
        assert_noise(batch, binary, p)


@pytest.mark.parametrize(
    ("dtype", "white"),
    [(bool, 1), ("u1", 1), ("u1", 255), ("i8", 1), (">u2", 255), ("f2", 1), ("f8", 1), ("f4", 255)],
)
def test_images_run_from_0_to_1_however_they_are_stored(tmp_path, dtype, white):
    image, groups = write(tmp_path, binary=white == 1)["train"]
    stored = (image * white).round().astype(dtype)
    put(tmp_path, "features", stored)
    put(tmp_path, "groups", groups.astype(dtype))
    batch = flying(tmp_path, shuffle=False, batch_size=70).at(0)
    np.testing.assert_array_equal(batch["image"], stored.astype("f4") / white, strict=True)
    np.testing.assert_array_equal(batch["groups"], groups.astype(dtype))
    assert batch["groups"].dtype.kind in "iu"


def test_a_doubtful_white_must_be_given(tmp_path):
    image, _ = write(tmp_path)["train"]
    put(tmp_path, "features", image * 3)
    with pytest.raises(pf.DataError, match="reach 3.*white="):
        flying(tmp_path)
    np.testing.assert_array_equal(flying(tmp_path, white=3, select=[5]).at(0)["image"], image[[5]])


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(
    ("name", "value"),
    [("features", 255), ("features", -1), ("features", np.nan), ("groups", 0.5), ("groups", 256)],
)
def test_one_value_out_of_place_is_reported(tmp_path, name, value, cache):
    values = write(tmp_path)["train"][0]
    values[37, 20, 3, 3] = value
    put(tmp_path, name, values)
    loader = flying(tmp_path, noise=None, cache=cache)
    with pytest.raises(pf.DataError, match=f"flying_shapes.h5 should .* row 37 has {value}"):
        list(loader)


def test_storage_cache_and_threads_change_nothing(tmp_path, cache_folder):
    write(tmp_path, chunks=None)
    options = {"frames": 5, "stride": 2, "random_window": True}
    expected = joined(flying(tmp_path, cache=False, threads=0, **options))
    assert not list(cache_folder.glob("rows/*"))
    write(tmp_path)
    loader = pickle.loads(pickle.dumps(flying(tmp_path, batch_size=9, threads=3, **options)))
    assert_same(joined(loader), expected)
    assert list(cache_folder.glob("rows/*"))


def test_a_random_window_covers_all_fields(tmp_path):
    image, groups = write(tmp_path)["train"]
    put(tmp_path, "time", np.tile(np.arange(21), (70, 1)))
    fields = ["image", "groups", "time"]
    batch = joined(flying(tmp_path, frames=4, stride=5, random_window=True, fields=fields))
    assert set(batch["time"][:, 0]) == set(range(6))
    picks = batch["index"][:, None], batch["time"][:, :1] + [0, 5, 10, 15]
    np.testing.assert_array_equal(batch["image"], image[picks])
    np.testing.assert_array_equal(batch["groups"], groups[picks])


@pytest.mark.parametrize("to", ["numpy", "torch"])
def test_the_originals_layout(tmp_path, to):
    pytest.importorskip(to)
    write(tmp_path)
    put(tmp_path, "time", np.arange(70 * 21).reshape(70, 21))
    options = {"frames": 5, "fields": ["image", "groups", "time"]}
    usual = flying(tmp_path, **options).at(0)
    batch = flying(tmp_path, time_major=True, to=to, **options).at(0)
    assert tuple(batch["noisy"].shape) == (5, 64, 1, 8, 8, 1)
    np.testing.assert_array_equal(batch["index"], usual["index"])
    for name in "image", "noisy", "groups", "time":
        values = np.asarray(batch[name])
        np.testing.assert_array_equal(values, usual[name].swapaxes(0, 1)[:, :, None], strict=True)
        assert values.flags.c_contiguous


def test_fields_and_noise_are_chosen(tmp_path):
    write(tmp_path)
    always = {"index", "padding"}
    assert flying(tmp_path, fields=["image"]).at(0).keys() == {"image", "noisy", *always}
    assert flying(tmp_path, fields=["groups"]).at(0).keys() == {"groups", *always}
    assert flying(tmp_path, noise=None).at(0).keys() == {"image", "groups", *always}
    assert_noise(flying(tmp_path, noise="uniform", p=0.4).at(0), False, 0.4)


def test_limits_keep_the_first_rows(tmp_path):
    arrays = write(tmp_path, rows=1100, side=5, chunks=None)
    assert [len(flying(tmp_path, split).dataset) for split in GROUPS] == [1100, 1000, 1100]
    assert len(flying(tmp_path, "valid", limit=None).dataset) == 1100
    assert len(flying(tmp_path, "valid", limit=1100).dataset) == 1100
    batch = joined(flying(tmp_path, limit=10))
    assert sorted(batch["index"]) == list(range(10))
    np.testing.assert_array_equal(batch["image"], arrays["train"][0][batch["index"]])
    for split in "train", "valid":
        batch = flying(tmp_path, split, select=[1050, 3, 3, 7]).at(0)
        np.testing.assert_array_equal(batch["image"], arrays[split][0][[1050, 3, 3, 7]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"frames": 22}, ValueError, "22 frames are too many: .*flying_shapes.h5 has 21"),
        ({"frames": 8, "stride": 3}, ValueError, "span 22.*at most 7"),
        ({"frames": 0}, ValueError, "frames must be at least 1"),
        ({"limit": 71}, ValueError, "limit=71 is more than the 70 train rows"),
        ({"split": "valid", "limit": 1000}, ValueError, "more than the 70 valid rows"),
        ({"select": [70]}, IndexError, "no row 70"),
        ({"fields": ["image", "group"]}, pf.DataError, "no field 'group'"),
        ({"noise": "uniforn"}, ValueError, "Did you mean 'uniform'"),
        ({"noise": None, "p": 0.1}, ValueError, "Leave it out"),
        ({"p": 2}, ValueError, "p must be"),
        ({"frame": 3}, TypeError, "Did you mean 'frames'"),
    ],
)
def test_senseless_options_are_refused_at_once(tmp_path, options, error, message):
    write(tmp_path)
    with pytest.raises(error, match=message):
        flying(tmp_path, **options)


def test_a_missing_file_is_named_with_its_home(tmp_path):
    with pytest.raises(pf.DataError, match="Fetch flying_mnist_hard_3digits.h5 from https://"):
        pf.recipe("nem/flying_mnist_hard_3", tmp_path)


def test_the_file_itself_may_be_the_root(tmp_path):
    write(tmp_path)
    assert_same(flying(tmp_path / "flying_shapes.h5").at(0), flying(tmp_path).at(0))
    with pytest.raises(pf.DataError, match="is a file. Give the folder that holds shapes.h5"):
        pf.recipe("nem/shapes", tmp_path / "flying_shapes.h5")


def test_a_stand_in_without_mnist_says_what_root_means():
    with pytest.raises(pf.DataError, match="made of MNIST.*train-images.*not of MNIST"):
        pf.recipe("nem/flying_mnist_hard_2")


@pytest.fixture
def mnist(cache_folder):
    """Digits where the catalogue finds them: blocks whose shade tells their number."""
    folder = cache_folder / "datasets" / "mnist"
    digits = np.zeros((3000, 28, 28), np.uint8)
    digits[:, 10:18, 10:18] = 200 + np.arange(3000)[:, None, None] % 50
    for stem, rows in ("train", 3000), ("t10k", 500):
        write_idx(folder, stem, digits[:rows], np.zeros(rows))


@pytest.mark.parametrize(
    ("name", "side", "objects"),
    list(zip(SETS, [28] * 4 + [24] * 6, [3, 3, 4, 5, 2, 2, 2, 2, 3, 2], strict=True)),
)
@pytest.mark.parametrize(("split", "rows"), [("train", 50_000), ("valid", 1000), ("test", 10_000)])
def test_with_no_root_a_stand_in_is_announced(
    mnist, cache_folder, name, side, objects, split, rows
):
    stem, stored, frames, binary, p = SETS[name]
    with pytest.warns(UserWarning, match=f"stands in for {stem}.h5") as caught:
        loader = pf.recipe(f"nem/{name}", split=split, batch_size=32)
    assert caught[0].filename == __file__
    assert len(loader.dataset) == rows
    batch = loader.at(0)
    image, groups = batch["image"], batch["groups"]
    assert image.shape == groups.shape == (32, frames, side, side, 1)
    assert (image.dtype, groups.dtype, groups.max()) == (np.float32, np.uint8, objects)
    assert (image[groups > 0] > 0.75).all()
    assert (image == image[:, :1]).all() == (stored == 1)
    shades = len(np.unique(image[image > 0]))
    assert shades == 1 if binary else (shades <= 20) == ("medium_20" in name)
    assert_noise(batch, binary, p)
    assert not list(cache_folder.glob("rows/*"))


@pytest.mark.filterwarnings("ignore:No root")
@pytest.mark.parametrize("digits", [20, 500])
def test_a_medium_stand_in_has_that_many_digits(mnist, digits):
    data = pf.recipe(f"nem/flying_mnist_medium_{digits}_2").dataset
    assert_same(data[:9], pf.load("flying-mnist", digits=digits)[:9])


@pytest.mark.filterwarnings("ignore:No root")
def test_a_stand_in_takes_the_same_options():
    batch = flying(None, fields=["groups"], select=[9, 2], frames=3, stride=2).at(0)
    assert batch.keys() == {"groups", "index", "padding"}
    np.testing.assert_array_equal(
        batch["groups"], pf.load("flying-shapes")[[9, 2]]["groups"][:, :5:2]
    )
    with pytest.raises(ValueError, match="22 frames are too many"):
        flying(None, frames=22)


@pytest.mark.parametrize(("stored", "frames", "binary"), [(1, 16, True), (31, 31, False)])
def test_a_file_of_any_name(tmp_path, stored, frames, binary):
    features, groups = write(tmp_path, "balls4mass64", stored, binary=binary)["valid"]
    batch = joined(pf.recipe("nem/custom", tmp_path / "balls4mass64.h5", "valid"))
    np.testing.assert_array_equal(batch["image"], features.repeat(frames // stored, 1))
    np.testing.assert_array_equal(batch["groups"], groups.repeat(frames // stored, 1))
    assert_noise(batch, binary, 0.2)
    strided = pf.recipe("nem/custom", tmp_path / "balls4mass64.h5", stride=2)
    assert strided.at(0)["image"].shape[1] == 16
    with pytest.raises(ValueError, match="needs root="):
        pf.recipe("nem/custom")


def test_the_originals_spellings(tmp_path):
    write(tmp_path, rows=1010, side=5, chunks=None)
    theirs = {"fields": ("features", "groups"), "noise": "masked_uniform", "limit": 0}
    loader = flying(tmp_path, "validation", **theirs)
    assert len(loader.dataset) == 1010
    assert_same(loader.at(0), flying(tmp_path, "valid", noise="uniform").at(0))
    assert_same(flying(tmp_path, noise="data").at(0), flying(tmp_path).at(0))
    assert "noisy" not in flying(tmp_path, noise="none").at(0)
