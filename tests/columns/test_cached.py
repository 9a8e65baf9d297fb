import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, joined, random_pixels, run_python, save_image

import pixfeed as pf
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._transforms.lazy.encoded import EncodedImages

PIXELS = random_pixels(30, 12, 10, 3)


@pytest.fixture
def folder(tmp_path):
    for row, pixels in enumerate(PIXELS):
        save_image(tmp_path / "data" / f"{row // 15}" / f"{row:02}.bmp", pixels)
    return tmp_path / "data"


@pytest.fixture
def decoded(monkeypatch):
    """The rows that are decoded."""
    rows, read_into = [], EncodedImages.read_into

    def spy(source, wanted, out):
        rows.extend(wanted.tolist())
        read_into(source, wanted, out)

    monkeypatch.setattr(EncodedImages, "read_into", spy)
    return rows


def store_in(cache_folder):
    [path] = (path for path in (cache_folder / "rows").iterdir() if not path.suffix)
    return path


@pytest.mark.parametrize("planar", [False, True])
def test_the_cache_changes_no_result(folder, planar):
    data = pf.open(folder).resize(8).split(5)[0]
    options = {"transforms": [pf.Flip(), pf.Normalize(), pf.Diffuse()], "channels_first": planar}
    plain, cached = pf.Loader(data, 4, **options), pf.Loader(data.cache(), 7, **options)
    for _ in range(2):
        assert_same(joined(cached), joined(plain))
    assert cached.state_dict() == plain.state_dict()
    assert_same(data.cache()[[3, 3, -1]], data[[3, 3, -1]])


def test_each_row_is_decoded_once_for_all_views_and_runs(folder, decoded):
    data = pf.open(folder).cache()
    assert decoded == []
    data[[4, 4, 2]]
    assert decoded == [2, 4]
    list(pf.Loader(data.split(5)[0], 4, threads=0))
    for again in pf.open(folder).split(5)[1].cache(), pickle.loads(pickle.dumps(data)):
        list(pf.Loader(again, 4, threads=0))
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)
    assert sorted(decoded) == list(range(30))


def test_a_replaced_image_of_the_same_size_is_noticed(folder):
    pf.open(folder).cache()[:]
    for row in range(30):
        path = folder / f"{row // 15}" / f"{row:02}.bmp"
        before = path.stat()
        save_image(path, 255 - PIXELS[row])
        os.utime(path, ns=(0, before.st_mtime_ns + 1))
        assert path.stat().st_size == before.st_size
        found = pf.open(folder).cache()[:]["image"]
        np.testing.assert_array_equal(found[row], 255 - PIXELS[row])


def test_an_edit_that_the_fingerprint_misses_is_noticed_in_an_array():
    pixels = random_pixels(400, 32, 32, 3)
    edited = pixels.copy()
    edited[1] = 0
    assert pf.open(edited).fingerprint == pf.open(pixels).fingerprint
    pf.open(pixels).resize(4).cache()[:]
    assert not pf.open(edited).resize(4).cache()[1]["image"].any()


def test_another_preparation_has_another_cache(folder):
    for data in (
        pf.open(folder).resize(8),
        pf.open(folder).resize(8, crop="stretch"),
        pf.open(folder).resize(8, filter="box"),
        pf.open(folder, mode="L").resize(8),
        pf.open(folder).cache().resize(8),
    ):
        assert_same(data.cache()[:], data[:])


@pytest.mark.parametrize("damage", ["flip", "zero", "cut", "delete"])
def test_a_damaged_cache_is_mended(folder, cache_folder, damage):
    pf.open(folder).cache()[:]
    path = store_in(cache_folder)
    content = path.read_bytes()
    if damage == "flip":
        path.write_bytes(content[:-500] + bytes([content[-500] ^ 1]) + content[-499:])
    elif damage == "zero":  # as if the checksums reached the disk before a power cut, but no rows
        path.write_bytes(content[: -PIXELS.size] + bytes(PIXELS.size))
    elif damage == "cut":
        path.write_bytes(content[:-500])
    else:
        shutil.rmtree(cache_folder)
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)
    assert store_in(cache_folder).read_bytes() == content


@pytest.mark.skipif(sys.platform == "win32", reason="needs pwrite and SIGKILL")
def test_a_build_that_is_killed_within_a_row_leaves_no_wrong_one(folder, decoded):
    code = """
        import os, signal, sys, pixfeed as pf
        data, pwrite = pf.open(sys.argv[1]).cache(), os.pwrite
        data[:10]
        def die(descriptor, data, offset):
            pwrite(descriptor, data[:500], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        os.pwrite = die
        data[:]
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code), folder], timeout=120)
    assert done.returncode == -signal.SIGKILL
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)
    assert decoded == list(range(10, 30))


def test_ranks_fill_one_cache_together(folder, decoded):
    code = """
        import sys, pixfeed as pf
        data = pf.open(sys.argv[1]).cache()
        for batch in pf.Loader(data, 2, rank=int(sys.argv[2]), world_size=3):
            assert (batch["image"] == pf.open(sys.argv[1])[batch["index"]]["image"]).all()
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rank: run_python(code, folder, rank), range(3)))
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)
    assert decoded == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs pwrite")
def test_when_the_disk_fills_the_run_goes_on_from_the_source(folder, monkeypatch):
    def fill(descriptor, data, offset):
        pwrite(descriptor, data[:100], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    data, pwrite = pf.open(folder).cache(), os.pwrite
    data[:5]
    monkeypatch.setattr(os, "pwrite", fill)
    with pytest.warns(UserWarning, match="No space left.*PIXFEED_CACHE"):
        found = joined(pf.Loader(data, 4, shuffle=False))
    np.testing.assert_array_equal(found["image"], PIXELS)
    monkeypatch.setattr(os, "pwrite", pwrite)
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)


def test_a_cache_that_is_removed_while_in_use_is_filled_again(folder, cache_folder, decoded):
    data = pf.open(folder).cache()
    data[:10]
    shutil.rmtree(cache_folder)
    np.testing.assert_array_equal(data[:]["image"], PIXELS)
    decoded.clear()
    np.testing.assert_array_equal(pf.open(folder).cache()[:]["image"], PIXELS)
    assert decoded == []


def test_room_is_checked_first_for_the_rows_still_to_come(folder, monkeypatch):
    data = pf.open(folder).resize(100)
    data.cache()[:10]
    usage = shutil.disk_usage(folder)._replace(free=200_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(pf.DataError, match="needs 600 kB, but .* has 200 kB free.*PIXFEED_CACHE"):
        data.cache()
    assert len(data.select(slice(24, None)).cache()) == 6


def test_an_unusable_cache_folder_is_named(folder, monkeypatch):
    monkeypatch.setenv("PIXFEED_CACHE", str(folder / "0" / "00.bmp" / "cache"))
    with pytest.raises(pf.DataError, match=r"00\.bmp.cache.*Set PIXFEED_CACHE"):
        pf.open(folder).cache()


def test_images_of_mixed_sizes_must_be_resized_first(folder):
    save_image(folder / "1" / "big.png", random_pixels(20, 20, 3))
    with pytest.raises(pf.DataError, match=r"00\.bmp and .*big\.png\. Call resize before cache"):
        pf.open(folder).cache()


def test_nothing_is_written_beside_the_data_or_for_a_mapped_array(folder, cache_folder):
    np.save(folder.parent / "a.npy", PIXELS)
    pf.open(folder.parent / "a.npy").cache()[:]
    assert not list(cache_folder.iterdir())
    before = sorted(folder.parent.rglob("*"))
    list(pf.Loader(pf.open(folder).resize(4).cache(), 8))
    assert sorted(folder.parent.rglob("*")) == before


@pytest.mark.parametrize("size", [8, [(8, 8), (8, 6)]])
@pytest.mark.parametrize("fill", [None, "threads"])
def test_a_size_limit_keeps_the_first_rows_of_the_view(folder, monkeypatch, size, fill):
    decoded, fetch = [], ImageFileColumn.fetch

    def spy(column, rows):
        decoded.extend(rows.tolist())
        return fetch(column, rows)

    monkeypatch.setattr(ImageFileColumn, "fetch", spy)
    data = pf.open(folder).resize(size).select(slice(None, 5, -2))  # rows 29, 27, ..., 7
    row_size = data[0]["image"].nbytes
    options = {"transforms": [pf.Flip(), pf.Normalize()], "channels_first": True}
    expected = joined(pf.Loader(data, 5, **options))
    limited = data.cache(fill, max_size=4.5 * row_size)
    assert_same(joined(pf.Loader(limited, 5, **options)), expected)
    decoded.clear()
    assert_same(joined(pf.Loader(limited, 5, **options)), expected)
    assert set(decoded) == set(range(15, 30, 2))
    decoded.clear()
    data.cache("threads", max_size=6 * row_size)
    assert set(decoded) == {15, 17}


def test_a_size_limit_is_the_remedy_for_a_small_disk(folder, monkeypatch):
    data = pf.open(folder).resize(64)
    usage = shutil.disk_usage(folder)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for options in {}, {"max_size": 200_000}:
        with pytest.raises(pf.DataError, match=r"cache\(max_size=bytes\)"):
            data.cache(**options)
    for max_size in 0, 90_000:
        limited = data.cache("threads", max_size=max_size)
        assert_same(joined(pf.Loader(limited, 8)), joined(pf.Loader(data, 8)))
