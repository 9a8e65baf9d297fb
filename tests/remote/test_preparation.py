"""Buckets, filled caches, latents and the command line, on remote sources."""

import json
import re
import shutil

import numpy as np
import pytest
from encoders import Counted, moments
from remote.test_faults import drop
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._cli.main import run

pytestmark = pytest.mark.filterwarnings("ignore:Encoding anew")

SIZES = [(16, 16), (8, 24), (24, 8)]
SHAPES = [(20, 23), (10, 37), (20, 23), (31, 9)] * 3


def publish(place, kind="folder", seed=0):
    """Captioned images of three aspects. It gives their name."""
    for row, shape in enumerate(SHAPES):
        path = place.folder / "a" / f"{row:02}.{'png' if row % 3 else 'jpg'}"
        save_image(path, random_pixels(*shape, 3, seed=seed + row))
        path.with_suffix(".txt").write_text(f"絵 {row}", encoding="utf-8")
    if kind != "folder":
        shutil.make_archive(place.folder / "a", kind, place.folder / "a")
        shutil.rmtree(place.folder / "a")
    place.publish()
    return "a" if kind == "folder" else f"a.{kind}"


def assert_same_epoch(first, second, *transforms):
    loaders = (pf.Loader(data, 4, transforms=[pf.Flip(), *transforms]) for data in (first, second))
    for batches in zip(*loaders, strict=True):
        assert_same(*batches)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar"])
def test_buckets_and_latents_are_those_of_a_local_copy_and_then_need_no_request(served, kind):
    def prepared(data):
        cropped = data.resize(SIZES, "random", conditioning=True).cache(fill="threads")
        return cropped, data.resize(SIZES).encode(moments, key="toy", mirrors=True)

    name = publish(served, kind)
    remote, local = prepared(served.open(name)), prepared(pf.open(served.folder / name))
    assert [each.fingerprint for each in remote] == [each.fingerprint for each in local]
    served.server.seen.clear()
    assert_same_epoch(remote[0], local[0], pf.RandomCrop())
    assert_same_epoch(remote[1], local[1], pf.FlowMatch())
    assert not served.server.seen
    again = served.open(name).resize(SIZES).encode(None, key="toy", mirrors=True)
    assert_same_epoch(again, local[1])


def test_a_replaced_object_is_encoded_anew(served):
    served.open(publish(served, "tar")).resize(SIZES).encode(moments, key="toy")
    data = served.open(publish(served, "tar", seed=50)).resize(SIZES)
    np.testing.assert_array_equal(
        data.encode(moments, key="toy")[1]["image"], moments(data[[1]]["image"])[0][0]
    )


@pytest.mark.parametrize("step", ["sizes", "cache", "encode"])
def test_a_lasting_fault_leaves_no_row_out(http, step, monkeypatch):
    def drop_one(request, answer):
        if request.path.endswith("07.png"):
            drop(request, answer)

    def prepare():
        buckets = data.resize(SIZES)
        return buckets.encode(encoder, key="toy") if step == "encode" else buckets.cache("threads")

    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    data, encoder = http.open(publish(http)), Counted()
    assert data.fingerprint  # it reads a sample of each file
    if step != "sizes":
        data.resize(SIZES)[0]
    http.server.fault = drop_one
    with pytest.raises(pf.DataError, match=r"07\.png.*Check the address and the connection"):
        prepare()
    http.server.fault = lambda request, answer: None
    assert prepare()[7]["image"].shape[:2] == ((12, 4) if step == "encode" else (24, 8))
    assert sum(encoder.sizes) == len(SHAPES) * (step == "encode")


def test_the_commands_take_a_url_and_show_no_secret(served, capsys, tmp_path, cache_folder):
    def pixfeed(*arguments):
        code, (out, err) = run([*map(str, arguments)]), capsys.readouterr()
        assert code == 0, err
        assert secret not in out + err
        return out

    name, options = publish(served, "zip"), served.options or {}
    secret = options.get("secret", "sesame")
    url = f"{served.url}/{name}" + f"?X-Amz-Signature={secret}" * (not options)
    source = [url, *(f"--storage={key}={value}" for key, value in options.items())]
    buckets = "--buckets", "16,8"

    assert re.search(rf"rows +{len(SHAPES)}\n", pixfeed("info", *source))
    assert json.loads(pixfeed("cache", "build", *source, *buckets, "--json"))["complete"]
    assert f"{served.url}/{name}" in pixfeed("cache", "list")
    pixfeed("check", *source, *buckets)
    pixfeed("stats", *source, *buckets)
    pixfeed("preview", *source, *buckets, "--out", tmp_path / "sheet.png")
    pixfeed("export", *source, tmp_path / "copy", "--resize", 8)

    local = pf.open(served.folder / name)
    assert_same(pf.open(tmp_path / "copy")[:], local.resize(8)[:])
    written = [path for path in [*cache_folder.rglob("*"), *tmp_path.iterdir()] if path.is_file()]
    assert not [path for path in written if secret.encode() in path.read_bytes()]
