"""`shuffle="blocks"` beside WebDataset, and the HTTP client beside obstore and fsspec.

    pip install webdataset obstore
    python -m benchmarks.blocks [mixing] [epoch] [clients]

`mixing` orders 1,000 shards of 1,000 rows, each of one class. The others read tars of captioned
256x256 JPEGs from a server on loopback, which adds 20 ms to each request and shares the machine.
"""

import asyncio
import io
import itertools
import multiprocessing
import os
import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import pixfeed as pf

DELAY = 0.020  # seconds
SHARDS, ROWS, SIDE, BATCH, ROUNDS = 24, 1000, 256, 64, 3


def mixing() -> None:
    import webdataset

    classes, size, workers = 1000, 256, 8

    def ours(shuffle):
        data = pf.open({"label": np.arange(classes).repeat(ROWS)})
        return (batch["label"] for batch in pf.Loader(data, size, shuffle=shuffle))

    def buffered(buffer):
        """Each worker reads its shuffled shards through a buffer, and they take turns by batch."""
        shards = np.random.default_rng(0).permutation(classes).reshape(workers, -1)
        shuffle = webdataset.shuffle(buffer, initial=buffer, seed=0)
        streams = [shuffle(iter(own.repeat(ROWS).tolist())) for own in shards]
        return (list(itertools.islice(stream, size)) for stream in itertools.cycle(streams))

    orders = {"shuffle=True": ours(True), 'shuffle="blocks"': ours("blocks")}
    orders |= {f"WebDataset, {workers} buffers of {n:,}": buffered(n) for n in (1000, 10_000)}
    print(f"classes in 1, 10 and 100 consecutive batches of {size}")
    for name, batches in orders.items():
        labels = np.array(list(itertools.islice(batches, 3000)))
        spans = (labels.reshape(-1, count * size) for count in (1, 10, 100))
        means = (statistics.mean(len(np.unique(run)) for run in span) for span in spans)
        print(f"{name:34}", *(f"{mean:6.0f}" for mean in means))


def write_shards(folder: Path) -> None:
    rng, images = np.random.default_rng(0), []
    for _ in range(ROWS):
        coarse = Image.fromarray(rng.integers(0, 256, (40, 40, 3), np.uint8))
        coarse.resize((SIDE, SIDE)).save(encoded := io.BytesIO(), "JPEG", quality=85)
        images.append(encoded.getvalue())
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:02}.tar", "w") as tar:
            for row, image in enumerate(images, shard * ROWS):
                for suffix, content in ("jpg", image), ("txt", b"%d" % row):
                    member = tarfile.TarInfo(f"{row:06}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def serve(folder, ports, requests) -> None:
    from aiohttp import web

    async def answer(request):
        requests.value += 1
        await asyncio.sleep(DELAY)
        return web.FileResponse(folder / request.match_info["name"])

    async def run():
        app = web.Application()
        app.router.add_get("/{name}", answer)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        ports.put(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(run())


def compare(ways: dict, count: int, requests) -> None:
    """Runs each once to warm up, and then all in turn."""
    results = {name: [] for name in ways}
    for _, (name, way) in itertools.product(range(1 + ROUNDS), ways.items()):
        before, cpu, start = requests.value, time.process_time(), time.perf_counter()
        way()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        results[name].append((count / seconds, (requests.value - before) / count, cpu / count))
    for name, rounds in results.items():
        rate, asked, cpu = np.median(rounds[1:], axis=0)
        print(f"{name:24} {rate:8,.0f}/s {asked:6.3f} requests and {cpu * 1e6:5.0f} us here each")


def decoded(sample: dict) -> tuple:
    return simplejpeg.decode_jpeg(sample["jpg"]), sample["txt"].decode()


def epoch(url: str, requests) -> None:
    import webdataset

    shards = f"{url}/{{00..{SHARDS - 1}}}.tar"
    loader = pf.Loader(pf.open(shards), BATCH, shuffle="blocks")
    pipeline = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(1000).map(decoded)

    def drain(captions):
        if sorted(map(int, itertools.chain.from_iterable(captions))) != list(range(SHARDS * ROWS)):
            sys.exit("The epoch is wrong.")

    ways = {"pixfeed": lambda: drain(batch["caption"] for batch in loader)}
    for workers in os.cpu_count(), 2 * os.cpu_count():
        peer = webdataset.WebLoader(
            pipeline.batched(BATCH), batch_size=None, num_workers=workers, persistent_workers=True
        )
        ways[f"WebDataset, {workers} workers"] = lambda peer=peer: drain(b[1] for b in peer)
    compare(ways, SHARDS * ROWS, requests)


def clients(url: str, requests) -> None:
    """Ranges of 20 kB that are too far apart to share a request, 64 at a time."""
    import fsspec
    import obstore

    from pixfeed._io.remote.ranges import Object, Range, read_ranges
    from pixfeed._io.remote.requests import IN_FLIGHT, for_all, run
    from pixfeed._io.remote.store import Store
    from pixfeed._io.urls import Url

    size = 20_000
    wanted = [(f"{n:02}.tar", k * 5 * size) for n in range(SHARDS) for k in range(150)]
    store = Store(Url.parse(url), {})
    found = {name: run(store.find(f"{url}/{name}")) for name in dict(wanted)}
    objects = {name: Object(store, f.url, f.size, store.number(f)) for name, f in found.items()}
    rust = obstore.store.HTTPStore(url, client_options={"allow_http": True})

    def with_pixfeed():
        read_ranges(Range(objects[name], at, memoryview(bytearray(size))) for name, at in wanted)

    def with_obstore():
        run(for_all(lambda it: rust.get_range_async(it[0], start=it[1], length=size), wanted))

    def with_fsspec():
        urls, starts = [f"{url}/{name}" for name, _ in wanted], [at for _, at in wanted]
        ends = [at + size for at in starts]
        fsspec.filesystem("http").cat_ranges(urls, starts, ends, batch_size=IN_FLIGHT)

    ways = {"pixfeed": with_pixfeed, "obstore": with_obstore, "fsspec": with_fsspec}
    compare(ways, len(wanted), requests)


def main(parts: list[str], folder: Path) -> None:
    os.environ |= {"PIXFEED_CACHE": str(folder / "cache"), "no_proxy": "127.0.0.1"}
    if "mixing" in parts:
        mixing()
    if served := [part for part in (epoch, clients) if part.__name__ in parts]:
        write_shards(folder)
        context = multiprocessing.get_context("spawn")
        ports, requests = context.Queue(), context.RawValue("q")
        context.Process(target=serve, args=(folder, ports, requests), daemon=True).start()
        url = f"http://127.0.0.1:{ports.get()}"
        for part in served:
            part(url, requests)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or ["mixing", "epoch", "clients"], Path(scratch))
