"""With PIXFEED_MMAP=off, no source is mapped, and so every change to one is an error."""

import contextlib
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from encoders import moments
from published import write_cifar_batch, write_idx
from support import joined, random_pixels

import pixfeed as pf
from pixfeed._io import files
from pixfeed._io.files import File

PIXELS, LABELS = random_pixels(12, 32, 32, 3), np.arange(12) % 10


def npy(values, expected=PIXELS, **options):
    def write(folder):
        np.save(folder / "a.npy", values)
        return folder / "a.npy", expected, options

    return write


def npz(folder):
    np.savez(folder / "a.npz", image=PIXELS, label=LABELS)
    return folder / "a.npz", PIXELS, {}


def idx(folder):
    write_idx(folder, "train", PIXELS[..., 0], LABELS)
    return folder / "train-images-idx3-ubyte", PIXELS[..., :1], {}


def hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["image"], file["label"] = PIXELS, LABELS
    return folder / "a.h5", PIXELS, {}


def cifar(folder):
    return write_cifar_batch(folder / "test_batch.bin", PIXELS, labels=LABELS), PIXELS, {}


CLIPS = PIXELS.reshape(12, 4, 8, 32, 3)
BY_ROW = {
    "npy": npy(PIXELS),
    "planes": npy(PIXELS.transpose(0, 3, 1, 2).copy()),
    "swapped": npy(PIXELS.astype(">f4"), PIXELS.astype(np.float32)),
    "time first": npy(CLIPS.swapaxes(0, 1).copy(), CLIPS, axes="TNHWC"),
    "one image": npy(PIXELS[0], PIXELS[:1], axes="HWC"),
    "npz": npz,
    "idx": idx,
    "hdf5": hdf5,
}
WHOLE = {
    "fortran": npy(np.asfortranarray(PIXELS)),
    "rows last": npy(np.moveaxis(PIXELS, 0, -1).copy(), axes="HWCN"),
    "cifar": cifar,
}
EDITS = {
    "shrunk": lambda path: os.truncate(path, 0),
    "rewritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "removed": Path.unlink,
}


@pytest.fixture
def unmapped(monkeypatch):
    def forbid():
        monkeypatch.setenv("PIXFEED_MMAP", "off")
        monkeypatch.setattr(files, "map_file", None)

    return forbid


def written(write, folder):
    path, expected, options = write(folder)
    os.utime(path, (1, 1))  # an edit within the same tick of the clock would go unseen
    return path, expected, options


@pytest.mark.parametrize("kind", BY_ROW | WHOLE)
def test_plain_reads_give_the_same_rows_states_and_latents(tmp_path, unmapped, kind):
    def encode(data, encoder):
        return data.encode(encoder, key="toy", axes="NHWC")[:]["image"]

    def encoder(pixels):
        return moments(pixels.reshape(len(pixels), 32, 32, -1))[0]

    path, expected, options = (BY_ROW | WHOLE)[kind](tmp_path)
    mapped = pf.open(path, **options)
    latents, fingerprint = encode(mapped, encoder), mapped.fingerprint
    unmapped()
    plain = pickle.loads(pickle.dumps(pf.open(path, **options)))
    rows = joined(pf.Loader(plain, 5))
    np.testing.assert_array_equal(rows["image"], expected[rows["index"]], strict=True)
    if "label" in mapped.fields:
        np.testing.assert_array_equal(rows["label"], LABELS[rows["index"]])
    assert plain.fingerprint == fingerprint
    np.testing.assert_array_equal(encode(plain, None), latents)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", BY_ROW)
def test_a_change_during_a_run_is_an_error(tmp_path, unmapped, kind, edit):
    unmapped()
    path, _, options = written(BY_ROW[kind], tmp_path)
    data = pf.open(path, **options)
    batches = iter(pf.Loader(data, 4, endless=True, threads=0, on_error="substitute"))
    next(batches)
    EDITS[edit](path)
    with pytest.raises(pf.DataError, match=f"{path.name}( has changed|: No such file)"):
        next(batches)


@pytest.mark.parametrize("kind", WHOLE)
def test_what_is_read_whole_outlives_its_file(tmp_path, unmapped, kind):
    unmapped()
    path, expected, options = WHOLE[kind](tmp_path)
    data = pf.open(path, **options)
    os.truncate(path, 0)
    np.testing.assert_array_equal(data[:]["image"], expected)


@pytest.mark.parametrize("parser", [contextlib.nullcontext, lambda: 1 / 0])
def test_a_change_while_a_file_is_parsed_is_named(tmp_path, parser):
    def parse():
        with File.at(path).open():
            EDITS["rewritten"](path)
            parser()

    path, *_ = written(npz, tmp_path)
    with pytest.raises(pf.DataError, match="a.npz has changed"):
        parse()


def test_the_setting_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXFEED_MMAP", "0")
    with pytest.raises(ValueError, match="PIXFEED_MMAP must be one of 'on', 'off', not '0'"):
        pf.open(npz(tmp_path)[0])
