"""Damage that random trials seldom hit."""

import errno
import gzip
import io
import os
import shutil
import zipfile

import numpy as np
import pytest
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._io import staging
from pixfeed._io.cache_entries import list_entries, remove
from pixfeed._io.row_store import RowStore

PIXELS = random_pixels(6, 8, 8, 3)


@pytest.fixture
def packed(tmp_path):
    np.save(stream := io.BytesIO(), PIXELS)
    (tmp_path / "a.npy.gz").write_bytes(gzip.compress(stream.getvalue()))
    return tmp_path / "a.npy.gz"


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for row, pixels in enumerate(PIXELS):
            archive.write(save_image(tmp_path / "a.bmp", pixels), f"{row // 3}/{row}.bmp")
    return tmp_path / "a.zip"


def entries(folder):
    return [path for path in folder.iterdir() if not path.suffix]


def test_an_edited_expansion_is_made_again(packed, cache_folder):
    pf.open(packed)
    [path] = entries(cache_folder / "expanded")
    path.write_bytes(path.read_bytes()[:-10] + bytes(10))
    os.utime(path, (1, 1))
    np.testing.assert_array_equal(pf.open(packed)[:]["image"], PIXELS)


def test_a_copied_expansion_is_checked_once_and_kept(packed, cache_folder, monkeypatch):
    pf.open(packed)
    [path] = entries(cache_folder / "expanded")
    os.utime(path, (1, 1))
    pf.open(packed)
    monkeypatch.setattr("pixfeed._io.cache_folder._checksum", None)
    np.testing.assert_array_equal(pf.open(packed)[:]["image"], PIXELS)
    assert path.stat().st_mtime == 1
    assert all(map(remove, list_entries()))
    assert not list(path.parent.iterdir())


def test_an_index_that_is_well_formed_but_lacks_an_array_is_built_again(archive, cache_folder):
    pf.open(archive)
    [path] = cache_folder.glob("index/*.arrays")
    content, time = path.read_bytes(), path.stat().st_mtime_ns
    assert b"0/labels" in content
    path.write_bytes(content.replace(b"0/labels", b"0/levels"))
    os.utime(path, ns=(time, time))
    assert pf.open(archive)[:]["label"].tolist() == [0, 0, 0, 1, 1, 1]


def test_an_index_needs_no_cache_folder(archive, monkeypatch):
    monkeypatch.setenv("PIXFEED_CACHE", str(archive / "cache"))
    with pytest.warns(UserWarning, match="Set PIXFEED_CACHE.*indexes the data again"):
        np.testing.assert_array_equal(pf.open(archive)[:]["image"], PIXELS)


def test_another_cache_of_the_same_shape_is_not_believed(cache_folder):
    first, second = (pf.open(each).resize(4) for each in (PIXELS, 255 - PIXELS))
    first.cache()[:]
    [filled] = entries(cache_folder / "rows")
    second.cache()
    [other] = set(entries(cache_folder / "rows")) - {filled}
    shutil.copy(filled, other)
    np.testing.assert_array_equal(second.cache()[:]["image"], second[:]["image"])


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs posix_fallocate")
def test_no_hole_is_written_through_a_map(monkeypatch):
    """On a full disk, that would be SIGBUS."""

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    row = np.array([0]), np.ones((1, 4), np.uint8)
    path = RowStore("rows/a", 100_000, 4).path
    os.truncate(path, 0)
    os.truncate(path, 2_000_000)  # as a copy that keeps files sparse leaves it
    with monkeypatch.context() as patch:
        patch.setattr(os, "posix_fallocate", full)
        with pytest.raises(OSError, match="No space"):
            RowStore("rows/a", 100_000, 4).put(*row)
    RowStore("rows/a", 100_000, 4).put(*row)
    assert path.stat().st_blocks * 512 >= 8 * 100_000


def test_an_export_that_ends_leaves_the_next_ones_lock_alone(tmp_path, monkeypatch):
    def stage():
        return staging.staged(tmp_path / "out", [], lambda: None)

    def release_to_the_second(lock, *arguments, **options):
        monkeypatch.undo()
        lock.release(*arguments, **options)
        (second.__enter__() / "out").touch()

    second = stage()
    with stage() as folder:
        (folder / "out").touch()
        monkeypatch.setattr(staging.filelock.FileLock, "release", release_to_the_second)
    with pytest.raises(FileExistsError, match="Another export"), stage():
        pass
    second.__exit__(None, None, None)
