"""What concat, weights and the planning of buckets cost.

Usage: python benchmarks/plans.py
"""

import time

import numpy as np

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


if __name__ == "__main__":
    streaming()
    planning()
