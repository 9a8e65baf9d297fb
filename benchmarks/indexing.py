"""What opening many tar shards costs: memory for each row, time, and requests.

    python -m benchmarks.indexing FOLDER --rows 300000 3000000

It writes shards of tiny captioned JPEGs to FOLDER, 2.6 kB a row, and removes them afterwards. Each
measurement is a process of its own, and reads Linux's /proc. Memory is the growth beyond the same
steps on 30,000 rows, so that imports and compiled kernels do not count.
"""

import argparse
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

_BASE_ROWS = 30_000
_OPEN_FILES = 64  # that a measured process may have
_CAPTION = "a photograph of the thing with the number {:09}, seen from afar"


def write_shards(folder: Path, count: int, length: int) -> None:
    """Every header of a kind differs only in its name and checksum, so NumPy writes them."""
    Image.new("RGB", (8, 8), "teal").save(image := io.BytesIO(), "JPEG")
    members = {"jpg": image.getvalue(), "txt": _CAPTION.format(0).encode()}
    sample, headers = b"", []
    for suffix, content in members.items():
        info = tarfile.TarInfo(f"{0:09}.{suffix}")
        info.size = len(content)
        headers.append(len(sample))
        sample += info.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512)
    in_caption = headers[-1] + 512 + _CAPTION.index("{")
    folder.mkdir(parents=True)
    for number in range(count):
        rows = np.tile(np.frombuffer(sample, np.uint8), (length, 1))
        keys = _digits(number * length + np.arange(length), 10, 9)
        rows[:, in_caption : in_caption + 9] = keys
        for start in headers:
            header = rows[:, start : start + 512]
            header[:, :9], header[:, 148:156] = keys, ord(" ")
            header[:, 148:154], header[:, 154] = _digits(header.sum(axis=1, dtype=int), 8, 6), 0
        (folder / f"{number:05}.tar").write_bytes(rows.tobytes() + bytes(1024))


def _digits(numbers: np.ndarray, base: int, width: int) -> np.ndarray:
    return numbers[:, None] // base ** np.arange(width)[::-1] % base + ord("0")


def _status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def measure(source: str) -> dict[str, float]:
    """Opens the shards, and then does what a rank does: batches, and a saved state."""
    import pixfeed as pf

    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    pf.open({"label": np.arange(2)})  # the imports
    start, cpu = time.perf_counter(), time.process_time()
    data = pf.open(source)
    found = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    found["peak"] = _status("VmHWM")
    with pf.Loader(data, 64, rank=3, world_size=64) as loader:
        for _, batch in zip(range(4), loader, strict=False):
            assert list(batch["caption"]) == [_CAPTION.format(row) for row in batch["index"]]
        loader.state_dict()
        found["mappings"] = Path("/proc/self/maps").read_text().count(os.environ["PIXFEED_CACHE"])
        return found | {"private": _status("RssAnon"), "rows": len(data)}


def _in_a_process(source: str, cache: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.indexing", source, "--measure"]
    environment = os.environ | {"PIXFEED_CACHE": str(cache)}
    return json.loads(subprocess.check_output(command, env=environment))


def _over_http(folder: Path, shards: int, cache: Path) -> dict[str, float]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from remote.server import Server

    import pixfeed as pf

    os.environ["PIXFEED_CACHE"] = str(cache)
    size = sum(path.stat().st_size for path in sorted(folder.iterdir())[:shards])
    with Server(folder) as server:
        source = f"{server.url}/{{00000..{shards - 1:05}}}.tar"
        rows, requests, sent = len(pf.open(source)), len(server.seen), server.bytes_sent
        pf.open(source)
        return {
            "rows": rows,
            "requests": requests,
            "bytes for each byte of the shards": round(sent / size, 4),
            "requests to reopen": len(server.seen) - requests,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--shard-rows", type=int, default=10_000)
    parser.add_argument("--http-rows", type=int, default=300_000)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.folder)))
        return
    work, length = Path(options.folder) / "indexing", options.shard_rows
    work.mkdir(parents=True)
    try:
        write_shards(work / "shards", max(*options.rows, options.http_rows) // length, length)
        runs = []
        for rows in _BASE_ROWS, *options.rows:
            source = f"{work}/shards/{{00000..{rows // length - 1:05}}}.tar"
            cache = work / f"cache-{rows}"
            runs.append((_in_a_process(source, cache), _in_a_process(source, cache)))
            (first, again), (base, base_again) = runs[-1], runs[0]
            if more := rows - base["rows"]:
                stored = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
                report = {
                    "rows": rows,
                    "first open, CPU seconds": first["cpu"],
                    "first open, peak MB": first["peak"] / 1e6,
                    "first open, peak bytes a row": (first["peak"] - base["peak"]) / more,
                    "reopening, seconds": again["seconds"],
                    "reopening, CPU seconds": again["cpu"],
                    "a rank's private MB": again["private"] / 1e6,
                    "a rank's private bytes a row": (again["private"] - base_again["private"])
                    / more,
                    "a rank's mappings of the cache folder": again["mappings"],
                    "cache folder, bytes a row": stored / rows,
                }
                print(
                    json.dumps({key: round(value, 3) for key, value in report.items()}), flush=True
                )
        if shards := options.http_rows // length:
            print(json.dumps(_over_http(work / "shards", shards, work / "cache-http")))
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
