"""A file system that does no more than fsspec's interface promises, and what S3 may answer."""

import fsspec
import numpy as np
import pytest
from formats.records.writer import png
from support import random_pixels

import pixfeed as pf
from pixfeed._io.remote.filesystems import S3Client
from pixfeed._io.urls import Url

PIXELS = random_pixels(4, 8, 8, 3)


@pytest.fixture
def plain(request):
    class Plain(fsspec.AbstractFileSystem):
        """It has `ls`, `info` and `cat_file`. A listing tells less than `info`, as in SFTP."""

        protocol = f"plain{id(request)}"
        files = {f"set/{'aabb'[i]}/{i}.png": png(PIXELS[i]) for i in range(4)}  # noqa: RUF012
        listed_as, failures = {}, {}

        def info(self, path):
            if path in self.files:
                return {"name": path, "type": "file", "size": len(self.files[path]), "mtime": 1.0}
            if any(name.startswith(f"{path}/") for name in self.files):
                return {"name": path, "type": "directory", "size": 0}
            raise FileNotFoundError(path)

        def ls(self, path, detail):
            if self.failures.get(path):
                raise self.failures[path].pop()
            below = (n.removeprefix(f"{path}/") for n in self.files if n.startswith(f"{path}/"))
            names = {f"{path}/{name.partition('/')[0]}" for name in below}
            return [self.info(name) | self.listed_as.get(name, {}) for name in names]

        def cat_file(self, path, start, end):
            return self.files[self.info(path)["name"]][start:end]

    fsspec.register_implementation(Plain.protocol, Plain, clobber=True)
    return Plain


def assert_whole(system, pattern="set"):
    np.testing.assert_array_equal(pf.open(f"{system.protocol}://{pattern}")[:]["image"], PIXELS)


@pytest.mark.parametrize("pattern", ["set", "set/**/*.png"])
def test_a_folder_that_cannot_be_listed_is_not_passed_over(plain, pattern):
    plain.failures["set/b"] = [ConnectionResetError()]
    assert_whole(plain, pattern)
    plain.failures["set/b"] = [PermissionError()]
    with pytest.raises(pf.DataError, match="set/b: access is denied"):
        assert_whole(plain, pattern)


@pytest.mark.parametrize("pattern", ["set", "set/*/*.png"])
def test_links_and_unknown_sizes_are_looked_up(plain, pattern):
    link = {"type": "link", "size": 5}
    plain.listed_as |= {"set/b": link, "set/a/0.png": link, "set/a/1.png": {"size": None}}
    assert_whole(plain, pattern)


def test_a_key_may_have_two_slashes_in_a_row(plain):
    plain.files = {"set//0.png": png(PIXELS[0])} | {f"set/{i}.png": png(PIXELS[i]) for i in (1, 2)}
    plain.files["set/3.png"] = png(PIXELS[3])
    plain.find = lambda self, path, detail: {name: self.info(name) for name in self.files}
    assert_whole(plain)


def test_fsspecs_configuration_counts_as_options(monkeypatch):
    chosen = {"requester_pays": True, "config_kwargs": {"s3": {"addressing_style": "path"}}}
    monkeypatch.setitem(fsspec.config.conf, "s3", chosen)
    options = {"endpoint_url": "http://127.0.0.1:1", "key": "dummy", "secret": "dummy"}
    client = S3Client(Url.parse("s3://bucket/a"), options)
    assert client._system.config_kwargs["s3"] == {"addressing_style": "path"}
    assert not client._signs


def test_an_archived_object_is_no_fault_of_the_credentials(http):
    def archived(request, answer):
        answer.fail(403, "<Error><Code>InvalidObjectState</Code><Message/></Error>")
        if request.command == "HEAD":
            answer.status, answer.headers = 200, {"Content-Length": 1000, "ETag": '"1"'}

    http.server.fault = archived
    options = {"endpoint_url": http.server.url, "key": "dummy", "secret": "dummy"}
    with pytest.raises(pf.DataError, match="is archived.*Restore"):
        pf.open("s3://bucket/a.npy", storage_options=options)
