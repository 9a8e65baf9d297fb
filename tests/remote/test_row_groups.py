"""What remote Parquet and Arrow shards ask of a server."""

import pickle
import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.records.writer import png
from remote.server import Server
from support import joined, random_pixels

import pixfeed as pf
from pixfeed._io import image_cells, row_groups
from pixfeed._io.sources import list_source
from pixfeed._loader.plans import blocks

ROWS, GROUP = 1600, 100
PIXELS = random_pixels(ROWS, 32, 32, 3)
KINDS = "parquet", "arrow"


def write_arrow(table, path, new=pa.ipc.new_stream, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(str(path), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=GROUP)


@pytest.fixture(scope="module")
def table():
    images = [{"bytes": png(each), "path": f"{row}.png"} for row, each in enumerate(PIXELS)]
    texts = pa.array([f"kind {row % 3}" for row in range(ROWS)]).dictionary_encode()
    tags = [["a"] * (row % 3) for row in range(ROWS)]
    return pa.table({"image": images, "label": np.arange(ROWS), "text": texts, "tags": tags})


@pytest.fixture(scope="module")
def shards(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("shards")
    for number, part in enumerate([table[: ROWS // 2], table[ROWS // 2 :]]):
        pq.write_table(part, folder / f"{number}.parquet", row_group_size=GROUP)
        write_arrow(part, folder / f"{number}.arrow")
    return folder


@pytest.fixture
def server(shards, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(blocks, "_BLOCKS", 6)  # so that an epoch has several windows
    monkeypatch.setattr(blocks, "_WINDOW", 6 * 64)
    with Server(shards) as server:
        yield server


def opened(server, kind):
    return pf.open(f"{server.url}/{{0..1}}.{kind}")


def share_sent(server, kind):
    return server.bytes_sent / sum(path.stat().st_size for path in server.folder.glob(f"*.{kind}"))


def assert_whole_epoch(batches):
    found = joined(batches)
    assert sorted(found["index"]) == list(range(ROWS))
    assert np.array_equal(found["image"], PIXELS[found["index"]])
    assert np.array_equal(found["label"], found["index"])


@pytest.mark.parametrize("kind", KINDS)
def test_opening_fetches_no_image_and_a_row_only_its_group(server, kind):
    data = opened(server, kind)
    assert (len(data), data["caption"][4], data["tags"][2]) == (ROWS, "kind 1", '["a", "a"]')
    assert share_sent(server, kind) < 0.06
    assert len(server.seen) < ROWS / 15
    server.seen.clear()
    assert np.array_equal(data[[1234, 1201]]["image"], PIXELS[[1234, 1201]])
    assert len(server.seen) <= 2
    assert share_sent(server, kind) < 1.1 * GROUP / ROWS
    server.seen.clear()
    assert len(opened(server, kind)) == ROWS
    assert len(server.seen) <= 4  # each shard's size and first bytes


@pytest.mark.parametrize(
    ("kind", "shuffle"), [("parquet", True), ("parquet", "blocks"), ("arrow", "blocks")]
)
def test_an_epoch_takes_few_requests_and_each_byte_about_once(server, kind, shuffle):
    options = {"shuffle": shuffle, "world_size": 2}
    loaders = [pf.Loader(opened(server, kind), 3, rank=rank, **options) for rank in range(2)]
    server.seen.clear()
    batches = [batch for loader in loaders for batch in loader]
    assert_whole_epoch({k: np.asarray(v)[~b["padding"]] for k, v in b.items()} for b in batches)
    assert len(server.seen) < ROWS / 20
    assert share_sent(server, kind) < 1.1


def test_the_next_window_is_fetched_before_it_is_needed(server):
    with pf.Loader(opened(server, "parquet"), 2, shuffle="blocks", threads=0) as loader:
        cells = loader._table.columns["image"].files
        order = pf.Loader(pf.open({"label": np.arange(ROWS)}), 2 * 6 * 64, shuffle="blocks")
        wanted = set((order.at(0)["index"] // GROUP).tolist())
        next(batches := iter(loader))
        deadline = time.monotonic() + 60
        while not wanted <= set(cells._cells) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert wanted <= set(cells._cells)
        assert len(next(batches)["index"]) == 2


def test_groups_make_room_on_a_full_disk_and_come_back(server, cache_folder, monkeypatch):
    data = pickle.loads(pickle.dumps(opened(server, "parquet")))
    monkeypatch.setattr(row_groups, "_RESERVE", 1 << 60)
    for start in *range(0, ROWS, GROUP), 0:
        assert np.array_equal(data[start]["image"], PIXELS[start])
    assert len(list(cache_folder.glob("expanded/groups-*/[0-9]"))) <= 2
    shutil.rmtree(cache_folder / "expanded")
    assert np.array_equal(data[1]["image"], PIXELS[1])


def test_a_state_of_large_shards_needs_no_image_and_fits_a_local_copy(server, monkeypatch):
    monkeypatch.setattr(image_cells, "_LARGE", 1000)
    sources = opened(server, "parquet"), pf.open(server.folder / "*.parquet")
    remote, local = (pf.Loader(data, 4) for data in sources)
    server.seen.clear()
    remote.position, local.position = 8, 12
    states = remote.state_dict(), local.state_dict()
    assert share_sent(server, "parquet") < 0.05
    remote.load_state_dict(states[1]), local.load_state_dict(states[0])
    assert (remote.position, local.position) == (12, 8)
    with pytest.raises(pf.DataError, match="another run"):
        pf.Loader(sources[0].select(slice(None, None, -1)), 4).load_state_dict(states[1])


def test_whole_copies_of_an_earlier_version_are_used(server, monkeypatch):
    monkeypatch.setattr(image_cells, "_LARGE", 1000)
    image_cells.IndexedCells(list_source([f"{server.url}/{{0..1}}.parquet"], {})[0], "image")
    data = opened(server, "parquet")
    server.seen.clear()
    assert data.fingerprint == pf.open(server.folder / "*.parquet").fingerprint
    assert np.array_equal(data[::99]["image"], PIXELS[::99])
    assert not server.seen


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_every_form_of_arrow(http, table, new, compression):
    write_arrow(table[:250], http.folder / "a.arrow", new, compression)
    data, local = http.open("a.arrow"), pf.open(http.folder / "a.arrow")
    assert compression or http.server.bytes_sent < 0.1 * (http.folder / "a.arrow").stat().st_size
    assert np.array_equal(data[:]["image"], PIXELS[:250])
    assert (data[:]["caption"], data.fingerprint) == (local[:]["caption"], local.fingerprint)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_off_shard_is_named(http, shards, kind):
    (http.folder / f"a.{kind}").write_bytes((shards / f"0.{kind}").read_bytes()[:-5000])
    with pytest.raises(pf.DataError, match=f"a.{kind} is cut off or damaged"):
        http.open(f"a.{kind}")


def test_a_damaged_group_is_named_when_it_is_needed(http, table):
    path = http.folder / "a.parquet"
    pq.write_table(table[:300], path, row_group_size=GROUP, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    data = http.open("a.parquet")
    assert np.array_equal(data[[0, 299]]["image"], PIXELS[[0, 299]])
    with pytest.raises(pf.DataError, match="a.parquet is cut off or damaged"):
        data[150]
