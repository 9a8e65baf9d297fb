import json
import os
import socket
import uuid

import fsspec
import pytest
from remote.server import Server

import pixfeed as pf
from pixfeed._io.remote import requests


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("s3") and os.environ.get("PIXFEED_REQUIRE_S3"):
        report.outcome, report.longrepr = "failed", f"This test may not skip: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No real keys, no proxy, and short pauses."""
    for name in os.environ:
        if name.startswith(("AWS_", "PIXFEED_REMOTE_")) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(requests, "_FIRST_PAUSE", 0.002)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A client that is set up wrongly fails the test, and reaches no real service."""
    refused, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def check(host):
        if host not in ("127.0.0.1", "localhost", "::1"):
            refused.append(host)
            raise ConnectionRefusedError(host)

    def checked_look_up(host, *arguments, **options):
        check(host)
        return look_up(host, *arguments, **options)

    def checked_connect(self, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", checked_look_up)
    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    yield
    assert refused == []


class Place:
    """A local folder, and a copy of it at `url` once it is published."""

    def __init__(self, folder, url, options=None, server=None, system=None):
        self.folder, self.url, self.options = folder, url, options
        self.server, self.system = server, system

    def publish(self):
        if self.system:
            files = (path for path in self.folder.rglob("*") if path.is_file())
            names = {path.relative_to(self.folder).as_posix(): path for path in files}
            self.system.pipe({f"{self.url}/{k}": path.read_bytes() for k, path in names.items()})

    def open(self, name="", *arguments, **options):
        url = f"{self.url}/{name}".rstrip("/")
        return pf.open(url, *arguments, storage_options=self.options, **options)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def http(folder):
    with Server(folder.parent) as server:
        yield Place(folder, f"{server.url}/set", server=server)


@pytest.fixture
def memory(folder):
    system, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}/set"
    yield Place(folder, url, system=system)
    system.store.clear()


@pytest.fixture(scope="session")
def s3_access():
    if not os.environ.get("PIXFEED_TEST_S3"):
        pytest.skip("there is no S3 server; `.ci/with-s3 make test` starts one")
    return json.loads(os.environ["PIXFEED_TEST_S3"])


@pytest.fixture
def s3(folder, s3_access):
    """The real server, behind one that counts requests and adds faults."""
    system = fsspec.filesystem("s3", **s3_access)
    try:
        system.call_s3("create_bucket", Bucket="pixfeed")
    except FileExistsError:
        assert system.exists("pixfeed")
    with Server(upstream=s3_access["endpoint_url"]) as server:
        url, options = f"s3://pixfeed/{uuid.uuid4().hex}/set", {"endpoint_url": server.url}
        yield Place(folder, url, s3_access | options, server, system)


@pytest.fixture(params=["http", pytest.param("s3", marks=pytest.mark.s3)])
def served(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["http", "memory", pytest.param("s3", marks=pytest.mark.s3)])
def place(request):
    return request.getfixturevalue(request.param)
