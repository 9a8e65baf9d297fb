"""Reads a zip on S3, with 20 ms added to each request: a Loader against one request at a time.

    .ci/with-s3 .venv/bin/python benchmarks/remote.py

Both read random rows through the same proxy, and are checked against the images that were
written. The server and the proxy share the machine with the reader. It fails below 20 times.
"""

import asyncio
import io
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import zipfile
from urllib.parse import urlsplit

import fsspec
import numpy as np
from PIL import Image

import pixfeed as pf

DELAY = 0.020  # seconds
ROWS, SIDE, BATCH = 10_000, 64, 128
SERIAL_ROWS, BATCHES, ROUNDS = 100, 24, 3
TARGET = 20
URL = "s3://pixfeed-benchmark/noise.zip"


def proxy(upstream, port, requests):
    """Passes bytes both ways, and holds back the start of each request."""

    async def pass_on(reader, writer, delays):
        try:
            while data := await reader.read(1 << 18):
                if delays and data.startswith((b"GET ", b"HEAD ")):
                    requests.value += 1
                    await asyncio.sleep(DELAY)
                writer.write(data)
                await writer.drain()
        except ConnectionError:
            pass
        writer.close()

    async def connect(reader, writer):
        answers, questions = await asyncio.open_connection(upstream.hostname, upstream.port)
        await asyncio.gather(pass_on(reader, questions, True), pass_on(answers, writer, False))

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        port.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())


def upload(pixels, access):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for row, image in enumerate(pixels):
            with archive.open(f"{row:05}.png", "w") as member:
                Image.fromarray(image).save(member, "PNG", compress_level=0)
    system, bucket = fsspec.filesystem("s3", **access), urlsplit(URL).netloc
    if not system.exists(bucket):
        system.call_s3("create_bucket", Bucket=bucket)
    system.pipe(URL, packed.getvalue())
    return packed.tell()


def one_at_a_time(data, seed):
    for row in np.random.default_rng(seed).choice(len(data), SERIAL_ROWS, replace=False):
        yield [row], data[row]["image"][np.newaxis]


def with_a_loader(data, seed):
    """A whole epoch of some rows, so that nothing is read ahead and left uncounted."""
    rows = np.random.default_rng(seed).choice(len(data), BATCHES * BATCH, replace=False)
    with pf.Loader(data.select(rows), BATCH, seed=seed) as loader:
        for batch in loader:
            yield rows[batch["index"]], batch["image"]


def measure(batches, pixels, requests):
    """Rows a second, and requests a row."""
    before, start = requests.value, time.perf_counter()
    batches = list(batches)
    seconds, count = time.perf_counter() - start, sum(len(rows) for rows, _ in batches)
    if not all(np.array_equal(images, pixels[rows]) for rows, images in batches):
        sys.exit("The images are wrong.")
    return count / seconds, (requests.value - before) / count


def main():
    if "PIXFEED_TEST_S3" not in os.environ:
        sys.exit(__doc__)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    access = json.loads(os.environ["PIXFEED_TEST_S3"])
    context = multiprocessing.get_context("spawn")
    port, requests = context.Queue(), context.RawValue("q")
    arguments = urlsplit(access["endpoint_url"]), port, requests
    context.Process(target=proxy, args=arguments, daemon=True).start()
    pixels = np.random.default_rng(0).integers(0, 256, (ROWS, SIDE, SIDE, 3), np.uint8)
    size = upload(pixels, access)
    options = access | {"endpoint_url": f"http://127.0.0.1:{port.get()}"}
    start = time.perf_counter()
    data = pf.open(URL, storage_options=options)
    print(f"{ROWS:,} PNGs of {SIDE}x{SIDE}, {size / 1e6:.0f} MB, on {os.cpu_count()} cores")
    print(f"opened in {time.perf_counter() - start:.2f} s with {requests.value} requests")
    measure(with_a_loader(data, ROUNDS), pixels, requests)  # compiles, and opens connections
    ways = {"one request at a time": one_at_a_time, "Loader": with_a_loader}
    rounds = [[measure(w(data, i), pixels, requests) for w in ways.values()] for i in range(ROUNDS)]
    medians = []
    for name, results in zip(ways, zip(*rounds, strict=True), strict=True):
        rates, shares = zip(*results, strict=True)
        medians.append(statistics.median(rates))
        print(
            f"{name:22} {medians[-1]:6,.0f} rows/s ({min(rates):,.0f} to {max(rates):,.0f}), "
            f"{statistics.mean(shares):.2f} requests a row"
        )
    print(f"{medians[1] / medians[0]:.1f} times as fast")
    return medians[1] < TARGET * medians[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PIXFEED_CACHE"]:
        sys.exit(main())
