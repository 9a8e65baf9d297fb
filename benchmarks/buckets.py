"""Aspect buckets and random crops, against a square resize to the same area.

Usage: python benchmarks/buckets.py FOLDER_OF_PHOTOS
"""

import argparse
import os
import statistics
import tempfile
import time

import pixfeed as pf


def rate(loader: pf.Loader, seconds: float) -> float:
    """Images a second over whole epochs. Padding costs time, but does not count."""
    count, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        count += sum(int((~batch["padding"]).sum()) for batch in loader)
    return count / spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each turn, at least")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cached", action="store_true", help="read from a filled cache")
    options = parser.parse_args()

    photos, side = pf.open(options.folder), options.side
    buckets = pf.Buckets(area=side * side)
    cases = {
        "square": (photos.resize(side), []),
        "buckets": (photos.resize(buckets), []),
        "buckets, conditioning": (photos.resize(buckets, conditioning=True), []),
        "buckets, random crop": (photos.resize(buckets, "random"), [pf.RandomCrop()]),
        "square, random crop": (photos.resize(side, "random"), [pf.RandomCrop()]),
        "larger square, random crop": (photos.resize(side * 9 // 8), [pf.RandomCrop(side)]),
    }
    loaders = {
        name: pf.Loader(
            data.cache() if options.cached else data,
            options.batch_size,
            transforms=[*crop, pf.Flip(), pf.Normalize()],
        )
        for name, (data, crop) in cases.items()
    }
    for loader in loaders.values():
        for _batch in loader:  # compiles the kernels, and fills the caches
            pass
    # The cases take turns, so that a change in the machine's load hits them all alike.
    rounds = [
        {name: rate(loader, options.seconds) for name, loader in loaders.items()}
        for _ in range(options.rounds)
    ]
    for name in loaders:
        median = statistics.median(each[name] for each in rounds)
        share = statistics.median(each[name] / each["square"] for each in rounds)
        print(f"{name:28}{median:8,.0f} images/s {share:6.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PIXFEED_CACHE"] = cache
        main()
