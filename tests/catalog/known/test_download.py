import hashlib
import http.server
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from published import pack, write, write_cifar10, write_dsprites
from support import run_python

import pixfeed as pf
from pixfeed._catalog.known import cifar, download, dsprites

ARCHIVE = "/cifar10/cifar-10-binary.tar.gz"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        content = self.server.files.get(self.path)
        if content is None or fault == "busy":
            return self.send_error(404 if content is None else 503)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2])
        time.sleep(self.server.delay)
        return None if fault == "drop" else self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.faults, server.delay = {}, [], [], 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PIXFEED_MIRROR", server.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def images(server, tmp_path_factory, monkeypatch):
    """The server has a small CIFAR-10, and the catalogue its checksum."""
    folder = tmp_path_factory.mktemp("served") / "cifar-10-batches-bin"
    images, _ = write_cifar10(folder, suffix=".bin")
    server.files[ARCHIVE] = content = pack(folder, folder.with_name("a.tar.gz")).read_bytes()
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
    remote = cifar._TEN.remote._replace(checksum=checksum, bases=(f"{server.address}/cifar10/",))
    monkeypatch.setattr(cifar, "_TEN", cifar._TEN._replace(remote=remote))
    return images


def kept(root):
    """The files with any content: a lock has none."""
    return [path.name for path in root.rglob("*") if path.is_file() and path.stat().st_size]


def test_the_suite_cannot_download_by_default():
    assert os.environ["PIXFEED_MIRROR"] == "off"


def test_a_download_is_made_once(server, images, tmp_path):
    np.testing.assert_array_equal(pf.load("cifar10", tmp_path / "new")[:]["image"], images[:20])
    test = pf.load("cifar10", tmp_path / "new", "test", download=False)
    np.testing.assert_array_equal(test[:]["image"], images[20:])
    assert server.asked == [ARCHIVE]
    [path] = (tmp_path / "new/cifar10").iterdir()
    assert path.stat().st_mode == write(tmp_path / "plain", b"").stat().st_mode


def test_with_no_root_it_goes_to_the_cache_folder(images, cache_folder):
    assert len(pf.load("cifar10")) == 20
    assert kept(cache_folder / "datasets/cifar10") == ["cifar-10-binary.tar.gz"]


def test_dsprites_is_checked_by_md5(server, tmp_path, monkeypatch):
    write_dsprites(path := tmp_path / "served.npz", 3)
    server.files[f"/dsprites/{dsprites._REMOTE.name}"] = path.read_bytes()
    with pytest.raises(pf.DataError, match="wrong checksum .md5"):
        pf.load("dsprites")
    checksum = f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"
    monkeypatch.setattr(dsprites, "_REMOTE", dsprites._REMOTE._replace(checksum=checksum))
    assert len(pf.load("dsprites")) == 3


def test_ranks_that_start_together_share_the_real_mnist(server, real, tmp_path):
    server.files = {f"/mnist/{path.name}": path.read_bytes() for path in (real / "mnist").iterdir()}
    server.delay = 0.5
    code = "import sys, pixfeed as pf; print(pf.load('mnist', sys.argv[1], 'test')[:3]['label'])"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: run_python(code, tmp_path), range(3))) == ["[7 2 1]\n"] * 3
    assert sorted(server.asked) == sorted(server.files)


def test_a_wrong_checksum_leaves_nothing(server, images, tmp_path):
    server.files[ARCHIVE] += b"!"
    with pytest.raises(pf.DataError, match="cifar-10-binary.tar.gz has the wrong checksum"):
        pf.load("cifar10", tmp_path)
    assert not kept(tmp_path)


def test_passing_faults_are_retried(server, images, tmp_path):
    server.faults = ["drop", "busy"]
    write(tmp_path / "cifar10/.cifar-10-binary.tar.gz.partial", b"left by a job that was killed")
    np.testing.assert_array_equal(pf.load("cifar10", tmp_path)[:]["image"], images[:20])
    assert kept(tmp_path) == ["cifar-10-binary.tar.gz"]


def test_a_lasting_fault_leaves_nothing(server, images, tmp_path):
    server.faults = ["drop"] * 3
    with pytest.raises(pf.DataError, match="Cannot download.*PIXFEED_MIRROR"):
        pf.load("cifar10", tmp_path)
    assert not kept(tmp_path)
    assert len(pf.load("cifar10", tmp_path)) == 20


def test_a_missing_file_is_asked_for_once_and_no_password_is_shown(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXFEED_MIRROR", server.address.replace("//", "//me:hunter2@") + "/")
    with pytest.raises(pf.DataError, match="404") as caught:
        pf.load("fashion-mnist", tmp_path)
    assert server.asked == ["/fashion-mnist/train-images-idx3-ubyte.gz"]
    assert "hunter2" not in str(caught.value)


def test_the_next_address_is_tried(server, images, tmp_path, monkeypatch):
    remote = cifar._TEN.remote
    remote = remote._replace(bases=(f"{server.address}/gone/", *remote.bases))
    monkeypatch.setattr(download, "mirror", lambda: "")
    assert download.download(remote, tmp_path).read_bytes() == server.files[ARCHIVE]
    assert server.asked == [f"/gone/{remote.name}", ARCHIVE]


def test_downloads_can_be_forbidden(server, images, tmp_path):
    with pytest.raises(pf.DataError, match="download=False forbids"):
        pf.load("cifar10", tmp_path, download=False)
    assert not server.asked


def test_a_root_that_cannot_be_made(server, images, tmp_path):
    with pytest.raises(pf.DataError, match="Cannot download into.*writable"):
        pf.load("cifar10", write(tmp_path / "file", b"") / "root")
