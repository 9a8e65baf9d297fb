import errno
import os
import pickle
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import filelock
import h5py
import numpy as np
import pytest
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._dataset import cache
from pixfeed._dataset.columns.chunked import ChunkedColumn
from pixfeed._dataset.columns.resized import BucketedColumn, ResizedColumn
from pixfeed._dataset.fill import ray
from pixfeed._io import mounts

PIXELS = random_pixels(30, 12, 10, 3)
SIZES = [(8, 8), (4, 12), (12, 4)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(cache, "_MIN_PIECE", 4)


@pytest.fixture
def folder(tmp_path):
    for row, pixels in enumerate(PIXELS):
        save_image(tmp_path / "data" / f"{row:02}.png", pixels)
    return tmp_path / "data"


@pytest.fixture
def mixed(tmp_path):
    for row in range(14):
        shape = [(20, 21), (10, 33), (31, 9)][row * row % 7 % 3]
        save_image(tmp_path / "mixed" / f"{row:02}.png", random_pixels(*shape, 3, seed=row))
    return pf.open(tmp_path / "mixed").resize(SIZES, conditioning=True)


def spy_on(kind, monkeypatch, before=lambda rows: None):
    """The rows that columns of this kind were asked for."""
    rows, fetch = [], kind.fetch

    def spy(column, wanted):
        before(wanted)
        rows.extend(wanted.tolist())
        return fetch(column, wanted)

    monkeypatch.setattr(kind, "fetch", spy)
    return rows


def test_the_rows_of_the_view_are_prepared_once_and_at_once(folder, monkeypatch):
    data = pf.open(folder).resize(8)
    expected, prepared = data[:], spy_on(ResizedColumn, monkeypatch)
    data.select([20, 3, 3, 7]).cache(fill="threads")
    assert sorted(prepared) == [3, 7, 20]
    filled = data.cache(fill="threads")
    assert sorted(prepared) == list(range(30))
    assert_same(filled[:], expected)
    assert_same(data.cache(fill="threads")[:], expected)
    assert len(prepared) == 30


def test_an_interrupted_fill_goes_on_where_it_was(folder, monkeypatch):
    def interrupt(rows):
        if 17 in rows and not stops:
            stops.append(rows)
            raise KeyboardInterrupt

    data, stops = pf.open(folder).resize(8), []
    prepared = spy_on(ResizedColumn, monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        data.cache(fill="threads")
    assert 16 <= len(prepared) < 30
    data.cache(fill="threads")
    assert sorted(prepared) == list(range(30))


def test_ranks_share_the_pieces_and_each_returns_with_all(folder, monkeypatch):
    def meet(rows):  # no piece ends before both ranks are within one
        if not met.is_set():
            both.wait(60)
            met.set()

    def rank(_):
        data = pf.open(folder).resize(8).cache(fill="threads")
        return sorted(prepared), data

    both, met = threading.Barrier(2), threading.Event()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4096")  # a thread a rank
    prepared = spy_on(ResizedColumn, monkeypatch, meet)
    with ThreadPoolExecutor(2) as pool:
        for seen, _ in pool.map(rank, range(2)):
            assert seen == list(range(30))


def test_a_file_system_without_locks_is_filled_all_the_same(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    data = pf.open(folder).resize(8).cache()
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    prepared = spy_on(ResizedColumn, monkeypatch)
    data.cache(fill="threads")
    assert sorted(prepared) == list(range(30))


def test_no_chunk_is_unpacked_twice(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", data=PIXELS, chunks=(7, 12, 10, 3), compression="gzip")
    data, read = pf.open(tmp_path / "a.h5"), spy_on(ChunkedColumn, monkeypatch)
    filled = data.select(slice(1, None, 2)).cache(fill="threads")
    np.testing.assert_array_equal(filled[:]["image"], PIXELS[1::2])
    assert sorted(read) == list(range(30))


def test_unreadable_rows_are_reported_and_left_to_the_loader(folder):
    for row in 9, 10:
        (folder / f"{row:02}.png").write_bytes(b"")
    with pytest.warns(UserWarning, match=r"left out 2 unreadable rows.*09\.png") as caught:
        data = pf.open(folder).cache(fill="threads")
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(data[[8, 11]]["image"], PIXELS[[8, 11]])
    with pytest.raises(pf.DataError, match=r"10\.png"):
        data[10]


@pytest.mark.skipif(sys.platform == "win32", reason="needs pwrite")
def test_a_full_disk_ends_a_fill(folder, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", fill)
    with pytest.raises(pf.DataError, match="No space left.*PIXFEED_CACHE"):
        pf.open(folder).cache(fill="threads")


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's table of mounts")
def test_on_nfs_nothing_is_written_by_whole_pages(folder, tmp_path, monkeypatch):
    import fcntl

    def spy(descriptor, data, offset):
        writes.append(
            (offset, len(data), bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC))
        )
        return pwrite(descriptor, data, offset)

    table = f"/dev/a / ext4 rw 0 0\nhost:/x {tmp_path.resolve()}/a\\040b nfs4 rw 0 0\n"
    (tmp_path / "mounts").write_text(table)
    monkeypatch.setattr(mounts, "_TABLE", tmp_path / "mounts")
    monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / "a b" / "cache"))
    assert not mounts.on_network(tmp_path / "a" / "cache")
    writes, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", spy)
    pf.open(folder).cache()[3]
    assert writes == [(4096 + 3 * 360, 360, True), (3 * 8, 8, True)]
    np.testing.assert_array_equal(pf.open(folder).cache(fill="threads")[:]["image"], PIXELS)


@pytest.mark.parametrize("fill", [None, "threads"])
def test_buckets_are_cached(mixed, monkeypatch, fill):
    expected = [mixed[row] for row in range(14)]
    assert {row["image"].shape[:2] for row in expected} == set(SIZES)
    prepared = spy_on(BucketedColumn, monkeypatch)
    cached = mixed.cache(fill)
    assert len(prepared) == (14 if fill else 0)
    for data in cached, pickle.loads(pickle.dumps(cached)), mixed.cache(), cached.cache():
        assert (data.fingerprint, data.fields) == (mixed.fingerprint, mixed.fields)
        for row in range(14):
            assert_same(data[row], expected[row])
    assert sorted(prepared) == list(range(14))
    with pytest.raises(pf.DataError, match=r"different buckets.*00\.png"):
        cached[:]


def test_no_ray_cluster_is_started(folder, monkeypatch):
    def init(address):
        assert address == "auto"
        raise ConnectionError

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=bool, init=init))
    with pytest.raises(ConnectionError, match="ray start --head"):
        pf.open(folder).cache(fill="ray")


def test_a_ray_worker_must_see_the_cache_folder(tmp_path):
    with pytest.raises(pf.DataError, match=f"on {socket.gethostname()} does not share.*{tmp_path}"):
        ray._task(tmp_path / "token", [], None)


def test_the_place_is_checked(folder, monkeypatch):
    with pytest.raises(ValueError, match="'threads', 'ray', not True"):
        pf.open(folder).cache(fill=True)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ModuleNotFoundError, match="pip install ray"):
        pf.open(folder).cache(fill="ray")
