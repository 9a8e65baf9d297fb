"""What storage services do: redirects, signed addresses, requests to wait, and denials."""

import email.utils
import time

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from remote.server import Server
from support import joined, random_pixels

import pixfeed as pf
from pixfeed._io.remote import requests

PIXELS = random_pixels(60, 96, 96, 3)
QUERY = "Credential=a%2Fb%2Fc&Policy=%7E%3D~&Signature="  # aiohttp would unescape some of it


@pytest.fixture
def storage(http):
    """Another host, to which `http` redirects with a signature."""
    np.save(http.folder / "a.npy", PIXELS)
    with Server(http.folder.parent) as server:
        server.signature = "first"

        def redirect(request, answer):
            if answer.status != 404:
                location = f"{server.url}{request.path}?{QUERY}{server.signature}"
                answer.__init__(302, {"Location": location})

        def check(request, answer):
            if request.path.partition("?")[2] != QUERY + server.signature:
                answer.fail(403)

        http.server.fault, server.fault = redirect, check
        yield server


def read_all(data):
    found = joined(pf.Loader(data, 4))
    assert np.array_equal(found["image"], PIXELS[found["index"]])


def redirects(http):
    return sum(each.target == "/set/a.npy" for each in http.server.seen)


def test_a_redirect_is_followed_unchanged_and_remembered_until_it_expires(http, storage):
    data = http.open("a.npy")
    read_all(data)
    assert redirects(http) == 1
    assert len(storage.seen) > 30
    storage.signature = "second"
    read_all(data)
    assert redirects(http) == 2


def test_a_login_does_not_follow_a_redirect_to_another_host(http, storage):
    http.options = {"headers": {"Authorization": "Bearer dummy", "X-Team": "vision"}}
    read_all(http.open("a.npy"))
    assert all(each.headers["Authorization"] == "Bearer dummy" for each in http.server.seen)
    assert {(e.headers.get("Authorization"), e.headers["X-Team"]) for e in storage.seen} == {
        (None, "vision")
    }


def test_a_target_that_is_always_refused_is_a_denial(http, storage):
    data = http.open("a.npy")
    storage.fault = lambda request, answer: answer.fail(403)
    with pytest.raises(pf.DataError, match="access is denied"):
        data[50]
    assert redirects(http) == 2


def test_redirects_in_a_circle_end(http):
    http.server.fault = lambda request, answer: answer.__init__(302, {"Location": request.path})
    with pytest.raises(pf.DataError, match="answers 302"):
        http.open("a.npy")


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(served, status, as_date):
    np.save(served.folder / "a.npy", PIXELS)
    served.publish()
    data, times = served.open("a.npy"), []

    def busy_once(request, answer):
        times.append(time.time())
        if len(times) == 1:
            after = email.utils.formatdate(time.time() + 2, usegmt=True) if as_date else 1
            answer.__init__(status, {"Retry-After": after})

    served.server.fault = busy_once
    assert np.array_equal(data[50]["image"], PIXELS[50])
    assert times[1] - times[0] >= 1


def test_a_long_wait_is_announced_and_an_endless_one_is_refused(http, monkeypatch):
    monkeypatch.setattr(requests, "_NOTICEABLE_WAIT", 1)
    waits = iter([1, 86_400])
    http.server.fault = lambda request, answer: answer.__init__(429, {"Retry-After": next(waits)})
    with (
        pytest.warns(pf.DataWarning, match="Waiting 1 s"),
        pytest.raises(pf.DataError, match="a wait of 86,401 s"),
    ):
        http.open("a.npy")


class HttpError(Exception):
    code = 401  # as gcsfs has it


class ClientAuthenticationError(Exception):
    """Azure's."""


@pytest.mark.parametrize(
    "error",
    [PermissionError(), OSError("Forbidden: b/o"), HttpError(), ClientAuthenticationError()],
)
def test_a_denial_from_any_scheme_is_final(error):
    calls = []

    class Denying(MemoryFileSystem):
        def info(self, path, **options):
            calls.append(path)
            raise error

    fsspec.register_implementation("denying", Denying, clobber=True)
    with pytest.raises(pf.DataError, match="access is denied"):
        pf.open(f"denying://{type(error).__name__}/a.npy")
    assert len(calls) == 1
