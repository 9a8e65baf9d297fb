"""How long it takes to filter a million rows by a score and a size.

    python benchmarks/filtering.py FOLDER

The first run writes WebDataset shards of small PNG files with JSON sidecars to FOLDER, and indexes
them. The shards are links to one file, to spare the disk. Run it again for the time once indexed.
"""

import argparse
import io
import json
import os
import tarfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import pixfeed as pf

SHARD = 10_000  # rows
SIDES = np.random.default_rng(0).integers(8, 25, (SHARD, 2))
SCORES = np.random.default_rng(1).uniform(0, 10, SHARD)


def write_shards(folder, count):
    folder.mkdir(parents=True)
    with tarfile.open(folder / "00000.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
        for row, (sides, score) in enumerate(zip(SIDES.tolist(), SCORES.tolist(), strict=True)):
            Image.new("RGB", sides).save(png := io.BytesIO(), "PNG")
            sidecar = json.dumps({"aesthetic": score, "url": f"images/{row}"}).encode()
            for suffix, content in ("png", png.getvalue()), ("json", sidecar):
                member = tarfile.TarInfo(f"{row:05}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    for number in range(1, count):
        os.link(folder / "00000.tar", folder / f"{number:05}.tar")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shards", type=int, default=100)
    options = parser.parse_args()
    os.environ["PIXFEED_CACHE"] = str(options.folder / "cache")
    if not (shards := options.folder / f"{options.shards} shards").exists():
        write_shards(shards, options.shards)

    open_data = pf.open  # imports the formats
    start = time.perf_counter()
    data = open_data(shards)
    opened = time.perf_counter()
    kept = data.select((data["aesthetic"] > 5) & (data.sizes.min(axis=1) >= 16))
    filtered = time.perf_counter()
    assert len(kept) == options.shards * np.sum((SCORES > 5) & (SIDES.min(axis=1) >= 16))
    print(f"{len(data):,} rows: open {opened - start:.2f} s, filter {filtered - opened:.2f} s")


if __name__ == "__main__":
    main()
