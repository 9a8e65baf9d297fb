"""What opening remote tars asks of a server."""

import io
import json
import os
import subprocess
import sys
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import random_pixels

import pixfeed as pf
from pixfeed._cli.main import run
from pixfeed._formats.images import archive
from pixfeed._io import forward

pytest.importorskip("aiohttp")

ROWS = 200  # of a shard


def encoded(kind, height, width):
    Image.fromarray(random_pixels(height, width, 3)).save(content := io.BytesIO(), kind)
    return content.getvalue()


IMAGES = {"jpg": encoded("JPEG", 90, 80), "png": encoded("PNG", 40, 50)}
IMAGES["webp"] = encoded("WEBP", 30, 20)
SIZES = [[90, 80], [40, 50], [30, 20]]


def packed(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return out.getvalue()


def write_shard(folder, number):
    """As img2dataset does. Its table is never read, so it need not be one."""
    files = {}
    for row in range(number * ROWS, (number + 1) * ROWS):
        suffix = list(IMAGES)[row % 3]
        files[f"{row:09}.{suffix}"] = IMAGES[suffix]
        files[f"{row:09}.txt"] = f"number {row}".encode()
        files[f"{row:09}.json"] = json.dumps({"score": row / 2}).encode()
        files[f"{row:09}.npy"] = b"\x93NUMPY" + bytes(100)
    (folder / f"{number:05}.tar").write_bytes(packed(files))
    (folder / f"{number:05}.parquet").write_bytes(b"PAR1" * 9)


@pytest.fixture
def shards(http, monkeypatch):
    monkeypatch.setattr(forward, "_WINDOW", 700_000)  # so that members straddle requests
    for number in range(4):
        write_shard(http.folder, number)
    return http


def opened(place, name="", **options):
    return place.open(name, fields=["image", "caption"], **options)


def fetched(server):
    """The bytes of each file, beyond the one that finds its size."""
    sizes = Counter()
    for each in server.seen:
        if each.size > 1 and "." in (name := each.target.rpartition("/")[2]):
            sizes[name] += each.size
    return sizes


@pytest.mark.parametrize("large", [0, 1 << 60])
def test_one_pass_gives_captions_metadata_and_sizes(shards, monkeypatch, large):
    monkeypatch.setattr(archive, "_LARGE", large)
    data, stored = opened(shards), sum(path.stat().st_size for path in shards.folder.iterdir())
    assert len(shards.server.seen) < len(data) / 20
    assert shards.server.bytes_sent < 1.02 * stored
    shards.server.seen.clear()
    assert data["caption"].tolist() == [f"number {row}" for row in range(4 * ROWS)]
    assert data["score"].tolist() == [row / 2 for row in range(4 * ROWS)]
    assert data.sizes.tolist() == [SIZES[row % 3] for row in range(4 * ROWS)]
    assert len(shards.server.seen) <= 16  # the fingerprint's sample, by which sizes are stored
    expected = np.asarray(Image.open(io.BytesIO(IMAGES["png"])))
    assert np.array_equal(data[4 * ROWS - 1]["image"], expected)


def test_only_a_new_shard_is_fetched_and_other_options_fetch_nothing(shards):
    opened(shards)
    write_shard(shards.folder, 4)
    shards.server.seen.clear()
    assert len(opened(shards)) == 5 * ROWS
    assert opened(shards, "0000{1..2}.tar", caption="score")["caption"][0] == "100.0"
    assert fetched(shards.server).keys() == {"00004.tar"}


def test_a_new_machine_takes_shipped_indexes(shards, tmp_path, monkeypatch):
    local = str(shards.folder)
    assert run(["index", local, "--fields", "image", "--to", str(tmp_path / "indexes")]) == 0
    monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / "new machine"))
    data = opened(shards, index=f"{shards.server.url}/indexes")
    assert max(size for name, size in fetched(shards.server).items() if name[-4:] == ".tar") < 2e5
    assert data.fingerprint == pf.open(local, fields=["image", "caption"]).fingerprint
    assert data.sizes.tolist() == [SIZES[row % 3] for row in range(4 * ROWS)]


def test_filtering_and_planning_fetch_nothing(shards, monkeypatch):
    monkeypatch.setattr(archive, "_LARGE", 0)
    data = opened(shards)
    assert data.fingerprint  # it takes a few samples
    shards.server.seen.clear()
    kept = data.select((data["score"] >= 100) & (data.sizes.min(axis=1) > 20))
    plan = pf.Weighted(by=kept["score"] > 200)
    loader = pf.Loader(kept.resize([(16, 16), (16, 24)]), 8, shuffle="blocks", plan=plan)
    loader.load_state_dict(loader.state_dict())
    assert len(kept) == 400
    assert not shards.server.seen


def test_large_members_are_skipped_and_inner_tars_are_fetched_once(http, monkeypatch):
    for name, value in {"_WINDOW": 200_000, "_FAR": 50_000, "_PEEK": 2048}.items():
        monkeypatch.setattr(forward, name, value)
    files = {f"{i}.png": IMAGES["png"] for i in range(150)}
    (http.folder / "a.tar").write_bytes(packed({f"n{i:08}.tar": packed(files) for i in range(4)}))
    assert http.open("a.tar")["label"].tolist() == np.arange(4).repeat(150).tolist()
    assert len(http.server.seen) < 4 * 150 / 15
    assert http.server.bytes_sent < 1.1 * (http.folder / "a.tar").stat().st_size


def test_a_shard_that_cannot_be_reached_is_not_skipped_as_damaged(shards, monkeypatch):
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    shards.server.fault = lambda request, answer: (
        "00002" in request.path and len(answer.body) > 100_000 and answer.fail(503)
    )
    with pytest.raises(pf.DataError, match="00002.tar"):
        opened(shards, skip_damaged=True)
    shards.server.fault = lambda request, answer: None
    assert len(opened(shards, skip_damaged=True)) == 4 * ROWS


RANK = """
import pathlib, sys, time
import pixfeed as pf
from pixfeed._formats.images import archive
from pixfeed._formats.images.shards import scan, store
archive._LARGE, store._REMOTE_THREADS, real = 0, 1, scan.scan
url, rank, folder = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])

def in_step(file, *more):  # neither rank ends a shard until the other has begun one
    (folder / rank).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)
    return real(file, *more)

scan.scan = in_step
print(pf.open(url, fields=["image", "caption"])[-1]["caption"])
"""


def test_ranks_split_the_shards(shards, tmp_path):
    (tmp_path / "begun").mkdir()
    environment = os.environ | {"PYTHONPATH": os.path.dirname(pf.__path__[0])}
    commands = [[sys.executable, "-c", RANK, shards.url, r, tmp_path / "begun"] for r in "01"]
    ranks = [subprocess.Popen(each, env=environment, stdout=subprocess.PIPE) for each in commands]
    try:
        assert [rank.communicate(timeout=120)[0].strip() for rank in ranks] == [b"number 799"] * 2
    finally:
        for rank in ranks:
            rank.kill()
    for name, size in fetched(shards.server).items():
        assert size < 1.1 * (shards.folder / name).stat().st_size
