import bz2
import gzip
import lzma
import shutil
import zlib
from pathlib import Path

import pytest
from support import random_pixels

import pixfeed as pf
from pixfeed._io.compressed import expanded, head
from pixfeed._io.files import File

CONTENT = random_pixels(50_000).tobytes() + bytes(1_200_000)
every_compression = pytest.mark.parametrize("module", [gzip, bz2, lzma, zlib])


def file_of(tmp_path, content):
    (tmp_path / "blob").write_bytes(content)
    return File.at(tmp_path / "blob")


@every_compression
def test_a_stream_is_expanded_once(tmp_path, module, cache_folder):
    file = file_of(tmp_path, module.compress(CONTENT))
    assert head(file) == CONTENT[:1024]
    assert not list(cache_folder.iterdir())
    assert Path(expanded(file).path).read_bytes() == CONTENT
    assert expanded(file) == expanded(file)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_streams_end_to_end(tmp_path, module):
    file = file_of(tmp_path, module.compress(b"one ") + module.compress(b"two"))
    assert head(file) == expanded(file).read(0, 100) == b"one two"


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_no_later_stream_is_dropped(tmp_path, module):
    one, two = module.compress(b"one "), module.compress(b"two")
    assert expanded(file_of(tmp_path, one + bytes(10_000) + two)).read(0, 100) == b"one two"
    with pytest.raises(pf.DataError, match="blob is cut off or damaged"):
        expanded(file_of(tmp_path, one + b"?" + two[1:]))


@every_compression
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:9000] + b"?" + b[9001:]])
def test_damage_is_named_and_leaves_nothing(tmp_path, module, damage, cache_folder):
    with pytest.raises(pf.DataError, match="blob is cut off or damaged"):
        expanded(file_of(tmp_path, damage(module.compress(CONTENT))))
    assert not any(path.stat().st_size for path in cache_folder.glob("expanded/*"))


def test_expansion_stops_before_the_disk_is_full(tmp_path, monkeypatch, cache_folder):
    usage, sizes = shutil.disk_usage(tmp_path), []

    def small_disk(_):
        sizes.append(sum(path.stat().st_size for path in cache_folder.glob("expanded/*")))
        return usage._replace(free=10_000_000 - sizes[-1])

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    with pytest.raises(pf.DataError, match="blob expands to .* or more.*PIXFEED_CACHE"):
        expanded(file_of(tmp_path, gzip.compress(bytes(1_000_000)) * 1000))
    assert 0 < max(sizes) < 10_000_000
    assert not any(path.stat().st_size for path in cache_folder.glob("expanded/*"))


@pytest.mark.parametrize("start", ["1f8b080000000000d09184ea", "789c00000000000013aac25d"])
def test_a_tfrecord_whose_length_looks_like_a_signature(tmp_path, start):
    file = file_of(tmp_path, bytes.fromhex(start) + bytes(2000))  # as TensorFlow starts them
    assert head(file) == file.read(0, 1024)
    assert expanded(file) is file


def test_text_that_starts_like_zlib(tmp_path):
    assert head(file_of(tmp_path, b"x^2 + y^2 = 1\n" * 9)) == b"x^2 + y^2 = 1\n" * 9
