"""`data.map`."""

import collections

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

PIXELS = random_pixels(40, 12, 10, 3)
MIXED = [random_pixels(8 + row, 30 - row, 3, seed=row) for row in range(12)]


@pytest.fixture
def data():
    captions = [f"Nº {row}" for row in range(40)]
    return pf.open({"image": PIXELS, "label": ["a", "b"] * 20, "caption": captions, "n": range(40)})


@pytest.fixture
def photos(tmp_path):
    for row, pixels in enumerate(MIXED):
        save_image(tmp_path / f"photos/{row:02}.png", pixels)
    return pf.open(tmp_path / "photos")


def with_red(row):
    return row | {"red": row["image"][..., 0], "mask": row["image"][..., 1] % 4}


def counted(calls):
    def fn(row):
        calls[int(row["n"])] += 1
        return with_red(row) | {"caption": row["caption"].upper(), "mean": row["image"].mean()}

    return fn


def test_fields_are_added_changed_and_dropped(data):
    def fn(row):
        row["image"] //= 2  # it must not reach the source
        return {"image": row["image"], "label": row["label"], "top": row["image"][0, :, 0]}

    halved = data.map(fn)
    expected = {"image": PIXELS // 2, "label": np.arange(40) % 2, "top": PIXELS[:, 0, :, 0] // 2}
    assert_same(halved[:], expected)
    assert np.array_equal(data[:]["image"], random_pixels(40, 12, 10, 3))
    assert halved.classes == ["a", "b"]
    assert data.map(lambda row: row | {"label": 1 - row["label"]}).classes is None


def test_new_images_and_masks_move_with_the_image(data):
    transforms = [pf.RandomCrop(8), pf.Flip(), pf.Normalize()]
    batch = pf.Loader(data.map(with_red), 8, transforms=transforms).at(0)
    assert np.array_equal(batch["red"], batch["image"][..., :1])
    assert np.array_equal(batch["mask"], np.rint((batch["image"][..., 1:2] + 1) * 127.5) % 4)


@pytest.mark.parametrize("cache", ["none", None, "threads"])
def test_the_function_runs_once_a_row_and_a_cache_keeps_all_that_it_gave(data, cache):
    calls = collections.Counter()
    mapped = data.map(counted(calls), key="k").map(lambda row: row, key="same").resize(6)
    mapped = mapped if cache == "none" else mapped.cache(cache)
    for _ in range(1 if cache == "none" else 2):
        with pf.Loader(mapped, 8, threads=0, shuffle=False) as loader:
            got = joined(loader)
    assert calls == dict.fromkeys(range(40), 1)
    assert got["caption"].tolist() == [f"Nº {row}".upper() for row in range(40)]
    assert np.array_equal(got["mean"], [pixels.mean() for pixels in PIXELS])
    assert np.array_equal(got["red"], data.resize(6)[:]["image"][..., :1])


def test_a_cache_keeps_texts_of_any_length(data):
    texts = ["é\0" * (5000 if row == 3 else row) for row in range(40)]
    mapped = data.map(lambda row: row | {"caption": texts[row["n"]]}, key="long").cache("threads")
    assert mapped[:]["caption"] == texts


def test_the_key_and_the_input_choose_the_cache(data):
    def add(number):
        return lambda row: {"image": row["image"] + np.uint8(number)}

    for view, number in (data, 1), (data, 2), (data.select(slice(None, None, -1)), 2):
        mapped = view.map(add(number), key=f"add {number}").cache()
        assert np.array_equal(mapped[:]["image"], view[:]["image"] + np.uint8(number))
    with pytest.raises(ValueError, match="Give map a key"):
        data.map(add(1)).cache()


def test_hidden_rows_never_reach_the_function(data):
    calls = collections.Counter()
    view = pf.concat([data.select(slice(20)), data.select(slice(20, 40))]).select([30, 2, 2, 9])
    mapped = view.map(counted(calls), key="k")
    assert (mapped.sizes.tolist(), mapped["n"].tolist()) == ([[12, 10]] * 4, [30, 2, 2, 9])
    assert list(mapped.names) == list(view.names)
    assert set(joined(pf.Loader(mapped, 2, plan=pf.Weighted([0, 1])))["n"]) == {30}
    assert calls.keys() == {2, 9, 30}


def test_rows_keep_their_own_sizes_for_later_resizes(photos):
    mapped = photos.map(with_red, key="red")
    assert np.array_equal(mapped[5]["red"], MIXED[5][..., :1])
    for size in 6, [(4, 12), (8, 8)]:
        expected = pf.Loader(photos.resize(size), 3)
        for got, plain in zip(pf.Loader(mapped.resize(size).cache(), 3), expected, strict=True):
            assert np.array_equal(got["red"], plain["image"][..., :1])


@pytest.mark.parametrize("step", [1, 2])
def test_buckets_survive(photos, step):
    def fn(row):
        return {"image": row["image"][::step, ::step], "small": row["image"][::2, ::2]}

    buckets = photos.resize([(12, 24), (16, 16)])
    mapped = buckets.map(fn, key="small")
    assert np.array_equal(mapped.sizes, buckets.sizes // step)
    for view in mapped, mapped.cache():
        batches = list(pf.Loader(view, 3, transforms=[pf.Flip(1)]))
        assert sum(len(batch["index"]) for batch in batches) == 12
        for batch in batches:
            small = buckets[batch["index"]]["image"][:, ::2, ::2]
            assert np.array_equal(batch["small"], small[:, :, ::-1])


def test_new_fields_are_images_at_any_scale_of_the_new_image(data):
    def fn(row):
        image = row["image"][:10]
        return {
            "image": image,
            "red": image[..., 0],
            "half": image[::2, ::2, 0] / 2,
            "box": np.eye(4),
        }

    batch = pf.Loader(data.map(fn), 40, shuffle=False, transforms=[pf.Flip(1)]).at(0)
    assert np.array_equal(batch["red"], PIXELS[:, :10, ::-1, :1])
    assert np.array_equal(batch["half"], PIXELS[:, :10:2, 8::-2, :1] / 2)
    assert np.array_equal(batch["box"][0], np.eye(4))


def test_clips_and_pil_images(data):
    clips = data.clips(4, by=None).map(with_red, key="red").cache()
    assert np.array_equal(clips[1]["red"], PIXELS[4:8, ..., :1])
    assert clips[1]["caption"] == [f"Nº {row}" for row in range(4, 8)]
    grey = data.map(lambda row: {"image": Image.fromarray(row["image"]).convert("L")})
    assert np.array_equal(grey[3]["image"][..., 0], Image.fromarray(PIXELS[3]).convert("L"))


@pytest.mark.parametrize("row", [4, 39])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"image": row["image"] / 2}, "float64.*uint8"),
        (lambda row: row | {"n": 0.5}, "float 0.5.*int64"),
        (lambda row: row | {"more": 1}, "keys"),
        (lambda row: {"image": row["image"]}, "keys"),
        (lambda row: row | {"image": None}, "no image"),
        (lambda row: None, "returned None"),
        (lambda row: row["imag"], "KeyError: 'imag'"),
    ],
)
def test_a_row_that_comes_out_otherwise_is_named(data, row, change, message):
    with pytest.raises(pf.DataError, match=message) as caught:
        list(pf.Loader(data.map(lambda each: change(each) if each["n"] == row else each), 8))
    assert f"row {row} (an array#{row})" in str(caught.value)


def test_an_error_names_the_file(photos):
    with pytest.raises(pf.DataError, match=r"row 0 \(00.png\): ZeroDivisionError"):
        photos.map(lambda row: 1 / 0)
