"""A remote source gives what its local copy gives."""

import gzip
import io
import multiprocessing
import pickle
import struct
import threading
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.test_every_format import LABELS, PIXELS, SHARDS, WRITERS
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._io.remote import ranges, stream
from pixfeed._io.sources import list_source


def assert_alike(remote, local):
    assert (remote.fields, remote.classes) == (local.fields, local.classes)
    assert repr(remote).splitlines()[1:] == repr(local).splitlines()[1:]
    assert remote.fingerprint == local.fingerprint
    rows = [-1, 0, 0, *range(len(local))[::-2]]
    assert_same(remote[rows], local[rows])


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format(place, kind):
    for number, rows in enumerate(SHARDS):
        WRITERS[kind](place.folder / f"shard{number}", rows)
    place.publish()
    data = place.open()
    assert_same(data[:], {"image": PIXELS, "label": LABELS})
    assert_alike(pickle.loads(pickle.dumps(data)), pf.open(place.folder))


LARGE = random_pixels(400, 32, 32, 3)  # above the size up to which all is fingerprinted


def _idx(path):
    path.write_bytes(struct.pack(">4I", 0x803, 400, 32, 96) + LARGE.tobytes())
    labels = struct.pack(">2I", 0x801, 400) + bytes(i % 10 for i in range(400))
    path.with_name("labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def _contiguous(path):
    with h5py.File(path, "w") as file:
        file["x"], file["y"] = LARGE, np.arange(400)
        file["caption"] = [f"row {i}" for i in range(400)]


def _shards(path):
    for i, part in enumerate(np.split(LARGE, 4)):
        np.save(path.with_name(f"x_{i}.npy"), part)
        np.save(path.with_name(f"y_{i}.npy"), np.arange(100) + i)


ARRAYS = {
    "plain.npy": lambda path: np.save(path, LARGE),
    "planes.npy": lambda path: np.save(path, LARGE.transpose(0, 3, 1, 2).astype(">f4", "C")),
    "frames.npy": lambda path: np.save(path, LARGE.reshape(4, 100, 32, 32, 3)),
    "stored.npz": lambda path: np.savez(path, x=LARGE, y=np.arange(400), z=np.ones((400, 700))),
    "images-idx3-ubyte": _idx,
    "contiguous.h5": _contiguous,
    "x_*.npy": _shards,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_are_read_by_range(http, name, cache_folder):
    ARRAYS[name](http.folder / name)
    options = {"axes": "TNHWC"} if name == "frames.npy" else {}
    data, local = http.open(name, **options), pf.open(http.folder / name, **options)
    assert_same(data[[70, 3]], local[[70, 3]])
    assert http.server.bytes_sent < LARGE.nbytes / 4
    assert sum(path.stat().st_size for path in cache_folder.rglob("*")) < LARGE.nbytes / 4
    assert_alike(data, local)


def test_layouts_that_ranges_do_not_suit_are_downloaded_once(http):
    np.save(http.folder / "fortran.npy", np.asfortranarray(LARGE))
    records = np.concatenate([np.ones((400, 1), np.uint8), LARGE.reshape(400, -1)], axis=1)
    (http.folder / "data_batch_1.bin").write_bytes(records.tobytes())
    for name in "fortran.npy", "data_batch_1.bin":
        assert_alike(pickle.loads(pickle.dumps(http.open(name))), pf.open(http.folder / name))
        http.server.seen.clear()
        http.open(name)[:]
        assert http.server.bytes_sent < 100_000


def test_an_image_a_file_and_shards_of_which_one_is_compressed(http):
    for i in range(3):
        np.save(http.folder / f"{i}.npy", PIXELS[i])
        WRITERS["tar"](http.folder / f"{i}.tar", SHARDS[i])
    (http.folder / "1.tar").write_bytes(gzip.compress((http.folder / "1.tar").read_bytes()))
    for name, axes in ("*.npy", "HWC"), ("*.tar", None):
        assert_alike(http.open(name, axes=axes), pf.open(http.folder / name, axes=axes))


def _classes(folder):
    names = ["cat/a b.png", "cat/ü%41+#.png", "cat-x/[1].png", "dog/a@2x.png", "dog/.x/a.png"]
    for i, name in enumerate(names):
        save_image(folder / "train" / name, PIXELS[i])
    for i, name in enumerate(["dog/1.png", "cat/2.png"]):
        save_image(folder / "val" / name, PIXELS[9 + i])
    (folder / "train" / ".DS_Store").write_bytes(b"x")
    (folder / "train" / "empty.md").touch()


def test_folders_globs_and_braces(place):
    _classes(place.folder)
    place.publish()
    patterns = ["train", "val", "train/*", "train/**/*.png", "t*/c[a]t/*.png", "train/{dog,cat}"]
    for name in [*patterns, "train/cat-x/[1].png", "train/dog/a@2x.png"]:
        assert_alike(place.open(name), pf.open(place.folder / name))
    assert place.open("val").classes == ["cat", "cat-x", "dog"]
    assert_alike(place.open("", "valid"), pf.open(place.folder, "valid"))
    for name, problem in ("nothing", "does not exist"), ("train/*.jpg", "matches no file"):
        with pytest.raises(pf.DataError, match=f"{place.url}/.* {problem}"):
            place.open(name)


def test_lists_keep_their_order_and_dicts_may_mix_places(place):
    for i in range(3):
        WRITERS["tar"](place.folder / f"{i:02}.tar", SHARDS[i])
    place.publish()
    assert np.array_equal(place.open("{00..02}.tar")[:]["image"], PIXELS)
    with pytest.raises(pf.DataError, match="03.tar does not exist"):
        place.open("{00..03}.tar")
    urls = [f"{place.url}/{i:02}.tar" for i in (1, 0)]
    paths = [place.folder / f"{i:02}.tar" for i in (0, 1)]
    data = pf.open({"image": urls, "other": paths}, storage_options=place.options)
    rows = [*SHARDS[1], *SHARDS[0]]
    assert_same(data[:], {"image": PIXELS[rows], "other": PIXELS[rows]})
    with pytest.raises(pf.DataError, match="different kinds of storage"):
        pf.open([urls[0], paths[0]], storage_options=place.options)


def test_parquet_that_names_files(place):
    for i in range(3):
        save_image(place.folder / "images" / f"{i}.png", PIXELS[i])
    cells = [{"bytes": None, "path": f"images/{i}.png"} for i in range(3)]
    pq.write_table(pa.table({"image": cells}), place.folder / "a.parquet")
    place.publish()
    assert np.array_equal(place.open("a.parquet").cache()[:]["image"], PIXELS[:3])


def test_a_file_url_is_a_local_path(folder):
    np.save(folder / "a.npy", PIXELS)
    assert np.array_equal(pf.open(f"file://{folder}/a.npy")[:]["image"], PIXELS)


@pytest.mark.s3
def test_a_listing_has_pages(s3):
    image = save_image(s3.folder / "a.png", PIXELS[0]).read_bytes()
    s3.system.pipe({f"{s3.url}/{i % 2}/{i:04}.png": image for i in range(1030)})
    s3.system.call_s3("put_object", Bucket="pixfeed", Key=f"{s3.url.split('/', 3)[3]}/marker/")
    data = s3.open()
    assert (len(data), data.classes) == (1030, ["0", "1"])
    assert 1 <= sum("continuation-token" in each.target for each in s3.server.seen) <= 2
    assert len(s3.server.seen) < 10
    assert np.array_equal(data[-1]["image"], PIXELS[0])


@pytest.mark.s3
def test_the_labels_of_many_shards_are_not_looked_up_one_by_one(s3):
    for i in range(40):
        np.save(s3.folder / f"x_{i}.npy", PIXELS[:2])
        np.save(s3.folder / f"y_{i}.npy", [i, i])
    s3.publish()
    assert s3.open("x_*.npy")[::2]["label"].tolist() == list(range(40))
    assert sum("labels" in each.target for each in s3.server.seen) < 100


def _captioned(path):
    with zipfile.ZipFile(path, "w") as archive:
        for i, image in enumerate(PIXELS):
            archive.write(save_image(path.with_name("p.png"), image), f"{i % 2}/{i}.png")
            archive.writestr(f"{i % 2}/{i}.txt", f"row {i}")


@pytest.mark.parametrize("name", ["a.zip", "stored.npz", "contiguous.h5", "x_*.npy"])
def test_the_second_epoch_makes_no_request(served, name):
    ARRAYS.get(name, _captioned)(served.folder / name)
    served.publish()
    with pf.Loader(served.open(name).cache(), 16, threads=0) as loader:
        joined(loader)
        served.server.seen.clear()
        second = joined(loader)
        loader.state_dict()
    assert not served.server.seen
    for field, values in pf.open(served.folder / name)[second["index"]].items():
        assert np.array_equal(second[field], values)


def test_a_batch_is_read_side_by_side_and_neighbours_share_a_request(served):
    pixels = random_pixels(64, 64, 64, 3)
    for i, part in enumerate(np.split(pixels, 4)):
        np.save(served.folder / f"{i}.npy", part)
    served.publish()
    data, together = served.open(), threading.Barrier(16, timeout=60)
    served.server.seen.clear()
    assert np.array_equal(data[[2, 0, 1, 1, 3]]["image"], pixels[[2, 0, 1, 1, 3]])
    assert len(served.server.seen) == 1
    served.server.fault = lambda request, answer: together.wait()  # none is answered before all
    assert np.array_equal(data[::4]["image"], pixels[::4])
    assert len(served.server.seen) == 17


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_and_spawned_workers_after_the_parent_has_read(served):
    WRITERS["zip"](served.folder / "a.zip", range(23))
    WRITERS["hdf5-lzf"](served.folder / "a.h5", range(23))
    served.publish()
    sources = {"image": served.open("a.zip"), "other": served.open("a.h5")}
    data = pf.open(sources)
    before = data[:]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply_async(data.__getitem__, [slice(None)]).get(120), before)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(data[:], before))
    child.start()  # this one has the parent's very objects
    child.join(120)
    assert child.exitcode == 0
    assert_same(data[:], {"image": PIXELS, "other": PIXELS})


def test_any_ranges_and_any_seeks(memory, monkeypatch):
    for module, name in (ranges, "GAP"), (ranges, "_PIECE"), (stream, "_FIRST"):
        monkeypatch.setattr(module, name, 5 if name == "GAP" else 16)
    contents = [random_pixels(100, seed=i).tobytes() for i in range(2)]
    for i, content in enumerate(contents):
        (memory.folder / str(i)).write_bytes(content)
    memory.publish()
    files = list_source([memory.url], {}).files

    @given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 100), st.integers(0, 60))))
    def check(wanted):
        cut = [(i, offset, min(size, 100 - offset)) for i, offset, size in wanted]
        spans = files.read(*np.array(cut, np.int64).reshape(-1, 3).T)
        assert list(map(bytes, spans)) == [contents[i][at:][:size] for i, at, size in cut]
        with files[0].open() as remote:
            for _, offset, size in wanted:
                local = io.BytesIO(contents[0])
                assert remote.seek(offset) == local.seek(offset)
                assert (remote.read(size), remote.tell()) == (local.read(size), local.tell())

    check()
