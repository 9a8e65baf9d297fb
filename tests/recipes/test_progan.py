import gzip
import itertools
import pickle
import re
import shutil
import struct

import h5py
import numpy as np
import pytest
from formats.records.writer import write_records
from PIL import Image
from recipes.oracles import central_square, photos, plain
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

ROWS = 20
DIGITS = random_pixels(ROWS, 28, 28)
PADDED = np.pad(DIGITS, [(0, 0), (2, 2), (2, 2)])
NUMBERS = np.arange(ROWS) * 7 % 9
VECTORS = np.random.default_rng(0).random((ROWS, 5), np.float32)


def levels_of(side, channels=3):
    """Unrelated images at each size, so that a computed level cannot pass for a stored one."""
    sides = [side >> level for level in range(side.bit_length())]
    return [random_pixels(ROWS, channels, each, each, seed=each) for each in sides]


LEVELS = levels_of(16)


def write_hdf5(stem, levels, labels=None):
    with h5py.File(f"{stem}.h5", "w") as file:
        for level in levels:
            _, channels, side, _ = level.shape
            chunks = (-(-128 // level[0].size), channels, side, side)
            options = {"maxshape": (None, *chunks[1:]), "chunks": chunks, "compression": "gzip"}
            file.create_dataset(f"data{side}x{side}", data=level, **options)
    if labels is not None:
        np.save(f"{stem}-labels.npy", labels)
    return stem.with_name(f"{stem.name}.h5")


def write_tfrecords(folder, levels, labels=None):
    for level in levels[:-2]:
        path = folder / f"{folder.name}-r{level.shape[2].bit_length() - 1:02}.tfrecords"
        write_records(path, [{"shape": list(row.shape), "data": row.tobytes()} for row in level])
    if labels is not None:
        with open(folder / f"{folder.name}-rxx.labels", "wb") as file:
            np.save(file, labels)
    return folder


def write_mnist(folder, digits=DIGITS, numbers=NUMBERS):
    folder.mkdir(parents=True, exist_ok=True)
    images = struct.pack(">4I", 2051, *digits.shape) + digits.tobytes()
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    if numbers is not None:
        labels = struct.pack(">2I", 2049, len(numbers)) + bytes(numbers.tolist())
        (folder / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return folder


def enlarged(pixels, factor):
    return pixels.repeat(factor, 2).repeat(factor, 3)


def means(pixels, factor):
    rows, channels, side, _ = pixels.shape
    return pixels.reshape(rows, channels, side // factor, factor, -1, factor).mean((3, 5))


def assert_batch(batch, pixels, labels):
    """The batch has the rows of these that it names."""
    rows = batch["index"]
    np.testing.assert_array_equal(batch["image"], pixels[rows].astype(np.uint8), strict=True)
    np.testing.assert_array_equal(batch["label"], labels[rows].astype(np.float32), strict=True)


def assert_converted(loader, pixels, labels):
    """Every level is the one that the original's converter would store."""
    for level in range(pixels.shape[2].bit_length()):
        expected = enlarged(np.rint(means(pixels, 2**level)), 2**level)
        assert_batch(loader.next_batch(ROWS, lod=level), expected, labels)


@pytest.fixture(params=[write_hdf5, write_tfrecords])
def write(request):
    return request.param


@pytest.fixture
def pyramid(tmp_path, write):
    return write(tmp_path / "faces", LEVELS, VECTORS)


def test_the_defaults_are_those_of_the_original_reader(pyramid):
    stream = joined(
        {**b, "lod": [b["lod"]]} for b in itertools.islice(pf.recipe("progan/custom", pyramid), 5)
    )
    assert_batch(stream, LEVELS[0], VECTORS)
    epochs = stream["index"].reshape(4, ROWS)
    assert (np.sort(epochs) == np.arange(ROWS)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 4


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_stored_levels_are_used_as_they_are(pyramid, level, cache):
    options = {"lod": level, "cache": cache, "limit": 12, "labels": NUMBERS}
    batch = pf.recipe("progan/custom", pyramid, **options).at(0)
    assert_batch(batch, enlarged(LEVELS[level], 2**level), np.eye(9)[NUMBERS])
    small = pf.recipe("progan/custom", pyramid, full_size=False, **options).at(0)
    assert_batch(small, LEVELS[level], np.eye(9)[NUMBERS])


def test_levels_below_4x4_are_stored_in_hdf5_and_computed_for_tfrecords(pyramid):
    lowest = LEVELS[4] if pyramid.is_file() else np.rint(means(LEVELS[0], 16))
    assert_batch(pf.recipe("progan/custom", pyramid, lod=4).at(0), enlarged(lowest, 16), VECTORS)


def test_a_schedule_fades_a_level_with_its_own_mean_and_stays_enlarged(pyramid):
    loader = pf.recipe("progan/custom", pyramid, start=4, hold=40, fade=40, batch_sizes={4: 8})
    assert (loader.at(0)["image"].shape, loader.at(160)["lod"]) == ((8, 3, 16, 16), 0)
    batch = loader.at(70)
    blend = LEVELS[1] + 0.25 * (enlarged(means(LEVELS[1], 2), 2) - LEVELS[1])
    assert (batch["lod"], batch["image"].shape) == (1.25, (16, 3, 16, 16))
    assert np.abs(batch["image"] - enlarged(blend, 2)[batch["index"]]).max() <= 0.5


def test_a_lower_resolution_counts_as_full_size(pyramid):
    loader = pf.recipe("progan/custom", pyramid, resolution=8)
    assert_batch(loader.next_batch(), LEVELS[1], VECTORS)
    assert_batch(loader.next_batch(3, lod=1), enlarged(LEVELS[2], 2), VECTORS)


def test_a_plan_replaces_the_recipes_own(pyramid):
    plan = pf.Progressive(1)
    assert_batch(pf.recipe("progan/custom", pyramid, plan=plan).at(0), LEVELS[1], VECTORS)
    with pytest.raises(ValueError, match="plan= replaces lod="):
        pf.recipe("progan/custom", pyramid, plan=plan, resolution=8)


def test_mirroring_holds_with_other_transforms(pyramid):
    options = {"mirror": True, "transforms": [pf.Normalize(range=(0, 255))], "batch_size": 60}
    batch = pf.recipe("progan/custom", pyramid, **options).at(0)
    stored = LEVELS[0][batch["index"]]
    same, mirrored = ((batch["image"] == x).all((1, 2, 3)) for x in (stored, stored[..., ::-1]))
    assert batch["image"].dtype == np.float32
    assert (same ^ mirrored).all()
    assert 15 < mirrored.sum() < 45


@pytest.mark.parametrize("columns", [0, 2, 99])
def test_images_and_labels_are_cut_together(pyramid, columns):
    loader = pf.recipe("progan/custom", pyramid, limit=3, max_labels=columns, shuffle=False)
    assert loader.at(0)["index"].tolist() == [0, 1, 2] * 5 + [0]
    assert_batch(loader.at(0), LEVELS[0], VECTORS[:, :columns])
    drawn = loader.random_labels(100)
    assert set(map(tuple, drawn)) == set(map(tuple, VECTORS[:3, :columns]))


@pytest.mark.parametrize(
    ("stored", "served"),
    [
        (VECTORS[::-1].astype(np.float64), VECTORS[::-1, :4]),
        (NUMBERS.astype(np.uint8), np.eye(9)[NUMBERS, :4]),
        (np.eye(9, dtype=np.int32)[NUMBERS], np.eye(9)[NUMBERS, :4]),
        (VECTORS[:, 0], VECTORS[:, :1]),
    ],
)
def test_another_label_file_replaces_even_a_faulty_one(tmp_path, write, stored, served):
    root = write(tmp_path / "faces", LEVELS, VECTORS[:7])
    with pytest.raises(pf.DataError, match="20 images, but .* 7 labels"):
        pf.recipe("progan/custom", root)
    with open(tmp_path / "other.labels", "wb") as file:
        np.save(file, stored)
    loader = pf.recipe("progan/custom", root, labels=tmp_path / "other.labels", max_labels=4)
    assert_batch(loader.at(0), LEVELS[0], served)


def test_the_options_as_plain_parts(pyramid, tmp_path):
    np.save(path := tmp_path / "other.npy", VECTORS[::-1])
    options = {"mirror": True, "limit": 9, "max_labels": 2, "resolution": 8, "lod": 0.5}
    recipe = pf.recipe("progan/custom", pyramid, labels=path, **options)
    data = pf.open({"image": pyramid, "label": np.load(path)[:, :2]}).select(slice(9))
    plan = pf.Progressive(0.5, resolution=8, full_size=True)
    parts = {"transforms": [pf.Flip()], "plan": plan, "endless": True, "channels_first": True}
    assert_same(recipe.at(5), pf.Loader(data, 16, **parts).at(5))


def test_a_folder_has_computed_levels_and_no_labels(tmp_path, cache_folder):
    for row, image in enumerate(LEVELS[0]):
        save_image(tmp_path / f"{row:02}.png", image.transpose(1, 2, 0))
    for cache in False, True:
        loader = pf.recipe("progan/custom", tmp_path, cache=cache)
        assert_converted(loader, LEVELS[0], np.zeros((ROWS, 0)))
        assert any(path.is_file() for path in cache_folder.rglob("*")) == cache
    assert loader.random_labels(7).shape == (7, 0)
    pytest.importorskip("torch")
    assert pf.recipe("progan/custom", tmp_path, to="torch").at(0)["label"].shape == (16, 0)


def test_a_folder_of_grey_images_in_splits_and_classes(tmp_path):
    for row, name in enumerate(["train/a", "train/b", "train/b", "val/c"]):
        save_image(tmp_path / name / f"{row}.png", PADDED[row])
    loader = pf.recipe("progan/custom", tmp_path, mode="L")
    assert_converted(loader, PADDED[:, None], np.eye(3)[[0, 1, 1]])
    assert loader.dataset.classes == ["a", "b", "c"]
    [batch] = pf.recipe("progan/custom", tmp_path, "valid", mode="L")
    assert_batch(batch, PADDED[3:, None], np.eye(3)[[2]])


def test_the_real_tfrecords(real):
    folder = real / "tfrecord/progan-mnist"
    records = (folder / "mnist-r02.tfrecords").read_bytes()
    values = re.findall(rb"(?s)data\x12\x14\x0a\x12\x0a\x10(.{16})", records)  # a key, 16 bytes
    pixels = np.frombuffer(b"".join(values), np.uint8).reshape(60_000, 1, 4, 4)
    assert_converted(
        pf.recipe("progan/custom", folder), pixels, np.load(folder / "mnist-rxx.labels")
    )
    with pytest.raises(pf.DataError, match=r"\(4, 4, 1\), but .*\(32, 32, 1\).*progan/custom"):
        pf.recipe("progan/mnist", folder)


@pytest.mark.parametrize("folder", ["", "MNIST/raw"])
def test_mnist_is_padded(tmp_path, folder):
    write_mnist(tmp_path / folder)
    assert_converted(pf.recipe("progan/mnist", tmp_path), PADDED[:, None], np.eye(10)[NUMBERS])


def test_real_digits(real, tmp_path):
    arrays = []
    for name, header in ("images-idx3-ubyte.gz", 16), ("labels-idx1-ubyte.gz", 8):
        path = shutil.copyfile(real / f"mnist/t10k-{name}", tmp_path / f"train-{name}")
        arrays.append(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header))
    pixels = np.pad(arrays[0].reshape(-1, 1, 28, 28)[:500], [(0, 0), (0, 0), (2, 2), (2, 2)])
    loader = pf.recipe("progan/mnist", tmp_path, limit=500)
    assert_converted(loader, pixels, np.eye(10)[arrays[1]])


def test_mnist_rgb_has_the_triples_of_the_legacy_generator(tmp_path):
    write_mnist(tmp_path, numbers=None)
    legacy = np.random.RandomState(123)
    first = np.array([legacy.randint(ROWS, size=3) for _ in range(500)])
    loader = pf.recipe("progan/mnist-rgb", tmp_path, limit=500)
    assert_converted(loader, PADDED[first], np.zeros((500, 0)))
    data = pickle.loads(pickle.dumps(pf.recipe("progan/mnist-rgb", tmp_path).dataset))
    last = legacy.randint(ROWS, size=3 * (1_000_000 - 500))[-3:]
    assert len(data) == 1_000_000
    np.testing.assert_array_equal(data[-1]["image"], PADDED[last].transpose(1, 2, 0))


@pytest.mark.parametrize("name", ["mnist", "mnist-rgb"])
def test_a_run_resumes_with_the_cache_on_or_off(tmp_path, name):
    options = {"root": write_mnist(tmp_path), "limit": 15, "hold": 20, "fade": 20}
    loader, resumed = (pf.recipe(f"progan/{name}", cache=c, **options) for c in (False, True))
    loader.next_batch(35)
    resumed.load_state_dict(loader.state_dict())
    assert_same(resumed.next_batch(), loader.next_batch())
    write_mnist(tmp_path, DIGITS[::-1])
    with pytest.raises((ValueError, pf.DataError), match="dataset"):
        pf.recipe(f"progan/{name}", **options).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("packed", [False, True])
def test_cifar_is_its_five_training_batches(tmp_path, packed):
    pixels = random_pixels(24, 3, 32, 32)
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        rows = np.arange(4 * i, 4 * i + 4)
        content = {b"data": pixels[rows].reshape(4, -1), b"labels": (rows % 10).tolist()}
        (folder / name).write_bytes(pickle.dumps(content, 2))
    if packed:
        shutil.make_archive(tmp_path / "cifar-10-python", "gztar", tmp_path, folder.name)
        shutil.rmtree(folder)
    loader = pf.recipe("progan/cifar10", tmp_path)
    assert len(loader.dataset) == 20
    assert_converted(loader, pixels, np.eye(10)[np.arange(20) % 10])


def test_celeba_is_cropped_and_not_resized(tmp_path):
    faces = random_pixels(3, 218, 178, 3)
    for row, face in enumerate(faces):
        save_image(tmp_path / f"img_align_celeba_png/{row + 1:06}.png", face)
        save_image(tmp_path / f"img_align_celeba/{row + 1:06}.jpg", face)
    crops = faces[:, 121 - 64 : 121 + 64, 89 - 64 : 89 + 64].transpose(0, 3, 1, 2)
    for root in tmp_path, tmp_path / "img_align_celeba_png":
        assert_converted(pf.recipe("progan/celeba", root), crops, np.zeros((3, 0)))
    jpegs = (tmp_path / "img_align_celeba").rename(tmp_path / "faces")
    stored = np.asarray(Image.open(jpegs / "000002.jpg"))[57:185, 25:153]
    np.testing.assert_array_equal(pf.recipe("progan/celeba", jpegs).dataset[1]["image"], stored)
    save_image(tmp_path / "img_align_celeba_png/000004.png", faces[0, :200])
    with pytest.raises(pf.DataError, match="000004.png is 178x200"):
        pf.recipe("progan/celeba", tmp_path).at(0)


@pytest.mark.parametrize(
    "folder", ["", "CelebA/Img/img_align_celeba_png", "celeba/img_align_celeba"]
)
def test_celeba_is_found_as_the_catalogue_finds_it(tmp_path, folder):
    face = random_pixels(218, 178, 3)
    save_image(tmp_path / folder / "000001.png", face)
    found = pf.recipe("progan/celeba", tmp_path).dataset[0]["image"]
    np.testing.assert_array_equal(found, face[57:185, 25:153])


def test_each_recipe_finds_its_own_pyramid_in_a_shared_folder(tmp_path, write):
    stems = {"mnist": "mnist", "mnist-rgb": "mnistrgb", "cifar10": "cifar10-32"}
    levels = {"mnist": levels_of(32, 1), "mnist-rgb": levels_of(32)}
    levels["cifar10"] = [255 - level for level in levels_of(32)]
    write(write_mnist(tmp_path) / "cifar100", levels_of(32))
    with pytest.raises(pf.DataError, match="cifar-10-batches-py is missing"):
        pf.recipe("progan/cifar10", tmp_path)
    paths = {name: write(tmp_path / stem, levels[name], VECTORS) for name, stem in stems.items()}
    for name, path in paths.items():
        for root in tmp_path, path:
            batch = pf.recipe(f"progan/{name}", root, lod=1).at(0)
            assert_batch(batch, enlarged(levels[name][1], 2), VECTORS)


def test_another_hdf5_file_of_that_name_is_passed_over(tmp_path):
    with h5py.File(write_mnist(tmp_path) / "mnist.h5", "w") as file:
        file["images"] = DIGITS[::-1]
    assert_batch(pf.recipe("progan/mnist", tmp_path).at(0), PADDED[:, None], np.eye(10)[NUMBERS])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom", "absent does not exist"),
        ("mnist", "train-images-idx3-ubyte.gz is missing.*https://"),
        ("mnist-rgb", "train-images-idx3-ubyte.gz is missing.*https://"),
        ("cifar10", "cifar-10-batches-py is missing.*https://"),
        ("celeba", "img_align_celeba_png is missing.*cuhk"),
    ],
)
def test_a_missing_file_is_named_with_its_source(tmp_path, name, message):
    with pytest.raises(pf.DataError, match=message):
        pf.recipe(f"progan/{name}", tmp_path / "absent")
    with pytest.raises(ValueError, match="needs root="):
        pf.recipe(f"progan/{name}")


def test_faulty_digits(tmp_path):
    write_mnist(tmp_path, numbers=None)
    with pytest.raises(pf.DataError, match="train-labels-idx1-ubyte.gz is missing"):
        pf.recipe("progan/mnist", tmp_path)
    assert pf.recipe("progan/mnist", tmp_path, max_labels=0).at(0)["label"].shape == (16, 0)
    with pytest.raises(pf.DataError, match=r"\(20, 28, 1\), but .*\(28, 28, 1\)"):
        pf.recipe("progan/mnist", write_mnist(tmp_path, DIGITS[:, :20]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"split": "test"}, ValueError, "split must be one of 'train', not 'test'"),
        ({"lod": 6}, ValueError, "out of range"),
        ({"resolution": 64}, ValueError, "64 is not a level"),
        ({"mode": "grey"}, ValueError, "mode must be one of"),
        ({"mode": "RGB"}, ValueError, "mode= converts only encoded images"),
        ({"limit": -1}, ValueError, "limit must be at least 0"),
        ({"max_labels": "most"}, ValueError, "max_labels must be one of 'all', 'full'"),
        ({"mirror": True, "transforms": pf.Normalize()}, TypeError, "must be a list"),
        ({"labels": VECTORS[:7]}, pf.DataError, "20 rows .* has 7"),
        ({"labels": "absent.npy"}, pf.DataError, "absent.npy does not exist"),
        ({"labels": NUMBERS - 1}, pf.DataError, r"run -1\.\.7"),
        ({"labels": NUMBERS * 10**8}, pf.DataError, "cannot be one-hot"),
        ({"labels": DIGITS}, pf.DataError, "not a number or a vector"),
    ],
)
def test_senseless_options(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        pf.recipe("progan/mnist", write_mnist(tmp_path), **options)


@pytest.mark.parametrize("spelling", ["all", "full"])
def test_the_originals_spellings(tmp_path, spelling):
    loader = pf.recipe("progan/mnist", write_mnist(tmp_path), max_labels=spelling, limit=0)
    np.testing.assert_array_equal(loader.dataset["label"], np.eye(10)[NUMBERS])


@pytest.mark.parametrize("planned", [False, True])
def test_shrinking_is_chosen_at_each_call(tmp_path, planned):
    loader = pf.recipe("progan/custom", write_hdf5(tmp_path / "set", LEVELS), full_size=planned)
    for asked in True, True, True, False, False, False, None, True:  # a repeat is prefetched
        batch = loader.next_batch(4, 2, full_size=asked)
        factor = 4 if (planned if asked is None else asked) else 1
        np.testing.assert_array_equal(batch["image"], enlarged(LEVELS[2], factor)[batch["index"]])
    with pytest.raises(ValueError, match="full_size= needs levels"):
        pf.Loader(loader.dataset, 4).next_batch(full_size=True)


@pytest.mark.parametrize(("options", "side"), [({}, 256), ({"size": 32}, 32)])
def test_lsun(real, tmp_path, options, side):
    lmdb, paths = pytest.importorskip("lmdb"), photos(real)
    for name, own in ("bedroom_train_lmdb", paths), ("bedroom_val_lmdb", paths[:2]):
        with (
            lmdb.open(str(tmp_path / name), 1 << 24) as database,
            database.begin(write=True) as put,
        ):
            for number, path in enumerate(own):
                put.put(b"%040x" % (99 - number), path.read_bytes())
    stored = np.stack([central_square(plain(p), side) for p in paths[::-1]]).transpose(0, 3, 1, 2)
    for root in tmp_path / "bedroom_train_lmdb", tmp_path:
        loader = pf.recipe("progan/lsun", root, full_size=False, **options)
        assert_batch(loader.next_batch(12, 0), stored, np.zeros((12, 0), np.float32))
    batch = loader.next_batch(12, 3)
    np.testing.assert_array_equal(batch["image"], np.rint(means(stored, 8))[batch["index"]])
    assert len(pf.recipe("progan/lsun", tmp_path, "valid").dataset) == 2


@pytest.mark.parametrize("form", ["images", "zip", "npy", "h5", "tfrecords"])
def test_celeba_hq_in_each_finished_form(real, tmp_path, form):
    side = 1024 if form == "h5" else 16  # only that size is looked for by name
    paths = photos(real)[: 2 if form == "h5" else None]
    faces = np.stack([central_square(plain(path), side) for path in paths])
    planes, root = faces.transpose(0, 3, 1, 2), tmp_path
    levels = [np.rint(means(planes, 2**lod)).astype(np.uint8) for lod in range(side.bit_length())]
    if form == "h5":
        write_hdf5(tmp_path / "celeba-hq-1024x1024", levels)
    elif form == "tfrecords":
        write_tfrecords(tmp_path / "celebahq", levels)
    for number, face in enumerate(faces):
        if form == "npy":
            np.save(tmp_path / f"imgHQ{number:05}.npy", planes[number : number + 1])
        elif form in ("images", "zip"):
            save_image(tmp_path / f"CelebA-HQ-img/{number}.png", face)
    if form == "zip":
        root = shutil.make_archive(tmp_path / "faces", "zip", tmp_path / "CelebA-HQ-img")
    loader = pf.recipe("progan/celeba-hq", root, resolution=side // 2)
    assert_batch(loader.at(0), levels[1], np.zeros((len(faces), 0), np.float32))


def test_celeba_hq_is_not_made_from_its_deltas_or_from_celeba(tmp_path):
    save_image(tmp_path / "000001.jpg", random_pixels(218, 178, 3))
    with pytest.raises(pf.DataError, match="not squares of one size"):
        pf.recipe("progan/celeba-hq", tmp_path)
    (tmp_path / "deltas00000.zip").touch()
    with pytest.raises(pf.DataError, match="holds the deltas"):
        pf.recipe("progan/celeba-hq", tmp_path)
