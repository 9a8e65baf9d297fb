"""The same rows, written by other tools in every format, crossed with all that a dataset does."""

import gzip
import io
import multiprocessing
import pickle
import shutil
import tarfile
import warnings
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from formats.records.writer import example, framed
from PIL import Image
from support import assert_same, joined, random_pixels

import pixfeed as pf

PIXELS, LABELS = random_pixels(23, 12, 10, 3), np.arange(23) % 4
SHARDS = [range(7), range(7, 12), range(12, 23)]  # no multiples of a chunk


def _png(row):
    stream = io.BytesIO()
    Image.fromarray(PIXELS[row]).save(stream, "PNG", compress_level=0)
    return stream.getvalue()


def _files(rows):
    for row in rows:
        yield f"{row:02}.cls", b"%d" % LABELS[row]
        yield f"{row:02}.png", _png(row)


def _loose(path, rows):
    for name, data in _files(rows):
        (path.parent / name).write_bytes(data)


def _zip64(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in _files(rows):
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)


def _tar(path, rows):
    with tarfile.open(path, "w") as archive:
        for name, data in _files(rows):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def _npz(path, rows):
    with path.open("wb") as stream:
        np.savez_compressed(stream, x=np.asfortranarray(PIXELS[rows]), y=LABELS[rows])


def _pickle(path, rows):
    path.write_bytes(pickle.dumps({"images": PIXELS[rows], "labels": LABELS[rows].tolist()}))


def _hdf5(compression):
    def write(path, rows):
        with h5py.File(path, "w") as file:
            planes = PIXELS[rows].transpose(0, 3, 1, 2)
            file.create_dataset("x", data=planes, chunks=(4, 2, 5, 10), compression=compression)
            file["y"] = LABELS[rows]

    return write


def _encoded_records(path, rows):
    records = (example({"image": _png(row), "label": int(LABELS[row])}) for row in rows)
    path.write_bytes(b"".join(map(framed, records)))


def _raw_records(path, rows):
    records = (
        example({"image": PIXELS[r].tobytes(), "shape": [12, 10, 3], "label": int(LABELS[r])})
        for r in rows
    )
    path.write_bytes(gzip.compress(b"".join(map(framed, records))))


def _parquet(path, rows):
    table = {"image": [{"bytes": _png(row), "path": "x"} for row in rows], "label": LABELS[rows]}
    pq.write_table(pa.table(table), path, row_group_size=4, compression="none")


def _arrow(path, rows):
    table = pa.table({"image": [_png(row) for row in rows], "label": LABELS[rows]})
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


def _mat(path, rows):
    scipy.io.savemat(path, {"X": PIXELS[rows].transpose(1, 2, 3, 0), "y": LABELS[rows]}, False)


WRITERS = {
    "folder": _loose,
    "zip": _zip64,
    "tar": _tar,
    "npz": _npz,
    "pickle": _pickle,
    "hdf5": _hdf5("gzip"),
    "hdf5-lzf": _hdf5("lzf"),
    "tfrecord": _encoded_records,
    "tfrecord-raw": _raw_records,
    "parquet": _parquet,
    "arrow": _arrow,
    "mat": _mat,
}


def _write(folder, kind):
    folder.mkdir()
    for number, rows in enumerate(SHARDS):
        WRITERS[kind](folder / f"shard{number}", rows)
    return folder


@pytest.fixture(params=WRITERS)
def folder(request, tmp_path):
    return _write(tmp_path / "set", request.param)


def _resized(rows):
    images = (Image.fromarray(each).crop((0, 1, 10, 11)) for each in PIXELS[rows])
    return np.stack([each.resize((6, 6), Image.Resampling.LANCZOS) for each in images])


def test_views_resizing_caching_and_pickling_in_any_order(folder):
    data, rows = pf.open(folder), [22, 6, 7, 7, 0, 12, 11]
    for each in data.cache(), data, pickle.loads(pickle.dumps(data.cache())):
        assert_same(each[rows], {"image": PIXELS[rows], "label": LABELS[rows]})
    for each in (
        data.select(rows).resize(6).cache(),
        data.resize(6).cache().select(rows),
        data.cache().select(rows).resize(6),
        pf.open({"image": data.select(rows), "label": LABELS[rows]}).resize(6).cache(),
    ):
        with pf.Loader(pickle.loads(pickle.dumps(each)), 3, threads=2) as loader:
            found = joined(loader)
        assert np.array_equal(found["image"], _resized(rows)[found["index"]])
        assert np.array_equal(found["label"], LABELS[rows][found["index"]])


def test_a_fork_goes_on_filling_the_cache(folder):
    data = pf.open(folder).resize(6).cache()
    data[[0, 8]]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(data[5:]["image"], _resized(slice(5, None)))
    )
    with warnings.catch_warnings(action="ignore"):  # other tests have left threads behind
        child.start()
    child.join(60)
    assert child.exitcode == 0
    assert np.array_equal(data[:]["image"], _resized(slice(None)))


def test_the_fingerprint_survives_copying_under_other_names(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    for shard in list(copy.glob("shard*")):
        shard.rename(shard.with_name(f"part-{shard.name[-1]}"))
    assert pf.open(copy).fingerprint == pf.open(folder).fingerprint
    first = min(set(folder.iterdir()) - set(folder.glob("*.cls")))
    renamed = shutil.copyfile(first, folder.with_name("renamed"))
    assert pf.open(renamed).fingerprint == pf.open(first).fingerprint


def test_a_cache_notices_other_rows_in_a_shard(folder, request):
    pf.open(folder).cache()[:]
    if (kind := request.node.callspec.params["folder"]) in ("folder", "zip"):
        return  # they sort their rows by name
    WRITERS[kind](folder / "shard1", SHARDS[1][::-1])
    assert np.array_equal(pf.open(folder).cache()[7:12]["image"], PIXELS[11:6:-1])


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "hdf5", "tfrecord", "parquet"])
def test_a_bad_row_is_substituted_alike_with_a_cache_and_without(tmp_path, kind):
    folder = _write(tmp_path / "set", kind)
    path = folder / ("09.png" if kind == "folder" else "shard1")
    content = bytearray(path.read_bytes())
    if kind == "hdf5":
        with h5py.File(path) as file:
            content[file["x"].id.get_chunk_info(0).byte_offset + 9] ^= 1
    else:
        content[content.index(_png(9)) + 99] ^= 1
    path.write_bytes(content)
    data, epochs = pf.open(folder).resize(6), []
    for each in data, data.cache(), data.cache():
        with pytest.raises(pf.DataError, match=path.name):
            each[9]
        with pf.Loader(each, 5, on_error="substitute") as loader, pytest.warns(match=path.name):
            epochs.append(joined(loader))
        assert_same(epochs[-1], epochs[0])
    rows = epochs[0]["index"]
    assert set(range(23)) - set(rows) == ({7, 8, 9, 10} if kind == "hdf5" else {9})
    assert np.array_equal(epochs[0]["image"], _resized(rows))
    assert np.array_equal(epochs[0]["label"], LABELS[rows])
