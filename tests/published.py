"""Writes small copies of well-known datasets, laid out as they are published."""

import gzip
import pickle
import struct
import tarfile

import numpy as np
from support import random_pixels


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def write_idx(folder, stem, images, labels, suffix=""):
    for kind, array in ("images-idx3", images), ("labels-idx1", np.asarray(labels, np.uint8)):
        header = struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape)
        write(folder / f"{stem}-{kind}-ubyte{suffix}", header + array.tobytes())


def write_cifar_batch(path, images, **labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    if path.suffix == ".bin":
        return write(path, np.column_stack([*labels.values(), planes]).astype(np.uint8).tobytes())
    content = {b"data": planes} | {key.encode(): each.tolist() for key, each in labels.items()}
    return write(path, pickle.dumps(content, 2))


def write_cifar10(folder, rows=4, suffix=""):
    """Six batches of this many rows; gives their images and labels, the test batch last."""
    images = random_pixels(6 * rows, 32, 32, 3)
    labels = images[:, 0, 0, 0].astype(np.int64) % 10
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        part = slice(i * rows, (i + 1) * rows)
        write_cifar_batch(folder / (name + suffix), images[part], labels=labels[part])
    return images, labels


def write_dsprites(path, rows):
    images = random_pixels(rows, 64, 64) // 128
    factors = np.stack(np.unravel_index(np.arange(rows) * 61, (1, 3, 6, 40, 32, 32)), axis=1)
    factors[:, 1] = np.arange(rows) % 3
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = np.array({"title": "dSprites dataset"})
    np.savez(
        path, metadata=metadata, imgs=images, latents_classes=factors, latents_values=factors / 2
    )
    return images, factors


def pack(folder, archive):
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive
