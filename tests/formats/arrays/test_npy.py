import gzip
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, run_python

import pixfeed as pf

LABELS = np.arange(50) % 7


def save(folder, **arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / name, array)
    return folder


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">u2", "<f4", ">f8"])
def test_any_memory_and_byte_order(tmp_path, pixels, order, dtype, cache_folder):
    np.save(tmp_path / "a.npy", pixels.astype(dtype, order=order))
    data = pf.open(tmp_path / "a.npy")
    expected = {"image": pixels.astype(np.dtype(dtype).newbyteorder("="))}
    assert_same(data[:], expected)
    assert_same(pickle.loads(pickle.dumps(data))[:], expected)
    batch = joined(pf.Loader(data, 16))
    np.testing.assert_array_equal(batch["image"], pixels[batch["index"]])
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_version_name_and_compression(tmp_path, pixels, version):
    with gzip.open(tmp_path / "blob", "wb") as stream:
        np.lib.format.write_array(stream, pixels, version)
    assert_same(pf.open(tmp_path / "blob")[:], {"image": pixels})


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and /proc")
def test_a_huge_file_opens_and_splits_without_being_read(tmp_path):
    shape = (1_281_149, 64, 64, 3)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, shape)[-1] = 7
    code = """
        import pickle, sys, pixfeed as pf
        data = pf.open(sys.argv[1])
        train, valid = data.split(5000)
        assert train.fingerprint != valid.fingerprint and len(pickle.dumps(train)) < 5000
        print(len(train), data[-1]["image"].min(), valid[0]["image"].max())
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    *facts, kilobytes = map(int, run_python(code, tmp_path / "a.npy").split())
    assert facts == [shape[0] - 5000, 7, 0]
    assert kilobytes < 1_000_000


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda b: b[:-1], "cut off"),
        (lambda b: b[:40], "header.*cut off"),
        (lambda b: b + b"\0", "longer than its header"),
        (lambda b: b.replace(b"(50,", b"(-5,"), "header.*damaged"),
        (lambda b: gzip.compress(b + bytes(10**7)), "longer than its header"),
    ],
)
def test_a_wrong_length_is_named(tmp_path, pixels, edit, message):
    path = save(tmp_path, a=pixels) / "a.npy"
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(pf.DataError, match=message) as error:
        pf.open(path)
    assert "a.npy" in str(error.value)


@given(place=st.integers(6, 127), value=st.integers(0, 255))
def test_a_damaged_header_gives_numpys_array_or_an_error(tmp_path_factory, place, value):
    path = save(tmp_path_factory.mktemp("npy"), a=random_pixels(5, 6, 9, 3)) / "a.npy"
    content = bytearray(path.read_bytes())
    content[place] = value
    path.write_bytes(content)
    try:
        got = pf.open(path)[:]["image"]
    except pf.DataError:
        return
    np.testing.assert_array_equal(got, np.load(path))


def test_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(pf.DataError, match="a.npy holds pickled objects"):
        pf.open(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("x_train", "y_train"),
        ("X", "y"),
        ("train_images", "train_labels"),
        ("faces256", "faces256-labels"),
    ],
)
def test_labels_are_found_beside_the_images(tmp_path, pixels, x, y):
    save(tmp_path, **{x: pixels, y: LABELS.astype("u1")[:, None]})
    for source in tmp_path, tmp_path / f"{x}.npy":
        assert_same(pf.open(source)[:], {"image": pixels, "label": LABELS})


def test_labels_of_another_length(tmp_path, pixels):
    save(tmp_path, x=pixels, y=LABELS[:49])
    with pytest.raises(pf.DataError, match="x.npy has 50 images, but .*y.npy has 49 labels"):
        pf.open(tmp_path)
    assert len(pf.open(tmp_path, fields=["image"])) == 50


@pytest.mark.parametrize(
    "names",
    [
        ("x_train", "y_train", "x_val", "y_val"),
        ("train/images", "train/labels", "valid/images", "valid/labels"),
        ("net32-train", "net32-train-labels", "net32-valid", "net32-valid-labels"),
    ],
)
def test_splits_in_names(tmp_path, pixels, names):
    arrays = pixels[:40], LABELS[:40], pixels[40:], LABELS[40:]
    save(tmp_path, **dict(zip(names, arrays, strict=True)))
    assert_same(pf.open(tmp_path, "valid")[:], {"image": pixels[40:], "label": LABELS[40:]})
    with pytest.raises(pf.DataError, match="'train', 'valid'.*split="):
        pf.open(tmp_path)


@pytest.mark.parametrize("pattern", ["part{}", "{}", "images_{}", "s{}/images"])
def test_shards_join_in_natural_order(tmp_path, pixels, pattern):
    shards = np.split(pixels, [1, 3, 3, 9, 14, 15, 20, 21, 30, 42, 44])  # one is empty
    save(tmp_path, **{pattern.format(i): shard for i, shard in enumerate(shards)})
    rows = np.random.default_rng(0).integers(0, 50, 200)
    data = pf.open(tmp_path)
    assert_same(data[:], {"image": pixels})
    assert_same(pickle.loads(pickle.dumps(data))[rows], {"image": pixels[rows]})


def test_each_shard_needs_its_labels(tmp_path, pixels):
    save(tmp_path, x1=pixels[:20], x2=pixels[20:], y1=LABELS[:20], y2=LABELS[20:])
    assert_same(pf.open(tmp_path)[:], {"image": pixels, "label": LABELS})
    save(tmp_path, y1=LABELS[:21], y2=LABELS[21:])
    with pytest.raises(pf.DataError, match="x1.npy has 20 images.*y1.npy has 21"):
        pf.open(tmp_path)
    (tmp_path / "y2.npy").unlink()
    with pytest.raises(pf.DataError, match="50 images.*21 labels"):
        pf.open(tmp_path)


@pytest.mark.parametrize("other", [np.zeros((5, 6, 8, 3), "u1"), np.zeros((5, 6, 9, 3), "f4")])
def test_unlike_shards_are_named(tmp_path, pixels, other):
    with pytest.raises(pf.DataError, match="shards differ: .*a1.npy.*a2.npy"):
        pf.open(save(tmp_path, a1=pixels, a2=other))


def test_a_list_is_shards_but_a_folder_of_unrelated_names_is_ambiguous(tmp_path, pixels):
    save(tmp_path, cats=pixels[:20], dogs=pixels[20:])
    assert_same(pf.open([tmp_path / "cats.npy", tmp_path / "dogs.npy"])[:], {"image": pixels})
    backwards = pf.open([tmp_path / "dogs.npy", tmp_path / "cats.npy"])
    assert_same(backwards[:], {"image": np.roll(pixels, -20, 0)})
    with pytest.raises(pf.DataError, match="image= among 'cats'.*'dogs'"):
        pf.open(tmp_path)
    assert_same(pf.open(tmp_path, image="dogs")[:], {"image": pixels[20:]})


def test_a_file_of_labels_in_a_dict(tmp_path, pixels):
    save(tmp_path, a=pixels, b=LABELS)
    data = pf.open({"image": tmp_path / "a.npy", "label": tmp_path / "b.npy"})
    assert_same(data[:], {"image": pixels, "label": LABELS})


@pytest.mark.skipif(sys.platform == "win32", reason="needs setrlimit")
def test_a_thousand_shards_need_few_descriptors(tmp_path):
    for i in range(1000):
        np.save(tmp_path / f"shard-{i}.npy", np.full((2, 5, 5), i, np.uint16))
    code = """
        import resource, sys, numpy as np, pixfeed as pf
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        got = pf.open(sys.argv[1])[::-1]["image"][::-1, 0, 0, 0]
        assert (got == np.arange(2000) // 2).all()
    """
    run_python(code, tmp_path)


def test_an_unknown_version_is_refused(tmp_path, pixels):
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array(stream, pixels, (2, 0))
        stream.seek(6)
        stream.write(b"\4")
    with pytest.raises(pf.DataError, match="version, 4.0, is unknown"):
        pf.open(tmp_path / "a.npy")
