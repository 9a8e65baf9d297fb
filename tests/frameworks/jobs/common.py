"""What the jobs in this folder train on, and how they note what they were given."""

import json
import zlib

import numpy as np

import pixfeed as pf

ROWS = 22


def make_loader(batch_size, data=None, **options):
    if data is None:
        data = pf.open(np.random.default_rng(0).integers(0, 256, (ROWS, 8, 8, 3), np.uint8))
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
    options = {"channels_first": False, "threads": 1, "seed": 5} | options
    return pf.Loader(data, batch_size, transforms=transforms, **options)


def samples(batch):
    """The row, timestep and a checksum of the image and noise, of each sample but padding."""
    fields = (np.asarray(batch[name]) for name in ("index", "t", "image", "noise", "padding"))
    return [
        [int(row), int(t), zlib.crc32(image.tobytes() + noise.tobytes())]
        for row, t, image, noise, padding in zip(*fields, strict=True)
        if not padding
    ]


def note(folder, name, rank, batch):
    with open(f"{folder}/{name}.{rank}.jsonl", "a") as log:
        print(json.dumps(samples(batch)), file=log)


def save(folder, name, rank, result):
    with open(f"{folder}/{name}.{rank}.json", "w") as file:
        json.dump(result, file)
