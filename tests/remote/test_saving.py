"""Saved datasets behind URLs."""

import pytest
from encoders import moments, tokens
from support import assert_same, random_pixels

import pixfeed as pf

pytest.importorskip("fsspec")


@pytest.fixture
def latents():
    texts = [["a", "bcd"], "ef"] * 6
    data = pf.open({"image": random_pixels(12, 8, 8, 3), "caption": texts})
    data = data.encode(moments, key="vae", mirrors=True, axes="NHWC")
    return data.encode(tokens, key="text", field="caption")


def assert_same_batches(data, copy, **options):
    options["transforms"] = [pf.Flip(), pf.ChooseCaption(), pf.DropCaption(0.3)]
    for pair in zip(pf.Loader(copy, 5, **options), pf.Loader(data, 5, **options), strict=True):
        assert_same(*pair)


def test_a_saved_folder_opens_behind_a_url(latents, place):
    latents.save(place.folder / "saved")
    place.publish()
    for name in "saved", "saved/pixfeed.json":
        assert_same_batches(latents, place.open(name))
    assert_same_batches(latents, place.open("saved"), shuffle="blocks")


@pytest.mark.parametrize("kind", ["memory", pytest.param("s3", marks=pytest.mark.s3)])
def test_saving_to_a_url(latents, kind, request, monkeypatch):
    place = request.getfixturevalue(kind)
    url, options = f"{place.url}/saved", {"storage_options": place.options}
    if kind == "s3":  # past the server that counts requests, which takes no uploads
        options = {"storage_options": request.getfixturevalue("s3_access")}
    latents.save(url, **options)
    assert_same_batches(latents, pf.open(url, **options))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        latents.save(url, **options)
    with monkeypatch.context() as patch:  # it stops after the shards
        patch.setattr("pixfeed._dataset.save.contents._write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            latents.save(url, overwrite=True, **options)
    with pytest.raises(pf.DataError, match="the save or the copy is incomplete"):
        pf.open(url, **options)
    latents.select([1, 2]).save(url, **options)
    assert_same_batches(latents.select([1, 2]), pf.open(url, **options))
