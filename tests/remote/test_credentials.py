"""Credentials open the data, and show nowhere."""

import base64
import json
import pathlib
import traceback
from urllib.parse import quote

import numpy as np
import pytest
from formats.test_every_format import PIXELS, WRITERS

import pixfeed as pf
from pixfeed._io.urls import Url

SECRET = "hunter2hunter2"


def told(error):
    """All that an error, and any behind it, would show."""
    texts = traceback.format_exception(error)
    while error:
        texts += [repr(error), repr(error.args), repr(vars(error))]
        error = error.__cause__ or error.__context__
    return "".join(texts)


def shown(data, cache_folder):
    """All that a run prints or keeps."""
    data = data.cache()
    with pf.Loader(data, 8, threads=0) as loader:
        assert np.array_equal(data[:]["image"], PIXELS)
        texts = [repr(data), repr(loader), json.dumps(loader.state_dict())]
    files = [path for path in cache_folder.rglob("*") if path.is_file()]
    return "".join(texts + [f"{path}{path.read_bytes()}" for path in files])


def failures(place, open_it, monkeypatch):
    """The errors of a run whose server quotes each request back."""
    monkeypatch.setenv("PIXFEED_REMOTE_RETRIES", "0")
    data, texts = open_it(), []

    def spoil(request, answer, status):
        quoted = f"{request.path} {request.headers['Authorization']}"
        answer.fail(status, f"<Error><Code>Echo</Code><Message>{quoted}</Message></Error>")
        answer.headers["Location"] = request.path  # for a 302, round in a circle
        answer.sent = 5 if status == 200 else None

    for status in 200, 302, 400, 403, 404, 500:
        place.server.fault = lambda *both, status=status: spoil(*both, status)
        for action in open_it, lambda: data[:]:
            with pytest.raises(pf.DataError) as caught:
                action()
            texts.append(told(caught.value))
    return "".join(texts)


@pytest.mark.parametrize("way", ["userinfo", "query", "headers"])
def test_http(http, way, cache_folder, monkeypatch):
    WRITERS["zip"](http.folder / "a.zip", range(23))
    login = "Basic " + base64.b64encode(f"me:a/{SECRET}".encode()).decode()
    http.server.fault = lambda request, answer: (
        login == request.headers["Authorization"] or SECRET in request.path or answer.fail(401)
    )
    with pytest.raises(pf.DataError, match="access is denied.*401"):
        http.open("a.zip")
    url = f"{http.url}/a.zip" + f"?X-Amz-Signature={SECRET}" * (way == "query")
    url = url.replace("://", f"://me:a/{SECRET}@") if way == "userinfo" else url
    options = {"headers": {"Authorization": login}} if way == "headers" else None

    def open_it():
        return pf.open([url], storage_options=options)

    texts = shown(open_it(), cache_folder) + failures(http, open_it, monkeypatch)
    assert f"{http.url}/a.zip" in texts
    assert SECRET not in texts
    assert login[6:] not in texts


@pytest.mark.s3
@pytest.mark.parametrize("way", ["options", "environment", "userinfo", "escaped", "presigned"])
def test_s3(s3, way, cache_folder, monkeypatch):
    WRITERS["zip"](s3.folder / "a b+.zip", range(23))
    s3.publish()
    key, secret, endpoint = (s3.options[name] for name in ("key", "secret", "endpoint_url"))
    url, options = f"{s3.url}/a b+.zip", {"endpoint_url": endpoint}
    if way == "options":
        options = s3.options
    elif way == "environment":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        monkeypatch.setenv("AWS_ENDPOINT_URL", options.pop("endpoint_url"))
    elif way == "presigned":
        signing = {"config_kwargs": {"signature_version": "s3v4"}}
        url, options = type(s3.system)(**s3.options, **signing).sign(url, 600), None
    else:
        url = url.replace("://", f"://{key}:{quote(secret, '/' * (way == 'userinfo'))}@")

    def open_it():
        return pf.open(url, storage_options=options)

    texts = shown(open_it(), cache_folder) + failures(s3, open_it, monkeypatch)
    assert "a b+.zip" in texts
    for hidden in key, secret[-20:], "Signature":
        assert hidden not in texts


@pytest.mark.s3
@pytest.mark.parametrize(
    "wrong", [{"secret": SECRET}, {"anon": True}, {"key": None, "secret": None}]
)
def test_s3_turns_away_wrong_keys_at_once(s3, wrong):
    np.save(s3.folder / "a.npy", PIXELS)
    s3.publish()
    s3.options |= wrong
    with pytest.raises(pf.DataError, match="access is denied.*Check the credentials") as caught:
        s3.open("a.npy")
    assert SECRET not in told(caught.value)
    assert len(s3.server.seen) <= 1


def test_new_credentials_find_the_old_cache(http, cache_folder):
    WRITERS["tar"](http.folder / "a.tar", range(23))
    kept = []
    for i in "12":
        url = f"{http.url}/a.tar?id=7&X-Amz-Date={i}&Expires={i}&sig={i}&access_token={i}"
        pf.open(url.replace("://", f"://me:{i}@")).cache()[:]
        kept.append(sorted(cache_folder.rglob("*")))
    assert kept[0] == kept[1] != []


def test_mistakes_show_no_credentials(http):
    url = http.url.replace("://", f"://me:{SECRET}@") + "/{}?token=" + SECRET
    sources = [url.format(name) for name in ("missing", "*.zip", "{3..1}.tar", "")]
    sources += [pathlib.Path(sources[0]), [sources[0], "local"], f"zip::{sources[0]}"]
    for source in sources:
        with pytest.raises((pf.DataError, ValueError)) as caught:
            pf.open(source)
        assert SECRET not in told(caught.value)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("s3://b/a@2x.png", ("b/a@2x.png", "", "")),
        ("s3://b/12:00/a@2x?.png", ("b/12:00/a@2x?.png", "", "")),
        ("s3://k:s/+?#x@b/a@2x.png", ("b/a@2x.png", "k:s/+?#x", "")),
        ("s3://k:12/x@b/a", ("b/a", "k:12/x", "")),
        ("s3://b/a?versionId=3", ("b/a", "", "versionId=3")),
        ("HTTP://h:80/a@b?x@y#z", ("h:80/a@b", "", "x@y")),
        ("http://[::1]:80/a@b", ("[::1]:80/a@b", "", "")),
        ("https://token@h/a", ("h/a", "token", "")),
        ("https://me@mail:p@ss@h/a", ("h/a", "me@mail:p@ss", "")),
        ("hf://datasets/me/set@main/a", ("datasets/me/set@main/a", "", "")),
        ("abfs://box@account/a?sig=1", ("box@account/a", "", "sig=1")),
    ],
)
def test_the_parts_of_a_url(text, parts):
    url = Url.parse(text)
    assert (url.path, url.userinfo, url.query) == parts
