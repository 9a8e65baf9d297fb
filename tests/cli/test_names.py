import functools
import hashlib
import http.server
import threading

import pytest
from published import pack, write_cifar10

import pixfeed as pf
from pixfeed._catalog import generated, known
from pixfeed._catalog.known import cifar
from pixfeed._catalog.summaries import SUMMARIES


def test_list_has_every_name(cli):
    report, text = cli.json("list"), cli("list").out
    assert [it["name"] for it in report["datasets"]] == [*known.DATASETS, *generated.DATASETS]
    assert "vdvae/cifar10" in [it["name"] for it in report["recipes"]]
    assert all(it["name"] in text for it in report["datasets"] + report["recipes"])
    assert "--set modes=8" in cli("list", "circle-gmm").out
    assert "Did you mean 'cifar10'?" in cli("list", "cifar-10").err


@pytest.mark.parametrize("name", known.DATASETS)
@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_the_summaries_agree_with_the_catalogue(name, split):
    summary = SUMMARIES[name]
    reason = "forbids downloads" if summary.obtained == "download" else "accept its terms"
    error, match = (pf.DataError, reason) if split in summary.splits else (ValueError, "no split")
    with pytest.raises(error, match=match):
        pf.load(name, split=split)


def test_a_download_serves_load_until_it_is_pruned_by_name(cli, tmp_path, monkeypatch):
    write_cifar10(tmp_path / "cifar-10-batches-bin", suffix=".bin")
    archive = pack(tmp_path / "cifar-10-batches-bin", tmp_path / "cifar10" / cifar._TEN.remote.name)
    checksum = f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    remote = cifar._TEN.remote._replace(checksum=checksum)
    monkeypatch.setattr(cifar, "_TEN", cifar._TEN._replace(remote=remote))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PIXFEED_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        done = cli("download", "cifar10")
        server.shutdown()
    monkeypatch.setenv("PIXFEED_MIRROR", "off")
    assert (done.code, "20 rows" in done.out) == (0, True)
    assert "only if they are named: 1 entry" in cli("cache", "prune", "--all").out
    assert len(pf.load("cifar10", split="test")) == 4
    cli("cache", "prune", "datasets/cifar10")
    assert "forbids downloads" in cli("download", "cifar10").err


def test_download_says_where_to_get_what_it_may_not_fetch(cli):
    done = cli("download", "ffhq", "--root", "data")
    assert done.code == 1
    assert "accept its terms" in done.err
