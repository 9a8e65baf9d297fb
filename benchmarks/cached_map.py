"""How fast a cached `map` streams, beside .npy files of the same bytes.

    python benchmarks/cached_map.py [--side 64]

The function adds an edge map to each image. Both loaders flip and scale the two fields. They take
turns, and each reports its median epoch.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import pixfeed as pf


def add_edges(row):
    green = row["image"][..., 1]
    return row | {"edges": green ^ np.roll(green, 1, axis=1)}


def make_datasets(folder, rows, side):
    images = np.random.default_rng(0).integers(0, 256, (rows, side, side, 3), np.uint8)
    mapped = pf.open(images).map(add_edges, key="edges").cache(fill="threads")
    for name, values in mapped[:].items():
        np.save(folder / f"{name}.npy", values)
    files = pf.open({name: folder / f"{name}.npy" for name in mapped.fields})
    assert files.fields == mapped.fields
    return {".npy": files, "cached map": mapped}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--rows", type=int, default=16384)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIXFEED_CACHE"] = folder
        loaders = {
            name: pf.Loader(data, options.batch_size, transforms=[pf.Flip(), pf.Normalize()])
            for name, data in make_datasets(Path(folder), options.rows, options.side).items()
        }
        seconds = {name: [] for name in loaders}
        for _ in range(1 + options.rounds):  # the first also compiles, and checks every checksum
            for name, loader in loaders.items():
                start = time.perf_counter()
                for _batch in loader:
                    pass
                seconds[name].append(time.perf_counter() - start)
                loader.close()  # or it would prefetch during the other's turn
    medians = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    for name, median in medians.items():
        rate, ratio = options.rows / median, median / medians[".npy"]
        print(f"{name:12}{rate:12,.0f} rows/s {ratio:6.2f} times the .npy's time")


if __name__ == "__main__":
    main()
