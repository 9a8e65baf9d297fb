"""Random rows, and the ways to store them. To add a format, add a function with `@source`."""

import io
import json
import random
import tarfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
from PIL import Image
from pipelines import model

import pixfeed as pf

ARRAYS, FILES = [], []
CLASSES = ["ant", "bee", "cat"]


def source(kind):
    """The function stores rows in an empty folder and opens them, in the order of the list."""
    return lambda fn: kind.append(fn) or fn


def make_rows(seed, lengths, sizes, channels, fields, *, suffixes=(), named=False, steady=False):
    """A sequence for each length. If `steady`, its frames share a size and a caption."""
    rng, noise, rows = random.Random(seed), np.random.default_rng(seed), []
    labels = sorted(rng.sample(range(3), len(lengths)))
    for label, length in zip(labels, lengths, strict=True):
        label, size = CLASSES[label] if named else label, rng.choice(sizes)
        for frame in range(8, 8 + length):  # 10 sorts before 8, but plays after it
            size = size if steady else rng.choice(sizes)
            row = {
                "image": noise.integers(0, 256, (*size, channels), np.uint8),
                "pair": noise.integers(0, 256, (*size, channels), np.uint8),
                "mask": noise.integers(0, 20, (*size, 1), np.uint8),
                "label": label,
                "caption": f"café,{seed} , {label}" + f", {frame}" * (not steady),
            }
            row = {name: row[name] for name in ("image", *fields)}
            rows.append(_as_files(row, label, frame, rng.choice(suffixes)) if suffixes else row)
    return sorted(rows, key=lambda row: min(row["_files"])) if suffixes else rows


def _as_files(row, folder, frame, suffix):
    files, stem = {}, f"{folder}/frame{frame}"
    for name, ending in ("image", suffix), ("pair", "pair.png"), ("mask", "mask.png"):
        if name in row:
            content, kind = io.BytesIO(), "JPEG" if ending == "jpg" else "PNG"
            model.to_pillow(row[name]).save(content, kind)
            files[f"{stem}.{ending}"] = content.getvalue()
            row[name] = model.from_pillow(Image.open(content))  # JPEG is lossy
    if "caption" in row:
        files[f"{stem}.txt"] = row["caption"].encode()
    files[f"{stem}.json"] = json.dumps({"times": 1 + frame % 3}).encode()
    notes = {"_path": (str(folder), frame), "_name": f"{stem}.{suffix}", "_times": 1 + frame % 3}
    return row | notes | {"_files": files}


def _columns(rows):
    columns = {name: [row[name] for row in rows] for name in model.fields(rows[0])}
    return model.changed(columns, np.stack)


def _halves(rows):
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


@source(ARRAYS)
def in_memory(folder, rows):
    return pf.open(_columns(rows))


@source(ARRAYS)
def npy(folder, rows):
    columns = _columns(rows)
    for name in columns.keys() & model.PIXELS:
        np.save(folder / f"{name}.npy", columns[name])
        columns[name] = folder / f"{name}.npy"
    return pf.open(columns)


@source(ARRAYS)
def npy_shards(folder, rows):
    for number, half in enumerate(_halves(rows), 9):
        np.save(folder / f"shard{number}.npy", _columns(half)["image"])
    return pf.open(_columns(rows) | {"image": folder})


@source(ARRAYS)
def hdf5(folder, rows, **options):
    with h5py.File(folder / "rows.h5", "w") as file:
        for name, values in _columns(rows).items():
            file.create_dataset(name, data=values, **(options if name in model.PIXELS else {}))
    return pf.open(folder / "rows.h5")


@source(ARRAYS)
def hdf5_chunks(folder, rows):
    return hdf5(folder, rows, chunks=(2, 4, 4, 1), compression="gzip")


def _own_rows(folder, rows, give, **options):
    items = [model.changed(model.fields(row), give) for row in rows]
    return pf.open(items, key=str(folder), **options)


@source(ARRAYS)
def own_arrays(folder, rows):
    return _own_rows(folder, rows, np.copy)


@source(ARRAYS)
def own_images(folder, rows):
    return _own_rows(folder, rows, model.to_pillow, mode=_mode(rows))


@source(ARRAYS)
def own_bytes(folder, rows):
    return _own_rows(folder, rows, _png, mode=_mode(rows))


@source(ARRAYS)
def arrow_shards(folder, rows):
    for number, half in enumerate(_halves(rows)):
        table = pa.table({"image": pa.array([_png(row["image"]) for row in half], pa.binary())})
        with pa.ipc.new_stream(str(folder / f"{number}.arrow"), table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    return pf.open(_columns(rows) | {"image": folder}, mode=_mode(rows))


def _png(pixels):
    model.to_pillow(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _mode(rows):
    return {1: "L", 3: "RGB", 4: "RGBA"}[rows[0]["image"].shape[-1]]


def _files(rows):
    return [item for row in rows for item in row["_files"].items()]


def _open_files(path, rows):
    return pf.open(path, mode=_mode(rows), fields=list(model.fields(rows[0])))


@source(FILES)
def loose_files(folder, rows):
    for name, content in _files(rows):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return _open_files(folder, rows)


@source(FILES)
def zip_file(folder, rows):
    with zipfile.ZipFile(folder / "rows.zip", "w") as archive:
        for number, (name, content) in enumerate(reversed(_files(rows))):
            archive.writestr(name, content, [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED][number % 2])
    return _open_files(folder / "rows.zip", rows)


@source(FILES)
def tar_shards(folder, rows):
    for number, half in enumerate(_halves(rows)):
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for name, content in _files(half):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return _open_files(folder / "{0..1}.tar", rows)
