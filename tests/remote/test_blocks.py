"""`shuffle="blocks"`: its order, and what it asks of a server."""

import io
import os
import tarfile

import numpy as np
import pytest
from PIL import Image
from remote.server import Server
from support import assert_same, joined, random_pixels

import pixfeed as pf
from pixfeed._io import read_ahead
from pixfeed._loader.plans import blocks

ROWS = 3100
PIXELS = random_pixels(ROWS, 16, 16, 3)


def numbers(count):
    return pf.open({"label": np.arange(count)})


def epoch(loader):
    return np.concatenate([batch["index"][~batch["padding"]] for batch in loader])


@pytest.mark.parametrize("count", [1, 191, 192, 193, 1000, 49_151, 49_152, 73_727, 73_728, 200_001])
def test_each_epoch_has_every_row_once_in_another_order(count):
    loader = pf.Loader(numbers(count), 50_000, shuffle="blocks")
    first, second = epoch(loader), epoch(loader)
    assert np.array_equal(np.sort(first), np.arange(count))
    assert np.array_equal(np.sort(second), np.arange(count))
    assert count == 1 or (first == second).mean() < 0.1


def test_the_order_is_frozen_and_the_same_at_any_batch_size_and_ranks():
    data, options = numbers(150_000), {"shuffle": "blocks", "seed": 3}
    whole = pf.Loader(data, 12, **options).at(49_150)["index"]
    ranks = [pf.Loader(data, 4, rank=rank, world_size=3, **options) for rank in range(3)]
    assert joined(rank.at(49_150) for rank in ranks)["index"].tolist() == whole.tolist()
    assert whole[:4].tolist() == [111717, 101477, 130070, 14182]
    with pytest.raises(pf.DataError, match="block-shuffled"):
        pf.Loader(data, 12, seed=3).load_state_dict(ranks[0].state_dict())


def test_every_batch_mixes_shards_of_one_class_each():
    for batch in pf.Loader(numbers(120_000), 256, shuffle="blocks", last="drop"):
        assert len(np.unique(batch["label"] // 1200)) > 75  # a true shuffle has about 92 of 100


def test_buckets_and_weights_keep_their_counts():
    parts = [pf.open(np.zeros((700, 5, side, 3), np.uint8)) for side in (5, 9)]
    data = pf.concat(parts).resize([(5, 5), (5, 9)])
    for plan, counts in (None, [1, 1]), (pf.Weighted(repeats=[3, 1]), [3, 1]):
        rows = epoch(pf.Loader(data, 64, shuffle="blocks", plan=plan))
        assert np.bincount(rows).tolist() == np.repeat(counts, 700).tolist()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    np.save(folder / "rows.npy", PIXELS)
    for number, rows in enumerate(np.split(np.arange(ROWS), 4)):
        with tarfile.open(folder / f"{number}.tar", "w") as tar:
            for row in rows:
                Image.fromarray(PIXELS[row]).save(content := io.BytesIO(), "PNG")
                member = tarfile.TarInfo(f"{row:05}.png")
                member.size = content.tell()
                tar.addfile(member, io.BytesIO(content.getvalue()))
    return folder


@pytest.fixture
def server(shards, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(blocks, "_BLOCKS", 12)  # so that an epoch has several windows
    monkeypatch.setattr(blocks, "_WINDOW", 12 * 64)
    with Server(shards) as server:
        yield server


@pytest.mark.parametrize("source", ["{0..3}.tar", "rows.npy"])
@pytest.mark.parametrize(("world_size", "threads"), [(1, None), (2, None), (2, 0)])
def test_an_epoch_takes_few_requests_and_each_byte_about_once(server, source, world_size, threads):
    data = pf.open(f"{server.url}/{source}")
    options = {"shuffle": "blocks", "world_size": world_size, "threads": threads}
    loaders = [pf.Loader(data, 6, rank=rank, **options) for rank in range(world_size)]
    loaders[0].at(0)
    server.seen.clear()
    found = joined(batch for loader in loaders for batch in loader)
    assert sorted(found["index"]) == list(range(ROWS))
    assert np.array_equal(found["image"], PIXELS[found["index"]])
    assert len(server.seen) < ROWS / 20
    stored = sum(path.stat().st_size for path in server.folder.glob(f"*{source[-4:]}"))
    assert server.bytes_sent < 1.25 * stored


def test_a_resumed_run_goes_on_and_a_failed_read_ahead_is_only_slower(server, monkeypatch):
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    data = pf.open(f"{server.url}/rows.npy").select(slice(900))
    whole, resumed = (pf.Loader(data, 100, shuffle="blocks") for _ in range(2))
    batches = iter(whole)
    next(batches)
    resumed.load_state_dict(whole.state_dict())
    expected = joined(batches)
    server.fault = lambda _, answer: len(answer.body) > 200_000 and answer.fail(500)
    assert_same(joined(resumed), expected)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a full device")
def test_a_full_disk_is_only_slower(server, monkeypatch):
    data = pf.open(f"{server.url}/rows.npy").select(slice(4))

    def full(dir, **options):
        return open("/dev/full", "r+b", **options)

    monkeypatch.setattr(read_ahead.tempfile, "TemporaryFile", full)
    with pf.Loader(data, 2, shuffle="blocks") as loader:
        found = joined(loader)
    assert np.array_equal(found["image"], PIXELS[found["index"]])


@pytest.mark.parametrize("last", ["keep", "pad", "drop"])
@pytest.mark.parametrize("repeats", [None, [2, 1]])
def test_ranks_resume_a_weighted_selection_in_buckets(server, last, repeats):
    chosen = np.arange(ROWS)[::7]
    data = pf.open(f"{server.url}/{{0..3}}.tar").select(chosen)
    data = pf.concat([data, pf.open(np.zeros((300, 16, 24, 3), np.uint8))])
    data = data.resize([(16, 16), (16, 24)])
    options = {"shuffle": "blocks", "last": last, "plan": repeats and pf.Weighted(repeats=repeats)}
    whole = pf.Loader(data, 24, **options)
    batches = iter(whole)
    first = [next(batches) for _ in range(5)]
    ranks = [pf.Loader(data, 12, rank=rank, world_size=2, **options) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(whole.state_dict())
    served = [batch["index"][~batch["padding"]] for batch in first]
    for batch, *halves in zip(batches, *ranks, strict=True):
        served.append(rows := np.concatenate([h["index"][~h["padding"]] for h in halves]))
        assert rows.tolist() == batch["index"][~batch["padding"]].tolist()
        if rows[0] < len(chosen):
            assert np.array_equal(halves[1]["image"], PIXELS[chosen[halves[1]["index"]]])
    counts = np.bincount(np.concatenate(served), minlength=len(data))
    missing = np.repeat(repeats or [1, 1], [len(chosen), 300]) - counts
    assert missing.min() == 0
    assert missing.sum() < (48 if last == "drop" else 1)


def test_cached_rows_are_not_fetched_again_and_nothing_stays_open(server):
    with pf.Loader(pf.open(f"{server.url}/0.tar").cache(), 32, shuffle="blocks") as loader:
        first = np.sort(epoch(loader))
        server.seen.clear()
        assert np.array_equal(np.sort(epoch(loader)), first)
    assert not server.seen
    assert not read_ahead._open
