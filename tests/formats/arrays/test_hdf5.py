import ctypes
import multiprocessing
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import deflate
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, run_python

import pixfeed as pf
from pixfeed._dataset.dataset import table_of

ROWS = [49, 3, 4, 3, 20, 0]
STORAGE = [
    {},
    {"chunks": (7, 4, 4, 2)},
    {"chunks": (1, 6, 9, 3), "compression": "gzip"},
    {"chunks": (7, 4, 4, 2), "compression": "gzip", "shuffle": True},
    {"compression": "lzf", "shuffle": True},
    {"compression": "gzip", "fletcher32": True},
    {"scaleoffset": 0},
    {"chunks": (64, 8, 9, 3), "maxshape": (None, None, 9, 3), "compression": "gzip"},
    {"chunks": (7, 2, 9, 3), "maxshape": (50, None, 9, 3), "compression": "gzip"},
    {"chunks": (7, 2, 4, 3), "maxshape": (90, 11, 20, 3)},
    {"chunks": (7, 2, 4, 3), "maxshape": (None, 11, 20, 3)},
]


def write(path, arrays, file_options=None, **options):
    with h5py.File(path, "w", **file_options or {}) as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)
    return path


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(
    "file_options", [{}, {"libver": "latest"}, {"userblock_size": 512}, {"userblock_size": 4096}]
)
def test_any_storage(tmp_path, pixels, storage, file_options):
    values = pixels.astype(np.uint16) * 3
    data = pf.open(write(tmp_path / "a.h5", {"x": values}, file_options, **storage))
    assert_same(data[:], {"image": values})
    assert_same(pickle.loads(pickle.dumps(data))[ROWS], {"image": values[ROWS]})


@given(
    order=st.permutations(range(5)),
    chunks=st.tuples(*[st.integers(1, side) for side in (9, 2, 4, 5, 3)]),
    dtype=st.sampled_from(["u1", "?", ">i2", "<f2", ">f4", "<f8"]),
    compression=st.sampled_from([None, "gzip", "lzf"]),
    shuffle=st.booleans(),
    rows=st.lists(st.integers(0, 8), min_size=1, max_size=12),
)
def test_any_chunks_and_axes(tmp_path_factory, order, chunks, dtype, compression, shuffle, rows):
    clips = random_pixels(9, 2, 4, 5, 3).astype(dtype)
    path = write(
        tmp_path_factory.mktemp("hdf5") / "a.h5",
        {"x": clips.transpose(order)},
        chunks=tuple(chunks[i] for i in order),
        compression=compression,
        shuffle=shuffle,
    )
    data = pf.open(path, axes="".join("NTHWC"[i] for i in order))
    assert_same(data[rows], {"image": clips[rows].astype(clips.dtype.name)})


@pytest.mark.parametrize("storage", STORAGE[:5])
@pytest.mark.parametrize("written", [0, 10])
def test_unwritten_chunks_have_the_fill_value(tmp_path, pixels, storage, written):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", pixels.shape, ">i2", fillvalue=-7, **storage)
        dataset[20 : 20 + written] = pixels[:written]
        expected = dataset[:].astype("i2")
    assert_same(pf.open(tmp_path / "a.h5")[:], {"image": expected})


def test_unwritten_chunks_that_are_never_to_be_filled(tmp_path, pixels):
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_chunk((1, 6, 9, 3))
    options.set_fill_value(np.array(7, "u1"))
    options.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = created(file, pixels, options)
        dataset[:9] = pixels[:9]
        expected = dataset[:]
    assert_same(pf.open(tmp_path / "a.h5")[:], {"image": expected})


def created(file, like, options):
    kind, space = h5py.h5t.py_create(like.dtype), h5py.h5s.create_simple(like.shape)
    return h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, space, options))


@pytest.mark.skipif(os.name == "nt", reason="a library there does not show those that it uses")
def test_edge_chunks_that_are_left_unfiltered(tmp_path, pixels):
    values, options = pixels * np.uint16(3), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_chunk((7, 4, 9, 3))
    options.set_shuffle()
    options.set_deflate(4)
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(options.id), 2) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        created(file, values, options)[:] = values
    assert_same(pf.open(tmp_path / "a.h5")[:], {"image": values})


def test_chunks_that_were_placed_in_advance(tmp_path, pixels):
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_chunk((7, 4, 4, 3))
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)  # so they need no index
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(pixels.shape, (60, 13, 20, 3))
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.STD_U8LE, space, options))[:] = pixels
    assert_same(pf.open(tmp_path / "a.h5")[:], {"image": pixels})


def test_a_shuffle_of_units_that_are_not_the_values(tmp_path, pixels):
    path = write(tmp_path / "a.h5", {"x": pixels * np.uint32(99_999)}, **STORAGE[3])
    old, new = (b"shuffle\0" + struct.pack("<I", size) for size in (4, 2))
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    with h5py.File(path) as file:
        assert_same(pf.open(path)[:], {"image": file["x"][:]})


def test_a_chunk_that_skipped_its_filter(tmp_path, pixels):
    path = write(tmp_path / "a.h5", {"x": pixels}, **STORAGE[2])
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((3, 0, 0, 0), pixels[9].tobytes(), filter_mask=1)
    assert_same(pf.open(path)[[3, 4]], {"image": pixels[[9, 4]]})


@pytest.mark.parametrize("chunks", [None, (2, 5, 5)])
def test_a_type_that_hdf5_must_convert(tmp_path, chunks):
    values = random_pixels(4, 5, 5).astype(np.uint16)
    twelve_bits = h5py.h5t.STD_U16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    path = write(tmp_path / "a.h5", {"x": values}, dtype=h5py.Datatype(twelve_bits), chunks=chunks)
    assert_same(pf.open(path)[:], {"image": values[..., None]})


def test_gzip_chunks_are_inflated_once_and_without_h5py(tmp_path, pixels, monkeypatch):
    path = write(tmp_path / "a.h5", {"x": pixels}, chunks=(10, 6, 9, 3), compression="gzip")
    data, calls, inflate = pf.open(path), [], deflate.zlib_decompress
    monkeypatch.delattr(h5py, "File")
    monkeypatch.setattr(deflate, "zlib_decompress", lambda *a: calls.append(a) or inflate(*a))
    assert_same(data[ROWS], {"image": pixels[ROWS]})
    assert len(calls) == 3
    assert table_of(data).columns["image"].rows_per_chunk == 10


def test_many_chunks_are_indexed_once_and_again_after_a_change(tmp_path, cache_folder):
    for seed in 0, 1:
        values = random_pixels(1200, 5, 5, 1, seed=seed)
        path = write(tmp_path / "a.h5", {"x": values}, chunks=(1, 5, 5, 1), compression="gzip")
        for _ in range(2):
            assert_same(pf.open(path)[:], {"image": values})
        assert len(list(cache_folder.glob("index/*.arrays"))) == seed + 1


@pytest.mark.parametrize("fletcher32", [False, True])
def test_a_damaged_chunk_is_named_and_spoils_no_other(tmp_path, pixels, fletcher32):
    path = write(tmp_path / "a.h5", {"x": pixels}, fletcher32=fletcher32, **STORAGE[2])
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(49).byte_offset
    content = bytearray(path.read_bytes())
    content[offset + 30] ^= 1
    path.write_bytes(content)
    data = pf.open(path)
    assert data.fingerprint
    assert_same(data[:49], {"image": pixels[:49]})
    with pytest.raises(pf.DataError, match=r"chunk at \[49, 0, 0, 0\] of 'x' in .*a.h5"):
        data[ROWS]


@pytest.mark.parametrize("kept", [20, 2000, -1])
def test_a_cut_off_file_is_named(tmp_path, pixels, kept):
    path = write(tmp_path / "a.h5", {"x": pixels})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(pf.DataError, match="a.h5 is cut off"):
        pf.open(path)


def test_a_missing_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4, 5, 5), "u1", compression=400, allow_unknown_filter=True)
    with pytest.raises(pf.DataError, match="filter 400.*hdf5plugin"):
        pf.open(tmp_path / "a.h5")


def test_values_in_other_files_are_refused(tmp_path, pixels):
    layout = h5py.VirtualLayout(pixels.shape, pixels.dtype)
    layout[:] = h5py.VirtualSource("absent.h5", "x", pixels.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["x"] = h5py.ExternalLink("a.h5", "x")
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["x"], file["y"] = pixels, h5py.ExternalLink("absent.h5", "y")
    for name in "a.h5", "b.h5", "c.h5":
        with pytest.raises(pf.DataError, match=f"{name} is virtual or external"):
            pf.open(tmp_path / name)


def test_links_text_and_things_that_are_no_fields(tmp_path, pixels):
    captions = [f"naïve {i}" for i in range(50)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["caption"] = pixels, np.array(captions, h5py.string_dtype())
        file["circle"], file["dangling"] = h5py.SoftLink("/"), h5py.SoftLink("/absent")
        file["nothing"], file["type"] = h5py.Empty("f"), np.dtype("i4")
        file["table"] = np.zeros(50, [("a", "i4"), ("b", "f4")])
    got = pf.open(tmp_path / "a.h5")[:]
    assert got.pop("caption") == captions
    assert_same(got, {"image": pixels})


@pytest.mark.parametrize("storage", [STORAGE[0], STORAGE[3], STORAGE[4]])
def test_threads_share_it_and_nothing_stays_open(tmp_path, pixels, storage):
    path = write(tmp_path / "a.h5", {"x": pixels}, **storage)
    data = pf.open(path)
    with ThreadPoolExecutor(4) as pool:
        got = joined(pool.map(data.__getitem__, np.arange(50)[:, None]))
    assert_same(got, {"image": pixels})
    if os.path.isdir("/proc/self/fd"):
        links = (os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd"))
        assert str(path) not in links
    h5py.File(path, "r+").close()  # this needs the file's lock


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers_after_the_parent_has_read(tmp_path, pixels, method):
    paths = [write(tmp_path / f"{i}.h5", {"x": pixels}, **STORAGE[i]) for i in (0, 3, 4)]
    code = """
        import multiprocessing, operator, sys, pixfeed as pf
        sets = [pf.open(path) for path in sys.argv[2:]]
        expected = [data[5:30]["image"] for data in sets]
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            got = pool.starmap(operator.getitem, [(data, slice(5, 30)) for data in sets])
        assert all((a["image"] == b).all() for a, b in zip(got, expected))
    """
    run_python(code, method, *paths)


def pyramid(path, rows=lambda side: 10):
    levels = {side: random_pixels(rows(side), 3, side, side, seed=side) for side in (8, 4, 2, 1)}
    with h5py.File(path, "w") as file:
        for side, level in levels.items():
            row = level.shape[1:]
            options = {"chunks": (-(-128 // level[0].size), *row), "maxshape": (None, *row)}
            file.create_dataset(f"data{side}x{side}", data=level, compression=4, **options)
    return {side: level.transpose(0, 2, 3, 1) for side, level in levels.items()}


def test_a_progan_pyramid(tmp_path):
    levels, labels = pyramid(tmp_path / "cifar.h5"), np.eye(10, dtype=np.float32)[::-1]
    assert_same(pf.open(tmp_path / "cifar.h5")[:], {"image": levels[8]})
    np.save(tmp_path / "cifar-labels.npy", labels)
    data = pf.open(tmp_path)
    assert_same(data[:], {"image": levels[8], "label": labels})
    lower = table_of(data).columns["image"].lower_levels()
    for column, expected in zip(lower, list(levels.values())[1:], strict=True):
        np.testing.assert_array_equal(column.read(np.arange(10)), expected)
    assert_same(pf.open(tmp_path, image="data4x4")[:], {"image": levels[4], "label": labels})
    np.save(tmp_path / "cifar-labels.npy", labels[1:])
    with pytest.raises(pf.DataError, match="10 images, but .*cifar-labels.npy has 9"):
        pf.open(tmp_path)


def test_levels_of_unequal_length(tmp_path):
    pyramid(tmp_path / "a.h5", lambda side: 10 if side > 2 else 7)
    with pytest.raises(pf.DataError, match=r"'data8x8'.*\(10, .*'data.x.'.*\(7, "):
        pf.open(tmp_path / "a.h5")


@pytest.mark.parametrize(("frames", "clips"), [(1, 7), (5, 7), (7, 7)])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_neural_em(tmp_path, frames, clips, storage):
    groups = (random_pixels(frames, clips, 6, 8, 1) % 4).astype(np.float32)
    pixels = {"features": groups > 0, "groups": groups, "masks": groups == [1, 2, 3, 4, 5]}
    plain = {"events": groups[:, :, :1, :1], "positions": groups[:, :, :3, :2, 0]}
    arrays = {f"validation/{key}": array for key, array in (pixels | plain).items()}
    arrays |= {"training/features": groups[:, :3]}
    path = write(tmp_path / "shapes.h5", arrays, **storage)
    steps = [pf.Flip(1), pf.Normalize(mean=0, std=2)]
    got = joined(pf.Loader(pf.open(path, "valid"), 4, shuffle=False, transforms=steps))
    expected = {key: array.swapaxes(0, 1)[..., ::-1, :] for key, array in pixels.items()}
    expected["image"] = expected.pop("features").astype(np.float32) / 2
    expected |= {key: array.swapaxes(0, 1) for key, array in plain.items()}
    assert_same({key: got[key] for key in expected}, expected)
    assert_same(pf.open(path, "train")[:], {"image": groups[:, :3].swapaxes(0, 1)})


def test_other_clips_called_features_are_not_time_major(tmp_path):
    clips = random_pixels(4, 5, 6, 8, 1)
    path = write(tmp_path / "a.h5", {"train/features": clips, "test/features": clips})
    assert_same(pf.open(path, "test")[:], {"image": clips})


def test_a_real_file(real):
    path = real / "hdf5" / "test_catvnoncat.h5"
    data = pf.open(path)
    with h5py.File(path) as file:
        assert_same(data[:], {"image": file["test_set_x"][:], "label": file["test_set_y"][:]})
    assert data.classes == ["non-cat", "cat"]


def test_an_error_that_is_never_freed_does_not_crash_the_exit(tmp_path):
    with h5py.File(tmp_path / "cut.h5", "w") as file:
        file["image"] = random_pixels(50, 8, 8, 3)
    os.truncate(tmp_path / "cut.h5", 2000)
    code = """
        import ctypes, sys
        import pixfeed as pf
        try:
            pf.open(sys.argv[1])
        except pf.DataError as error:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))
            print(error)
    """
    assert "cut off or damaged" in run_python(code, tmp_path / "cut.h5")
