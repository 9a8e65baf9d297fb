"""Datasets of any number of rows, shards and classes, in each layout."""

import functools
import gzip
import io
import tarfile
import zipfile

import h5py
import numpy as np
from formats.records.writer import example, framed, png
from support import random_pixels

_DISTINCT = 7


@functools.cache
def _images(side):
    return random_pixels(_DISTINCT, side, side, 3)


def images_of(labels, side=8):
    """A row's image follows from its label, so a batch can be checked in any order of rows."""
    return _images(side)[labels % _DISTINCT]


def check(batch):
    expected = images_of(batch["label"], batch["image"].shape[1])
    assert np.array_equal(batch["image"], expected)


@functools.cache
def _png(number, side):
    return png(_images(side)[number])


def _named(rows, labels, side):
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        yield f"{label}/{row:08}.png", _png(label % _DISTINCT, side)


def _folder(path, *content):
    for name, data in _named(*content):
        (path.parent / name).parent.mkdir(exist_ok=True)
        (path.parent / name).write_bytes(data)


def _zip(path, *content):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in _named(*content):
            archive.writestr(name, data)


def _tar(path, *content):
    stream = gzip.open(path, "wb", 0) if path.suffix == ".tgz" else path.open("wb")  # noqa: SIM115
    with stream, tarfile.open(None, "w", stream, format=tarfile.USTAR_FORMAT) as archive:
        for name, data in _named(*content):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


@functools.cache
def _record(label, side):
    return framed(example({"image": _png(label % _DISTINCT, side), "label": label}))


def _tfrecord(path, _rows, labels, side):
    with path.open("wb") as stream:
        stream.writelines(_record(label, side) for label in labels.tolist())


def _npz(path, _rows, labels, side):
    np.savez(path, images=images_of(labels, side), labels=labels)


def _hdf5(path, _rows, labels, side):
    with h5py.File(path, "w") as file:
        options = {"chunks": (1, side, side, 3), "compression": "gzip", "compression_opts": 0}
        file.create_dataset("x", data=images_of(labels, side), **options)
        file["y"] = labels


def _parquet(path, rows, labels, side):
    import pyarrow.parquet

    images = [{"bytes": data, "path": None} for _, data in _named(rows, labels, side)]
    table = pyarrow.table({"image": images, "label": labels})
    plain = {"use_dictionary": False, "compression": "none"}
    pyarrow.parquet.write_table(table, path, row_group_size=100, **plain)


LAYOUTS = {
    "folder": _folder,
    "zip": _zip,
    "tar": _tar,
    "tgz": _tar,
    "tfrecord": _tfrecord,
    "npz": _npz,
    "hdf5": _hdf5,
    "parquet": _parquet,
}


def write(layout, folder, rows, shards=1, classes=10, side=8):
    folder.mkdir(parents=True)
    for number, some in enumerate(np.array_split(np.arange(rows), shards)):
        LAYOUTS[layout](folder / f"shard-{number:05}.{layout}", some, some % classes, side)
    return folder
