"""Servers that fail, stall, change their objects or take no ranges."""

import asyncio
import itertools
import os
import pickle

import h5py
import numpy as np
import pytest
from formats.test_every_format import PIXELS, WRITERS
from support import joined, random_pixels, run_python

import pixfeed as pf
from pixfeed._io.remote import connections, requests
from pixfeed._util.errors import BadRowError

NOISE = random_pixels(40, 32, 32, 3)


def drop(request, answer):
    answer.sent = len(answer.body) // 2
    if request.command == "HEAD":
        answer.fail(503)


def drop_unannounced(request, answer):
    """Without a length, a dropped connection looks like the end of the body."""
    if answer.status == 206:
        del answer.headers["Content-Length"]
        answer.body = answer.body[:-1]


def another_range(request, answer):
    if answer.status == 206 and request.headers["Range"] != "bytes=0-0":
        answer.headers["Content-Range"] = answer.headers["Content-Range"].replace(" ", " 1")
        answer.body = bytes(len(answer.body))


FAULTS = {
    "dropped": drop,
    "unannounced": drop_unannounced,
    "another range": another_range,
    "busy": lambda request, answer: answer.fail(503),
    "throttled": lambda request, answer: answer.fail(429),
}


def at_first(fault):
    """Spoils each distinct request, the first time that it is made."""
    spoiled = set()

    def spoil(request, answer):
        if (key := (request.path, request.headers["Range"])) not in spoiled:
            spoiled.add(key)
            fault(request, answer)

    return spoil


def published(place, pixels=NOISE):
    np.save(place.folder / "a.npy", pixels)
    place.publish()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(served, fault):
    WRITERS["zip"](served.folder / "a.zip", range(23))
    served.publish()
    served.server.fault = at_first(FAULTS[fault])
    assert np.array_equal(served.open()[::-1]["image"], PIXELS[::-1])


@pytest.mark.parametrize("fault", FAULTS)
def test_retries_are_bounded(served, fault, monkeypatch):
    published(served)
    data = served.open("a.npy")
    served.server.fault = FAULTS[fault]
    served.server.seen.clear()
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "2")
    with pytest.raises(pf.DataError, match=f"{served.url}/a.npy.* in 3 attempts"):
        data[20]
    assert len(served.server.seen) == 3
    served.server.fault = lambda request, answer: None
    assert np.array_equal(data[20]["image"], NOISE[20])


def test_pauses_grow_up_to_a_limit(http, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(requests, "_FIRST_PAUSE", 1)
    monkeypatch.setattr(asyncio, "sleep", lambda pause: (pauses.append(pause), sleep(0))[1])
    http.server.fault = FAULTS["busy"]
    with pytest.raises(pf.DataError, match="answers 503, in 8 attempts"):
        http.open("a.npy")
    for pause, longest in zip(pauses, [1, 2, 4, 8, 16, 20, 20], strict=True):
        assert longest / 2 <= pause <= longest


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "hdf5", "hdf5-lzf", "tfrecord"])
def test_a_lasting_fault_is_never_substituted(http, kind, monkeypatch):
    WRITERS[kind](http.folder / "a", range(23))
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    data = pickle.loads(pickle.dumps(http.open()))  # without what it has read so far
    with pf.Loader(data, 4, threads=0, on_error="substitute") as loader:
        next(iter(loader))
        http.server.fault = drop
        with pytest.raises(pf.DataError, match="Check the address and the connection") as caught:
            joined(loader)
    assert not isinstance(caught.value, BadRowError)


@pytest.mark.parametrize("kind", ["zip", "tar", "npz", "hdf5-lzf", "tfrecord-raw", "parquet"])
def test_a_fault_at_any_request_is_not_taken_for_damage(http, kind, monkeypatch, tmp_path):
    """Nor does it leave a wrong index or copy behind."""
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    monkeypatch.setattr("pixfeed._io.remote.files._HEAD", 16)
    monkeypatch.setattr("pixfeed._io.remote.stream._FIRST", 4096)
    WRITERS[kind](http.folder / "a", range(23))
    for spared in itertools.count():
        monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / str(spared)))
        http.server.seen.clear()
        http.server.fault = lambda _, answer, n=spared: (
            len(http.server.seen) == n + 1 and answer.fail(500)
        )
        try:
            found = http.open("a")[:4]["image"]
        except pf.DataError as error:
            problem, found = str(error), http.open("a")[:4]["image"]
            assert "answers 500" in problem
        assert np.array_equal(found, PIXELS[:4])
        if len(http.server.seen) <= spared:
            break
    assert spared > 3


def test_a_silent_server_times_out(served, monkeypatch):
    published(served)
    monkeypatch.setenv("PIXFEED_REMOTE_TIMEOUT", "0.1")
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "1")
    served.server.fault = lambda request, answer: served.server.closing.wait(60)
    with pytest.raises(pf.DataError, match="does not answer in time, in 2 attempts"):
        served.open("a.npy")


def test_senseless_settings(http, monkeypatch):
    with pytest.raises(TypeError, match="storage_options must be a dict, not str"):
        pf.open(http.url, storage_options="key")
    with pytest.raises(pf.DataError, match="there is no option 'colour'"):
        pf.open(http.url, storage_options={"colour": "red"})
    with pytest.raises(ValueError, match="no chained URL"):
        pf.open(f"simplecache::{http.url}")
    monkeypatch.setenv("PIXFEED_REMOTE_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="PIXFEED_REMOTE_TIMEOUT must be a number"):
        http.open()


def replace(place, pixels):
    before = (place.folder / "a.npy").stat().st_mtime_ns
    published(place, pixels)
    os.utime(place.folder / "a.npy", ns=(0, before + 1))


@pytest.mark.parametrize("rows", [40, 10], ids=["same size", "shorter"])
def test_an_object_that_changes_is_an_error(place, rows):
    published(place)
    data = place.open("a.npy")
    data[0]
    replace(place, ~NOISE[:rows])
    with pytest.raises(pf.DataError, match="a.npy has changed since it was opened"):
        data[30]


def test_an_object_that_is_removed_is_an_error(place):
    published(place)
    data = place.open("a.npy")
    place.system.rm(f"{place.url}/a.npy") if place.system else (place.folder / "a.npy").unlink()
    with pytest.raises(pf.DataError, match="a.npy has changed"):
        data[30]


def test_a_cache_checks_the_etag(place):
    pixels = random_pixels(400, 32, 32, 3)
    published(place, pixels)
    first = place.open().cache()
    first[:]
    pixels[1] = 0
    replace(place, pixels)
    second = place.open().cache()
    assert first.fingerprint == second.fingerprint  # whose sample misses that row
    assert np.array_equal(second[:]["image"], pixels)


@pytest.mark.parametrize("has_time", [True, False])
def test_without_an_etag_no_cache_is_stale(http, has_time):
    def no_etag(request, answer):
        if (etag := answer.headers.pop("ETag", None)) and has_time:
            answer.headers["Last-Modified"] = etag

    pixels, http.server.fault = random_pixels(400, 32, 32, 3), no_etag
    published(http, pixels)
    http.open("a.npy").cache()[:]
    pixels[1] = 0
    replace(http, pixels)
    assert np.array_equal(http.open("a.npy").cache()[:]["image"], pixels)


def test_a_query_may_choose_the_object(http):
    """Two objects of one path, size and ETag."""

    def choose(request, answer):
        if answer.status == 206 and "id=2" in request.path:
            first = int(request.headers["Range"][6:].partition("-")[0])
            answer.body = other[first:][: len(answer.body)]

    pixels, http.server.fault = random_pixels(400, 32, 32, 3), choose
    published(http, pixels)
    other = (http.folder / "a.npy").read_bytes().replace(pixels[1].tobytes(), bytes(3072))
    data = [http.open(f"a.npy?id={i}").cache() for i in (1, 2)]
    assert [each[1]["image"].any() for each in data] == [True, False]
    with pytest.raises(pf.DataError, match="a.npy is given with two queries"):
        pf.open([f"{http.url}/a.npy?id={i}" for i in (1, 2)])


def test_a_server_that_ignores_range_serves_only_small_files(http, monkeypatch):
    published(http)
    http.server.takes_ranges = False
    assert np.array_equal(http.open()[[30, 2]]["image"], NOISE[[30, 2]])
    monkeypatch.setattr(connections, "_MAX_WITHOUT_RANGE", 1000)
    with pytest.raises(pf.DataError, match="a.npy ignores Range.*Download the file first"):
        http.open()


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_server_that_tells_no_length_is_refused(http, takes_ranges):
    def no_length(request, answer):
        del answer.headers["Content-Length"]
        if takes_ranges:
            answer.headers["Content-Range"] = "bytes 0-0/*"

    published(http)
    http.server.fault, http.server.takes_ranges = no_length, takes_ranges
    with pytest.raises(pf.DataError, match="does not tell the length of .*a.npy"):
        http.open("a.npy")


def test_a_stored_content_encoding_is_left_alone(http):
    WRITERS["tfrecord-raw"](http.folder / "a", range(23))
    http.server.fault = lambda _, answer: answer.headers.update({"Content-Encoding": "gzip"})
    assert np.array_equal(http.open("a")[:]["image"], PIXELS)


@pytest.mark.s3
@pytest.mark.parametrize("why", ["refused", "options"])
def test_s3_is_read_without_signed_urls_where_it_must_be(s3, why):
    published(s3)
    s3.server.fault = lambda request, answer: "Signature=" in request.path and answer.fail(403)
    s3.options |= {"requester_pays": True} if why == "options" else {}
    data = s3.open()
    for row in 30, 20:
        assert np.array_equal(data[row]["image"], NOISE[row])
    assert sum("Signature=" in each.target for each in s3.server.seen) == (why == "refused")
    for pixels in ~NOISE, NOISE[:10]:
        replace(s3, pixels)
        with pytest.raises(pf.DataError, match="a.npy has changed"):
            data[30]


@pytest.mark.s3
def test_an_object_that_was_uploaded_in_parts(s3):
    pixels = random_pixels(3600, 32, 32, 3)
    with s3.system.open(f"{s3.url}/a.h5", "wb", block_size=5 << 20) as remote:
        with h5py.File(s3.folder / "a.h5", "w") as file:
            file["x"] = pixels
        remote.write((s3.folder / "a.h5").read_bytes())
    assert "-" in s3.system.info(f"{s3.url}/a.h5")["ETag"]
    assert np.array_equal(s3.open()[::-500]["image"], pixels[::-500])


def test_a_missing_extra_names_the_command(http):
    printed = run_python(
        """
        import sys
        import numpy as np
        import pixfeed as pf

        pf.open(np.zeros((2, 8, 8, 3), np.uint8))[0]
        assert not {"fsspec", "aiohttp"} & set(sys.modules)
        for missing in "s3fs", "aiohttp":
            sys.modules[missing] = None
            for url in ["s3://bucket/a.zip", sys.argv[1]][: 1 + (missing == "aiohttp")]:
                try:
                    pf.open(url, storage_options={"endpoint_url": sys.argv[1]})
                except pf.DataError as error:
                    print(error)
        """,
        http.url,
    )
    commands = [line.partition("Run: pip install ")[2] for line in printed.splitlines()]
    assert commands == ["s3fs", "s3fs", "'fsspec[http]'"]
