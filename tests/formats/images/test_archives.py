"""Zips and tars as other tools write them, and as they break."""

import contextlib
import io
import itertools
import multiprocessing
import operator
import stat
import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image
from support import assert_same, run_python

import pixfeed as pf


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def members(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [(n, archive.read(n)) for n in sorted(archive.namelist()) if n[-1] != "/"]
    with tarfile.open(path) as archive:
        return [(each.name, archive.extractfile(each).read()) for each in archive if each.isfile()]


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("cifar10-png.zip", 0),
        ("tiny-imagenet-64.tar.gz", 0),
        ("omniglot/images_background_small1.zip", 1),
    ],
)
def test_real_archives(real, name, level):
    expected, data = members(real / name), pf.open(real / name)
    batch = data[:]
    assert [data.classes[i] for i in batch["label"]] == [n.split("/")[level] for n, _ in expected]
    np.testing.assert_array_equal(batch["image"], [pillow(each) for _, each in expected])


@pytest.mark.parametrize("name", ["webdataset", "imagenet-photos"])
def test_real_folders(real, name):
    expected = [each for path in sorted((real / name).glob("*.tar")) for _, each in members(path)]
    expected += [path.read_bytes() for path in sorted((real / name).glob("*.JPEG"))]
    data = pf.open(real / name)
    assert len(data) == len(expected)
    for row, each in enumerate(expected):
        assert_same(data[row], {"image": pillow(each)})


def tar(path, entries, kind=tarfile.PAX_FORMAT):
    """An entry's value is its bytes, or the type and target of a link."""
    with tarfile.open(path, "w", format=kind) as archive:
        for name, value in entries.items():
            info = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                info.size = len(value)
                archive.addfile(info, io.BytesIO(value))
            else:
                info.type, info.linkname = value
                archive.addfile(info)
    return path


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_dialects_with_long_names(tmp_path, png, rows, kind):
    long = "é" * 60
    entries = {"./": (tarfile.DIRTYPE, ""), f"./{long}/{'x' * 90}.png": png(1), "./b/y.png": png(2)}
    data = pf.open(tar(tmp_path / "data", entries, kind))
    assert (data.classes, rows(data)) == (["b", long], {"image": [1, 2], "label": [1, 0]})


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_links_within_a_tar(tmp_path, png, rows, kind):
    first = f"train/a/{'x' * 120}.png"
    entries = {
        "train/a/early.png": (tarfile.SYMTYPE, "../b/2.png"),
        first: png(1),
        "train/b/2.png": png(2),
        "train/b/hard.png": (tarfile.LNKTYPE, first),
        "train/b/loop": (tarfile.SYMTYPE, ".."),
        "val/b": (tarfile.SYMTYPE, "../train/b/"),
    }
    path = tar(tmp_path / "a.tar", entries, kind)
    assert rows(pf.open(path, "train")) == {"image": [2, 1, 2, 1], "label": [0, 0, 1, 1]}
    assert rows(pf.open(path, "valid")) == {"image": [2, 1], "label": [1, 1]}


def test_a_link_within_a_zip(tmp_path, png, rows):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", png(7))
        link = zipfile.ZipInfo("b.png")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "a.png")
    assert rows(pf.open(tmp_path / "a.zip")) == {"image": [7, 7]}


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["outside.png", "../outside.png", "{}/outside.png", "link.png"])
def test_a_link_never_leaves_its_archive(tmp_path, png, kind, target):
    (tmp_path / "outside.png").write_bytes(png(9))
    path = tar(tmp_path / "a.tar", {"a.png": png(1), "link.png": (kind, target.format(tmp_path))})
    with pytest.raises(pf.DataError, match="link.png in .*a.tar is a link"):
        pf.open(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_names_that_point_outside_are_only_names(tmp_path, cache_folder, write, rows, name):
    write("", {"a.png": 9})
    path = write(f"in/{name}", {"../a.png": 1, f"{tmp_path}/a.png": 2, "../../new.png": 3})
    before = {each: each.read_bytes() for each in tmp_path.rglob("*.png")}
    assert sorted(rows(pf.open(path, fields=["image"]).cache())["image"]) == [1, 2, 3]
    assert {each: each.read_bytes() for each in tmp_path.rglob("*.png")} == before
    assert not [*cache_folder.rglob("*.png"), *tmp_path.parent.glob("*.png")]


@pytest.mark.parametrize("again", [1, 3])
def test_joined_tars_may_repeat_a_member_but_not_its_name_alone(write, rows, again):
    first = write("a.tar", {"a.png": 1, "b.png": 2, ".DS_Store": "a"})
    second = write("b.tar", {"a.png": again, "c.png": 4, ".DS_Store": "b"})
    first.write_bytes(first.read_bytes() + second.read_bytes())
    if again == 1:
        assert rows(pf.open(first)) == {"image": [1, 2, 4]}
    else:
        with pytest.raises(pf.DataError, match="two different files named a.png"):
            pf.open(first)


def test_zip64_with_backslashes_and_unflagged_utf8(tmp_path, png, rows, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a\\1.png", png(1))
        archive.writestr("QQQQ/2.png", png(2))
    assert b"PK\x06\x06" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"QQQQ", "éé".encode()))
    data = pf.open(path)
    assert (data.classes, rows(data)["image"]) == (["a", "éé"], [1, 2])


@pytest.mark.parametrize(("row", "name"), [(0, "a.png"), (1, "b.png")])
def test_a_flipped_byte_names_the_member(write, row, name):
    path = write("a.zip", {"a.png": 1, "b.png": 2})  # one is deflated, and one is stored
    raw = bytearray(path.read_bytes())
    raw[raw.index(name.encode()) + 30] ^= 1
    path.write_bytes(raw)
    data = pf.open(path)
    with pytest.raises(pf.DataError, match=f"{name} in .*a.zip is damaged"):
        data[row]
    assert data[1 - row]["image"].max() == 2 - row


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (8, b"\1", "is encrypted"),
        (10, b"\x09", "Deflate64"),
        (20, struct.pack("<I", 900 << 20), "shorter"),
        (24, struct.pack("<I", 60 << 20), "another size"),
        (24, struct.pack("<I", 900 << 20), "expand more than 100 times"),
        (24, struct.pack("<I", 4000 << 20), "over 1 GiB"),
        (42, struct.pack("<I", 1 << 20), "outside the archive"),
    ],
)
def test_what_a_zip_states_is_checked(write, offset, value, message):
    path = write("a.zip", {"a.png": 1})
    raw = bytearray(path.read_bytes())
    offset += raw.index(b"PK\1\2")
    raw[offset : offset + len(value)] = value
    path.write_bytes(raw)
    tracemalloc.start()
    try:
        with pytest.raises(pf.DataError, match=f"a.png in .*a.zip .*{message}"):
            pf.open(path)[0]
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "kept"),
    [("a.zip", -30), ("a.zip", 100), ("a.tgz", -30), *(("a.tar", n) for n in [1024, 1100, 1550])],
)
def test_a_cut_off_archive(write, name, kept):
    path = write(name, {"a.png": 1, "b.png": 2})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(pf.DataError, match=f"{name} is cut off"):
        pf.open(path)


@pytest.mark.parametrize("damage", [b"x", bytes(512)])
def test_a_damaged_tar_header_does_not_end_the_archive(write, damage):
    path = write("a.tar", {"a.png": 1, "b.png": 2, "c.png": 3})
    raw = path.read_bytes()
    path.write_bytes(raw[:1024] + damage + raw[1024 + len(damage) :])
    with pytest.raises(pf.DataError, match="a.tar is damaged at byte 1,"):
        pf.open(path)


def test_members_that_became_zeros_are_missed(write):
    path = write("a.tar", {f"{i}.png": i for i in range(6)})
    raw, zeros = path.read_bytes(), bytes(4096)
    path.write_bytes(raw[:1024] + zeros + raw[1024 + len(zeros) :])
    with pytest.raises(pf.DataError, match="a.tar is damaged at byte"):
        pf.open(path)


def test_a_second_tar_that_is_cut_off_in_its_first_header(write):
    path = write("a.tar", {"a.png": 1})
    path.write_bytes(path.read_bytes() + path.read_bytes()[:300])
    with pytest.raises(pf.DataError, match="a.tar is cut off"):
        pf.open(path)


def test_kinds_of_member_and_global_headers_as_posix_has_them(tmp_path, png, rows):
    with tarfile.open(tmp_path / "a.tar", "w", pax_headers={"path": "BMW/1.png"}) as archive:
        for kind, own in (b"z", {}), (b"V", {}), (b"7", {"path": "VW/2.png"}):
            info, content = tarfile.TarInfo("unused"), png(kind[0])
            info.type, info.size, info.pax_headers = kind, len(content), own
            archive.addfile(info, io.BytesIO(content))
    data = pf.open(tmp_path / "a.tar")
    assert (data.classes, rows(data)["image"]) == (["BMW", "VW"], list(b"z7"))


def test_a_tar_may_start_like_a_bitmap(tmp_path, png, rows):
    path = tar(tmp_path / "a.tar", {"BMW": (tarfile.DIRTYPE, ""), "BMW/1.png": png(1)})
    assert rows(pf.open(path))["image"] == [1]


def test_a_zips_unicode_path_counts_unless_it_is_stale(tmp_path, png):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, checked, meant in ("_/1.png", "_/1.png", "猫/1.png"), ("b/2.png", "c", "d/2.png"):
            field = struct.pack("<BI", 1, zlib.crc32(checked.encode())) + meant.encode()
            info = zipfile.ZipInfo(name)
            info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, png(1))
    assert pf.open(tmp_path / "a.zip").classes == ["b", "猫"]


@pytest.mark.parametrize(
    ("name", "damaged"),
    [("dog/2", "aog/2"), ("dog/2", ".og/2"), ("2.png", "2.pn/"), ("metadata.csv", "metadata.csw")],
)
def test_a_damaged_name_neither_hides_a_member_nor_adds_a_class(write, name, damaged):
    table = "file_name,label\ncat/1.png,5\ndog/2.png,6"
    path = write("a.zip", {"cat/1.png": 1, "dog/2.png": 2, "metadata.csv": table})
    before, _, after = path.read_bytes().rpartition(name.encode())
    path.write_bytes(before + damaged.encode() + after)
    with pytest.raises(pf.DataError, match="another name in its own header"):
        pf.open(path)


def test_joined_zips_and_a_false_count_are_refused(write):
    path = write("a.zip", {"a.png": 1})
    raw = path.read_bytes()
    for damaged, message in (
        (raw * 2, "joined"),
        (raw[:-12] + b"\2" + raw[-11:], "1 entries, not 2"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(pf.DataError, match=message):
            pf.open(path)


def test_an_archive_without_images(write):
    with pytest.raises(pf.DataError, match="a.zip holds no images"):
        pf.open(write("a.zip", {"notes.txt": "Hello"}))


def test_one_index_serves_every_split(write, png, cache_folder, monkeypatch):
    deep, image = "a/long/way/down/" * 8, png(1)
    names = [f"{deep}{s}/{i % 7}/{i}.png" for s in ["train", "val"] for i in range(1000)]
    path = write("a.zip", dict.fromkeys(names, image))
    pf.open(path, "train")
    monkeypatch.setattr("pixfeed._formats.images.archive.pack_rows", None)
    assert pf.open(path, "valid")[-1]["label"] == 6
    [index] = cache_folder.glob("index/*.arrays")
    assert index.stat().st_size < sum(map(len, names)) + 60 * len(names)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_the_fingerprint_survives_copying_and_a_new_archive_is_noticed(write, rows, name):
    first = pf.open(write(name, {"a.png": 1})).fingerprint
    assert pf.open(write(f"copy/{name}", {"a.png": 1})).fingerprint == first
    changed = pf.open(write(name, {"a.png": 2}))
    assert changed.fingerprint != first
    assert rows(changed) == {"image": [2]}


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_zip_is_read_in_the_parent_and_then_in_workers(write, method):
    data = pf.open(write("a.zip", {f"{i % 3}/{i}.png": i for i in range(20)}))
    expected = data[:]
    with multiprocessing.get_context(method).Pool(2) as pool:
        for batch in pool.starmap_async(operator.getitem, [(data, slice(None))] * 4).get(120):
            assert_same(batch, expected)


def test_a_thousand_shards_need_few_open_files(write):
    pytest.importorskip("resource")
    for i in range(1000):
        path = write(f"shards/{i:04}.tar", {"0.png": i % 256, "0.cls": str(i)})
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import pixfeed as pf
        with pf.Loader(pf.open(sys.argv[1]), 500) as loader:
            print(sum((b["image"][:, 0, 0, 0] == b["label"] % 256).sum() for b in loader))
    """
    assert run_python(code, path.parent).strip() == "1000"


def test_no_flipped_bit_in_a_zips_list_of_members_changes_a_row(write, rows):
    path = write("a.zip", {"cat/1.png": 1, "cow/2.png": 2, "dog/3.png": 3})
    sound, expected = path.read_bytes(), rows(pf.open(path))
    start = sound.index(b"PK\x01\x02")
    for place, bit in itertools.product(range(start, start + 55), (1, 32, 128)):
        damaged = bytearray(sound)
        damaged[place] ^= bit
        copy = path.with_name(f"{place}-{bit}.zip")
        copy.write_bytes(damaged)
        with contextlib.suppress(pf.DataError):
            assert rows(pf.open(copy)) == expected, (place - start, bit)
