"""What concat, weights and the planning of buckets cost.

Usage: python benchmarks/plans.py
"""

import ctypes
import time

import numpy as np
import psutil

import pixfeed as pf

ROWS, MANY_ROWS, BATCH = 50_000, 10_000_000, 256


def rate(loader: pf.Loader, seconds: float = 0.25) -> float:
    """Images a second: the best of three stretches."""
    with loader:
        batches, rates = iter(loader), []
        next(batches)
        for _ in range(3):
            count, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < seconds:
                count += len(next(batches)["index"])
            rates.append(count / spent)
    return max(rates)


def streaming() -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (ROWS, 32, 32, 3), np.uint8)
    labels = np.arange(ROWS) % 1000

    def parts(count: int) -> pf.Dataset:
        pairs = zip(np.split(pixels, count), np.split(labels, count), strict=True)
        return pf.concat([pf.open({"image": image, "label": label}) for image, label in pairs])

    whole = pf.open({"image": pixels, "label": labels})
    cases = {
        "one array": (whole, None),
        "2 parts": (parts(2), None),
        "10 parts": (parts(10), None),
        "2 parts, weighted": (parts(2), pf.Weighted([3, 1])),
        "1,000 classes, balanced": (whole, pf.Weighted(by="label")),
    }
    for name, (data, plan) in cases.items():
        plain, scaled = (
            rate(pf.Loader(data, BATCH, transforms=transforms, plan=plan, endless=True))
            for transforms in ([], [pf.Flip(), pf.Normalize()])
        )
        print(f"{name:24} {plain:12,.0f}/s as bytes {scaled:12,.0f}/s flipped and scaled")


def planning() -> None:
    """Forty buckets. Each part is one image many times over, so that it takes no memory."""
    sizes = [(5, 5 + i) for i in range(40)]
    shapes = [(MANY_ROWS // len(sizes), *size, 3) for size in sizes]
    parts = [pf.open(np.broadcast_to(np.uint8(0), shape)) for shape in shapes]
    data = pf.concat([parts[0].resize(sizes), *parts[1:]])
    pf.Loader(data.select([0]), 1).at(0)  # finds the sizes, and compiles
    for name, plan in ("buckets", None), ("weighted buckets", pf.Weighted(repeats={1: 3})):
        start = time.perf_counter()
        loader = pf.Loader(data, BATCH, plan=plan)
        built = time.perf_counter()
        loader.at(7 * MANY_ROWS + 12_345)
        print(
            f"{len(data):,} rows in {name}: {built - start:.3f} s to build the Loader, "
            f"{time.perf_counter() - built:.3f} s to a batch of a later epoch"
        )


def many_classes() -> None:
    """10,000 balanced classes in 30 buckets, beside no weights, and a rank's private memory."""
    sizes, count = [(5, 5 + i) for i in range(30)], 3_000_000
    shapes = [(count // len(sizes), *size, 3) for size in sizes]
    parts = [pf.open(np.broadcast_to(np.uint8(0), shape)) for shape in shapes]
    labels = np.random.default_rng(0).integers(0, 10_000, count)
    data = pf.concat([parts[0].resize(sizes), *parts[1:]]).join(label=labels)
    rate(pf.Loader(data.select(slice(9999)), BATCH, plan=pf.Weighted(by="label"), endless=True))
    for name, plan in ("30 buckets", None), ("10,000 classes", pf.Weighted(by="label")):
        before = private_bytes()
        loader = pf.Loader(data.select(labels % 10 > 0), BATCH, plan=plan, endless=True, threads=0)
        batches, start = iter(loader), time.process_time()
        for _ in range(100):  # each bucket is planned at its first batch
            next(batches)
        started = time.process_time()
        for _ in range(count // BATCH):
            next(batches)
        seconds = (time.process_time() - started) / (count // BATCH)
        print(
            f"{name:15} {started - start:.1f} s of CPU to start, {seconds * 1e6:.0f} us a batch, "
            f"{(private_bytes() - before) / count:.1f} private bytes a row"
        )
        del loader, batches


def private_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)  # glibc keeps what was freed
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


if __name__ == "__main__":
    streaming()
    planning()
    many_classes()
