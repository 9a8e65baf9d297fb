import zipfile

import numpy as np
import pytest
from fuzz.arrays import saved
from support import assert_same, joined, random_pixels

import pixfeed as pf
from pixfeed._formats.arrays import npz
from pixfeed._io.files import File


def expansions(cache_folder):
    return [path for path in cache_folder.glob("expanded/*") if not path.suffix]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", "<f4", ">f4", "<i8"])
def test_stored_members_are_mapped_in_place(tmp_path, pixels, order, dtype, cache_folder):
    np.savez(tmp_path / "a.npz", x=pixels.astype(dtype, order=order))  # at an odd offset
    batch = joined(pf.Loader(pf.open(tmp_path / "a.npz"), 16, transforms=[pf.Flip(1)]))
    np.testing.assert_array_equal(batch["image"], pixels[batch["index"], :, ::-1])
    assert not expansions(cache_folder)


def test_only_the_needed_members_are_expanded_and_only_once(tmp_path, cache_folder):
    x, y = random_pixels(30, 28, 28), np.arange(30, dtype="u1")
    path = tmp_path / "mnist.npz"
    np.savez_compressed(path, x_train=x[:20], y_train=y[:20], x_test=x[20:], y_test=y[20:])
    expected = {"image": x[20:, ..., None], "label": np.arange(20, 30)}
    assert_same(pf.open(path, "test")[:], expected)
    before = {each: each.stat().st_mtime_ns for each in expansions(cache_folder)}
    assert_same(pf.open(path, "test")[:], expected)
    assert {each: each.stat().st_mtime_ns for each in expansions(cache_folder)} == before
    assert len(before) == 2


class Unloadable:
    def __reduce__(self):
        return pytest.fail, ("the metadata was unpickled",)


def test_dsprites(tmp_path):
    sprites = random_pixels(9, 64, 64) % 2
    latents = {"latents_values": np.ones((9, 6)), "latents_classes": np.ones((9, 6), np.int64)}
    metadata = np.array({"title": Unloadable()})
    np.savez_compressed(tmp_path / "d.npz", metadata=metadata, imgs=sprites, **latents)
    assert_same(pf.open(tmp_path / "d.npz")[:], {"image": sprites[..., None], **latents})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("rows", [10, 400])
def test_a_flipped_byte_or_a_cut_is_named(tmp_path, save, rows, cache_folder):
    path = tmp_path / "a.npz"
    save(path, images=random_pixels(rows, 32, 32, 3))
    content = bytearray(path.read_bytes())
    content[-1000] ^= 1
    path.write_bytes(content)
    for _ in range(2):
        with pytest.raises(pf.DataError, match="'images' in .*a.npz is cut off or damaged"):
            pf.open(path)
    assert not expansions(cache_folder)
    path.write_bytes(content[:-100])
    with pytest.raises(pf.DataError, match="a.npz is cut off"):
        pf.open(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_damaged_byte_gives_the_rows_or_an_error(tmp_path, save):
    images = random_pixels(2, 2, 5)
    save(tmp_path / "a.npz", x=images)
    content = (tmp_path / "a.npz").read_bytes()
    for place in range(len(content)):
        path = tmp_path / f"{place}.npz"
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x81]) + content[place + 1 :])
        try:
            got = pf.open(path)[:]
        except pf.DataError:
            continue
        assert_same(got, {"image": images[..., None]})


def test_a_member_that_was_added_again_replaces_the_first(tmp_path, pixels):
    np.savez(tmp_path / "a.npz", x=pixels)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive, pytest.warns(match="Duplicate"):
        archive.writestr("x.npy", saved(pixels[:7]))
    with np.load(tmp_path / "a.npz") as arrays:
        assert_same(pf.open(tmp_path / "a.npz")[:], {"image": arrays["x"]})


def test_a_wrong_length_cannot_hide_the_labels(tmp_path, pixels):
    np.savez(tmp_path / "a.npz", x=pixels, y=np.arange(50))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[content.index(b"PK\1\2") + 32] = 128  # the length of the first member's comment
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(pf.DataError, match="runs into the next"):
        pf.open(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ({"text": np.full(50, 0x110000, "u4").view("U1")}, "not Unicode"),
        ({"text": np.full(50, 0xD800, "u4").view("U1")}, "not Unicode"),
        ({"y": np.full(50, 2**64 - 1, "u8")}, "beyond int64"),
    ],
)
def test_values_that_no_field_can_hold(tmp_path, pixels, other, problem):
    np.savez(tmp_path / "a.npz", x=pixels, **other)
    with pytest.raises(pf.DataError, match=problem):
        pf.open(tmp_path / "a.npz")


def test_a_zip_that_also_holds_other_files_is_not_an_npz(tmp_path, pixels):
    path = tmp_path / "a.npz"
    np.savez(path, labels=np.arange(3))
    assert npz.recognises(path.read_bytes(), File.at(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a.png", b"")
    assert not npz.recognises(path.read_bytes(), File.at(path))
