import contextlib
import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL
import pytest
from encoders import Counted, drawn, embed, moments
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._io import keyed_store, locks
from pixfeed._io.cache_entries import list_entries, remove
from pixfeed._io.files import File, FileSet

PIXELS = random_pixels(24, 16, 24, 3)
MEANS = moments(PIXELS)[0]
FIRST_RELEASE = Path(__file__).parent / "version-1"


@pytest.fixture
def folder(tmp_path):
    for row, pixels in enumerate(PIXELS):
        save_image(tmp_path / "data" / f"{row:02}.bmp", pixels)
    return tmp_path / "data"


@pytest.fixture
def stored(folder, cache_folder):
    """The folder of whole latents."""
    pf.open(folder).encode(moments, key="toy")
    [path] = (cache_folder / "latents").iterdir()
    return path


def test_only_the_views_rows_are_encoded_and_each_once(folder):
    encoder, data = Counted(), pf.open(folder)
    few = data.select([9, 3, 3]).encode(encoder, key="toy")
    assert encoder.sizes == [2]
    np.testing.assert_array_equal(few[:]["image"], MEANS[[9, 3, 3]])
    with pytest.raises(pf.DataError, match=r"Nothing is encoded of .*00\.bmp with the key 'toy'"):
        data.encode(None, key="toy")
    whole = data.cache().encode(encoder, key="toy")
    assert encoder.sizes == [2, 16, 6]
    for fn in encoder, None:
        again = pf.open(folder).encode(fn, key="toy", batch_size=3, to="jax", channels_first=False)
        assert again.fingerprint == whole.fingerprint
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(again))[:]["image"], MEANS)
    assert encoder.sizes == [2, 16, 6]


def test_the_key_covers_the_preparation_and_the_encoder(folder, cache_folder):
    data = pf.open(folder)
    variants = [
        (data, {}),
        (data, {"key": "other"}),
        (data, {"mirrors": True}),
        (data, {"transforms": [pf.Normalize()]}),
        (data, {"transforms": [pf.Normalize(range=(0, 1))]}),
        (data.resize(16), {}),
        (data.resize(16, crop="stretch"), {}),
    ]
    made = [each.encode(moments, **{"key": "toy"} | options) for each, options in variants]
    assert len({each.fingerprint for each in [data, *made]}) == 8
    assert len({each[0]["image"].tobytes() for each in made[-3:]}) == 3
    assert len(list((cache_folder / "latents").iterdir())) == 5  # resizes share an encoder's
    same = data.encode(None, key="toy", transforms=(pf.Normalize([0.0, 1.0]),))
    assert same.fingerprint == made[4].fingerprint


def test_a_replaced_image_of_the_same_size_is_noticed(folder, stored):
    before = (folder / "01.bmp").stat()
    save_image(folder / "01.bmp", 255 - PIXELS[1])
    os.utime(folder / "01.bmp", ns=(0, before.st_mtime_ns + 1))
    found = pf.open(folder).encode(moments, key="toy")[[1]]["image"]
    np.testing.assert_array_equal(found, moments(255 - PIXELS[[1]])[0])


def test_the_rest_of_the_cache_may_be_cleared(tmp_path, cache_folder):

    np.savez_compressed(tmp_path / "a.npz", image=PIXELS)
    pf.open(tmp_path / "a.npz").encode(moments, key="toy")
    entries = {entry.kind: entry for entry in list_entries()}
    assert entries["latents"].content == "image encoded by toy"
    remove(entries["expanded"])
    latents = pf.open(tmp_path / "a.npz").encode(None, key="toy")
    np.testing.assert_array_equal(latents[:]["image"], MEANS)
    remove(entries["latents"])
    assert not list((cache_folder / "latents").iterdir())


def test_no_version_of_a_library_is_in_the_key(folder, monkeypatch):
    def prepared():
        return [pf.open(folder).resize(size).cache() for size in (16, [(16, 20)])]

    for data in prepared():
        data.encode(moments, key="toy")
    monkeypatch.setattr(PIL, "__version__", "99.0.0")
    for module in [each for name, each in sys.modules.items() if name.startswith("pixfeed")]:
        for name, value in ("PILLOW", (99, 0)), ("VERSION", "99.0.0"):
            if isinstance(vars(module).get(name), type(value)):
                monkeypatch.setattr(module, name, value)
    for data in prepared():
        assert len(data.encode(None, key="toy")) == 24


@pytest.mark.skipif(sys.platform == "win32", reason="the paths are POSIX's")
def test_the_stamps_of_files_never_change():
    file = File("/data/a.png", 10, 20)
    assert [file.source_version(), FileSet.of([file]).source_version()] == [
        "3be5b339ed2403fe8eb189b667ff3a63",
        "8c4a82b8aef31247bda7d07dfe77ad85",
    ]


def sample_of_the_first_release(encoders=(None, None), rows=None):
    """Every kind of shelf. Its latents are committed, and must never be written again."""
    pixels = (np.arange(2 * 16 * 24 * 3) % 251).astype(np.uint8).reshape(2, 16, 24, 3)
    data = pf.open({"image": pixels, "caption": ["a", "bc"]}).resize(
        [(2, 4), (4, 4)], filter="nearest"
    )
    options = {"transforms": [pf.Normalize((0, 255))], "mirrors": True, "axes": "NHWC"}
    data = data if rows is None else data.select(rows)
    latents = data.encode(encoders[0], key="toy", **options)
    return data, latents.encode(encoders[1], key="text", field="caption")


def test_latents_of_the_first_release_open(cache_folder):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    data, latents = sample_of_the_first_release()
    assert latents.fingerprint == "174a6567a11feb9f"
    batch = pf.Loader(latents, 2, transforms=[pf.Flip(p=1)], shuffle=False).at(0)
    expected = drawn(*moments(data[:]["image"][:, :, ::-1]), range(2))
    np.testing.assert_array_equal(batch["image"], expected)
    np.testing.assert_array_equal(batch["caption"], embed(["a", "bc"]))
    batch = pf.Loader(latents, 2, transforms=[pf.DropCaption(1)]).at(0)
    np.testing.assert_array_equal(batch["caption"], embed(["", ""]))


def test_latents_of_the_first_release_outlive_their_folder_and_an_edit(cache_folder):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    encoders = Counted(), Counted(embed)
    data, before = sample_of_the_first_release(encoders)
    expected = before[[1]]
    for each in FIRST_RELEASE.iterdir():
        shutil.rmtree(cache_folder / "latents" / each.name)
    assert_same(sample_of_the_first_release(encoders)[1][[1]], expected)
    options = {"transforms": [pf.Normalize((0, 255))], "mirrors": True, "axes": "NHWC"}
    edited = pf.concat([data.select([1]), data]).encode(encoders[0], key="toy", **options)
    assert_same(edited.encode(encoders[1], key="text", field="caption")[[0]], expected)
    assert encoders[0].sizes == encoders[1].sizes == []


def test_a_view_takes_over_the_rows_that_it_leaves_out(cache_folder):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    sample_of_the_first_release(rows=[0])
    for each in FIRST_RELEASE.iterdir():
        shutil.rmtree(cache_folder / "latents" / each.name)
    np.testing.assert_array_equal(sample_of_the_first_release()[1][[1]]["caption"], embed(["bc"]))


def test_latents_of_the_first_release_open_on_a_full_disk(cache_folder, monkeypatch):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    usage = shutil.disk_usage(cache_folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
    with pytest.warns(pf.DataWarning, match="0 B free.*encodes all rows anew"):
        data, latents = sample_of_the_first_release()
    np.testing.assert_array_equal(latents[:]["image"], moments(data[:]["image"])[0])


def test_a_damaged_row_of_the_first_release_is_encoded_again(cache_folder):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    [path] = cache_folder.glob("latents/*/2x4.0.rows")
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    data, latents = sample_of_the_first_release((encoder := Counted(), None))
    np.testing.assert_array_equal(latents[:]["image"], moments(data[:]["image"])[0])
    assert encoder.sizes == [1, 1]  # and its mirror


def test_a_first_release_folder_of_moved_data_is_pointed_out_and_can_be_kept(cache_folder):
    shutil.copytree(FIRST_RELEASE, cache_folder / "latents")
    [path] = cache_folder.glob("latents/e48f*")
    moved = path.rename(path.with_name(path.name[:-4] + "0000"))
    with pytest.raises(pf.DataError, match=f"moved or copied since .*{moved.name}") as caught:
        sample_of_the_first_release()
    moved.rename(moved.with_name(str(caught.value).split()[-1].rstrip(".")))
    assert sample_of_the_first_release()[1].fingerprint == "174a6567a11feb9f"


def test_the_description_is_readable_and_a_newer_version_is_refused(folder, stored):
    content = json.loads((stored / "description.json").read_text())
    assert (content["version"], content["key"], content["field"]) == (2, "toy", "image")
    [index] = stored.glob("*.index")
    index.write_text(json.dumps({"version": 3}))
    with pytest.raises(pf.DataError, match="version 3 .* up to version 2. Upgrade pixfeed"):
        pf.open(folder).encode(moments, key="toy")


@pytest.mark.parametrize("edit", [lambda data: data[:50], lambda d: d.replace(b"12,", b"21,", 1)])
def test_a_damaged_index_is_named(folder, stored, edit):
    [path] = stored.glob("*.index")
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(pf.DataError, match=f"{path.name} is damaged.*delete it"):
        pf.open(folder).encode(moments, key="toy")
    path.unlink()
    np.testing.assert_array_equal(pf.open(folder).encode(moments, key="toy")[:]["image"], MEANS)


def test_no_flipped_bit_of_a_record_serves_a_wrong_row(folder, stored):
    [path] = stored.glob("*.index")
    whole, data = path.read_bytes(), pf.open(folder)
    for place in range(len(whole) - 32, len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        with pytest.raises(pf.DataError, match=r"23\.bmp"):
            data.encode(None, key="toy")[:]


@pytest.mark.parametrize(("damage", "count"), [("flip", 2), ("cut", 1), ("foreign", 24)])
def test_damage_is_never_served_and_is_encoded_again(folder, stored, damage, count):
    [path] = stored.glob("*.rows")
    content = bytearray(path.read_bytes())
    if damage == "flip":
        content[5000] ^= 1
        content[-1] ^= 1
    elif damage == "cut":
        del content[-9:]
    else:
        pf.open(folder).encode(lambda pixels: moments(255 - pixels), key="other")
        content = next(p for p in stored.parent.glob("*/*.rows") if p != path).read_bytes()
    path.write_bytes(content)
    encoder = Counted()
    loader = pf.Loader(pf.open(folder).encode(encoder, key="toy"), 1, on_error="substitute")
    with pytest.raises(
        pf.DataError, match=rf"\.bmp is damaged in .*{path.name}. Call data.encode again"
    ):
        list(loader)
    loader.close()
    np.testing.assert_array_equal(pf.open(folder).encode(encoder, key="toy")[:]["image"], MEANS)
    assert sum(encoder.sizes) == count


@pytest.mark.skipif(sys.platform == "win32", reason="needs pwrite and SIGKILL")
def test_a_run_that_is_killed_within_a_row_resumes(folder):
    code = """
        import os, signal, sys, pixfeed as pf
        sys.path.insert(0, sys.argv[2])
        from encoders import Counted
        encoder, pwrite = Counted(), os.pwrite
        def die(descriptor, data, offset):
            if len(encoder.sizes) <= 4:
                return pwrite(descriptor, data, offset)
            pwrite(descriptor, data[:500], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        os.pwrite = die
        pf.open(sys.argv[1]).encode(encoder, key="toy", batch_size=2)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), folder, Path(__file__).parent.parent]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    encoder = Counted()
    np.testing.assert_array_equal(pf.open(folder).encode(encoder, key="toy")[:]["image"], MEANS)
    assert sum(encoder.sizes) == 16


def test_ranks_split_the_work(folder):
    def rank(encoder):
        def meeting(pixels):  # neither goes on before both have a piece
            if not encoder.sizes:
                both.wait(60)
            return encoder(pixels)

        return pf.open(folder).encode(meeting, key="toy", batch_size=1)[:]["image"]

    both, encoders = threading.Barrier(2), [Counted(), Counted()]
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(rank, encoders):
            np.testing.assert_array_equal(found, MEANS)
    assert sum(sum(encoder.sizes) for encoder in encoders) == 24


def test_two_machines_whose_locks_do_not_meet_lose_no_row(folder, monkeypatch):
    def write_by_turns(path, *arguments):  # both are within their appends at once
        if path.suffix == ".rows" and path.parts[-3] == "latents":
            both.wait(60)
        write(path, *arguments)

    data, both, write = pf.open(folder), threading.Barrier(2), keyed_store._write
    data.select([0]).encode(moments, key="toy")
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(keyed_store, "locked", lambda *_: contextlib.nullcontext(True))
        patch.setattr(keyed_store, "_write", write_by_turns)
        views = data.select(slice(1, 9)), data.select(slice(9, None))
        list(pool.map(lambda view: view.encode(moments, key="toy"), views))
    np.testing.assert_array_equal(data.encode(None, key="toy")[:]["image"], MEANS)


def test_the_lock_of_a_dead_machine_is_not_waited_for_forever(folder, cache_folder, monkeypatch):
    pf.open(folder).select([0]).encode(moments, key="toy")
    monkeypatch.setattr(locks, "PATIENCE", 0.05)
    with locks.locked(next(cache_folder.glob("latents/*/description.json.lock"))):
        found = pf.open(folder).encode(moments, key="toy")
    np.testing.assert_array_equal(found[:]["image"], MEANS)


def test_a_stored_row_is_not_replaced_by_a_job_with_another_view(folder):
    def slow(pixels):
        others.append(data.select([1]).encode(lambda x: moments(255 - x), key="toy")[0])
        return moments(pixels)

    data, others = pf.open(folder).select(slice(3)), []
    assert_same(data.encode(slow, key="toy")[1], others[0])


@pytest.mark.skipif(sys.platform == "win32", reason="needs pwrite")
def test_a_disk_that_is_or_gets_full_is_an_error(folder, monkeypatch):
    def fill(descriptor, data, offset):
        pwrite(descriptor, data[:100], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    data, pwrite, usage = pf.open(folder), os.pwrite, shutil.disk_usage(folder)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=50_000))
        with pytest.raises(pf.DataError, match="needs 92.2 kB, but .* has 50 kB free"):
            data.encode(moments, key="toy")
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill)
        with pytest.raises(pf.DataError, match="No space left.*PIXFEED_CACHE"):
            data.encode(moments, key="toy")
    np.testing.assert_array_equal(data.encode(moments, key="toy")[:]["image"], MEANS)


def test_unreadable_rows_stay_unreadable(folder):
    (folder / "05.bmp").write_bytes(b"")
    encoder = Counted()
    for fn in encoder, encoder, None:
        with pytest.warns(UserWarning, match=r"left out 1 unreadable row,.*05\.bmp") as warned:
            latents = pf.open(folder).encode(fn, key="toy")
        assert warned[0].filename == __file__
    assert encoder.sizes == [15, 8]
    with pytest.raises(pf.DataError, match=r"Cannot decode .*05\.bmp"):
        latents[5]
    with pytest.raises(pf.DataError, match=r"No row of .* can be read.*05\.bmp"):
        pf.open(folder).resize(16).select([5]).encode(moments, key="toy")


def test_progress_counts_the_rows_of_earlier_runs(folder, monkeypatch):
    data = pf.open(folder)
    data.select(slice(8)).encode(moments, key="toy")
    from rich.progress import Progress

    steps = []
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(Progress, "advance", lambda bars, task, amount: steps.append(amount))
    data.encode(moments, key="toy", batch_size=2)
    assert steps == [8, 8, 8]


@pytest.mark.parametrize("damage", ["swapped", "shifted"])
def test_damaged_keys_of_a_view_are_made_again(tmp_path, cache_folder, damage):
    pixels = random_pixels(2000, 16, 24, 3)
    np.save(tmp_path / "rows.npy", pixels)
    data = pf.open(tmp_path / "rows.npy")
    views = slice(0, 1000), slice(1000, None)
    for view in views:
        data.select(view).encode(moments, key="vae")
    paths = list(cache_folder.glob("latents/*/*.used"))
    contents = [path.read_bytes() for path in paths]
    if damage == "swapped":
        contents.reverse()
    else:  # with a header that is shorter by one key, np.load never reaches the zip's checksum
        contents = [b"NUMPY\1\0\x66".join(each.rsplit(b"NUMPY\1\0\x76", 1)) for each in contents]
    for path, content in zip(paths, contents, strict=True):
        assert content != path.read_bytes()
        path.write_bytes(content)
    encoder = Counted()
    for view in views:
        found = data.select(view).encode(encoder, key="vae")[:]["image"]
        np.testing.assert_array_equal(found, moments(pixels[view])[0])
    assert not encoder.sizes
