"""`hf://`, with the real client and a local stand-in for the Hub."""

import io
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image
from remote.hub import REPO, Hub
from support import joined, random_pixels

import pixfeed as pf

constants = pytest.importorskip("huggingface_hub.constants")

PIXELS = random_pixels(600, 24, 24, 3)


def write_shards(folder, pixels=PIXELS):
    for number, rows in enumerate(np.split(np.arange(len(pixels)), 6)):
        with tarfile.open(folder / f"{number}.tar", "w") as tar:
            for row in rows:
                Image.fromarray(pixels[row]).save(image := io.BytesIO(), "PNG")
                for suffix, content in ("png", image.getvalue()), ("txt", b"row %d" % row):
                    member = tarfile.TarInfo(f"{row:04}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


@pytest.fixture
def hub(folder, monkeypatch):
    hub = Hub(folder)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    yield hub
    hub.close()


def opened(hub, name="*.tar", **options):
    return pf.open(f"hf://{REPO}/{name}", storage_options=hub.options | options)


def assert_whole_epoch(data, **options):
    found = joined(pf.Loader(data, 50, **options))
    assert sorted(found["index"]) == list(range(len(PIXELS)))
    assert np.array_equal(found["image"], PIXELS[found["index"]])
    assert list(found["caption"]) == [f"row {row}" for row in found["index"]]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_the_hub_is_asked_once_a_file_and_nothing_is_read_ahead(hub, shuffle):
    write_shards(hub.folder)
    stored = sum(path.stat().st_size for path in hub.folder.iterdir())
    data = opened(hub)
    assert hub.storage.bytes_sent < 1.1 * stored
    assert len(hub.storage.seen) < len(data) / 20
    hub.storage.seen.clear()
    assert_whole_epoch(data, shuffle=shuffle, prefetch=0)  # or later epochs would count too
    assert hub.storage.bytes_sent < (1.1 if shuffle == "blocks" else 1.3) * stored
    assert hub.requests["resolve"] == 6
    assert hub.requests["api"] <= 3
    assert data.fingerprint == pf.open(hub.folder / "*.tar").fingerprint


def test_an_epoch_completes_under_a_rate_limit(hub, monkeypatch):
    write_shards(hub.folder)
    hub.limit = 4
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")  # waiting is no attempt
    assert_whole_epoch(opened(hub))
    assert 0 < hub.requests["refused"] < 12


def test_expired_addresses_are_resolved_again(hub):
    write_shards(hub.folder)
    data = opened(hub)
    hub.signature += 1
    assert_whole_epoch(data)
    assert hub.requests["resolve"] == 12


def test_small_files_and_a_pickled_dataset(hub):
    for row in range(5):
        Image.fromarray(PIXELS[row]).save(hub.folder / f"{row}.png")
        (hub.folder / f"{row}.txt").write_text(f"row {row}")
    data = pickle.loads(pickle.dumps(opened(hub, "")))
    assert np.array_equal(data[3]["image"], PIXELS[3])
    assert data[3]["caption"] == "row 3"


def test_a_new_commit_is_noticed_when_its_file_is_reached(hub):
    write_shards(hub.folder)
    data = opened(hub)
    write_shards(hub.folder, PIXELS[::-1])
    hub.signature += 1
    with pytest.raises(pf.DataError, match="changed"):
        data[7]
    assert np.array_equal(opened(hub)[7]["image"], PIXELS[::-1][7])


def test_a_denial_is_final_and_says_how_to_log_in(hub):
    write_shards(hub.folder)
    with pytest.raises(pf.DataError, match="access is denied.*hf auth login") as caught:
        opened(hub, token="hf_wrong")
    assert "hf_wrong" not in str(caught.value)
    assert hub.requests.total() <= 4
