"""How fast cached latents stream, beside a .npy file of the same bytes.

    python benchmarks/latents.py [--shape 32 32 4] [--dtype float16] [--mirrors]

The .npy file holds each row's mean and deviation, and is only gathered. The latents are gathered,
drawn and scaled. The cases take turns, and each reports its median epoch.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import pixfeed as pf


def make_loaders(folder, options):
    height, width, channels = options.shape
    rng = np.random.default_rng(0)
    some = rng.random((2, 64, height, width, channels), np.float32).astype(options.dtype)
    planes = np.concatenate(some, axis=-1).transpose(0, 3, 1, 2)
    np.save(folder / "same.npy", np.resize(planes, (options.rows, *planes.shape[1:])))

    def encoder(pixels):
        return some[0, : len(pixels)], some[1, : len(pixels)]

    # They must differ, since equal images share one stored row.
    images = pf.open(rng.integers(0, 256, (options.rows, 8, 8, 3), np.uint8))
    arguments = {"key": "random", "axes": "NHWC", "batch_size": 64, "mirrors": options.mirrors}
    latents = {
        "latents": images.encode(encoder, **arguments),
        "latents in buckets": images.resize([(8, 8)]).encode(encoder, **arguments),
    }
    transforms = [pf.Flip()] * options.mirrors + [pf.ScaleLatent(0.18215)]
    common = {"batch_size": options.batch_size, "threads": options.threads, "channels_first": True}
    loaders = {".npy": pf.Loader(pf.open(folder / "same.npy", axes="NCHW"), **common)}
    return loaders | {
        name: pf.Loader(data, transforms=transforms, **common) for name, data in latents.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 32, 4), metavar=("H", "W", "C"))
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--mirrors", action="store_true")
    parser.add_argument("--rows", type=int, default=16384)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIXFEED_CACHE"] = folder
        loaders = make_loaders(Path(folder), options)
        seconds = {name: [] for name in loaders}
        for _ in range(1 + options.rounds):  # the first also compiles, and checks every checksum
            for name, loader in loaders.items():
                start = time.perf_counter()
                for _batch in loader:
                    pass
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    for name, median in medians.items():
        rate, ratio = options.rows / median, median / medians[".npy"]
        print(f"{name:20}{rate:12,.0f} rows/s {ratio:6.2f} times the .npy's time")


if __name__ == "__main__":
    main()
