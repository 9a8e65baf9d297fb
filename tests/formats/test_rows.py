"""`pf.open(rows)`: the user's own objects, lists, and Hugging Face datasets."""

import collections
import io
import pickle
import threading
import time

import numpy as np
import pytest
from PIL import Image
from support import assert_same, forbid_decoding, joined, random_pixels

import pixfeed as pf
from pixfeed._transforms.lazy.encoded import EncodedImages

PIXELS = random_pixels(24, 12, 10, 3)
MIXED = [random_pixels(8 + row, 30 - row, 3, seed=row) for row in range(12)]


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind)
    return content.getvalue()


def stretched(pixels, side):
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.LANCZOS))


class Rows:
    def __init__(self, make, length=24):
        self.make, self.length, self.calls = make, length, collections.Counter()

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        assert type(row) is int
        self.calls[row] += 1
        return self.make(row)


def record(row):
    return {"img": PIXELS[row], "label": row % 3, "text": f"nº {row}", "score": row / 2}


@pytest.mark.parametrize(
    "give", [np.asarray, Image.fromarray, encoded, lambda x: x.transpose(2, 0, 1)]
)
def test_a_list_of_images_of_mixed_sizes(give):
    data = pf.open([give(pixels) for pixels in MIXED])
    assert data.sizes.tolist() == [list(pixels.shape[:2]) for pixels in MIXED]
    assert all(np.array_equal(data[row]["image"], MIXED[row]) for row in range(12))
    batch = pf.Loader(data.resize(6, "stretch"), 12, shuffle=False).at(0)
    assert np.array_equal(batch["image"], [stretched(pixels, 6) for pixels in MIXED])
    buckets = pf.Loader(data.resize([(4, 12), (8, 8)]), 3)
    assert sorted(row for batch in buckets for row in batch["index"]) == list(range(12))
    assert data.names[3] == "a list#3"


def test_jpegs_take_the_decoder_of_files():
    files = [encoded(pixels, "JPEG") for pixels in PIXELS]
    data = pf.open(files)
    assert isinstance(data._table.columns["image"].fetch(np.arange(2)).source, EncodedImages)
    assert np.array_equal(data[:]["image"], [Image.open(io.BytesIO(each)) for each in files])


def test_pairs_of_a_pil_image_and_a_label():
    rows = Rows(
        lambda row: (Image.fromarray(PIXELS[row]).convert("LP"[row % 2]), np.uint8(row % 2))
    )
    rows.classes = ["even", "odd"]
    data = pf.open(rows)
    assert len(rows.calls) <= 8
    assert data.classes == ["even", "odd"]
    images = np.array([rows[row][0].convert("RGB") for row in range(24)])
    assert_same(data[:], {"image": images, "label": np.arange(24) % 2})
    assert pf.open(rows, mode="L").fields["image"].shape == (12, 10, 1)


def test_what_stands_second_in_a_pair():
    named = pf.open([(PIXELS[0], "dog"), (PIXELS[1], "cat")])
    assert (named.classes, named["label"].tolist()) == (["cat", "dog"], [1, 0])
    assert pf.open([(PIXELS[0], ["a dog", "a pup"])])[0]["caption"] == "a dog\na pup"
    ids = Image.fromarray(PIXELS[0, ..., 0] % 4)
    ids.putpalette(range(12))
    for mask in ids, np.asarray(ids), encoded(np.asarray(ids)):
        small = pf.open([(PIXELS[0], mask)]).resize(5, "stretch")[0]["label"]
        assert np.array_equal(small[..., 0], ids.resize((5, 5), Image.Resampling.NEAREST))


def test_tensors_with_channels_first():
    torch = pytest.importorskip("torch")
    images = torch.from_numpy(PIXELS / np.float32(255)).permute(0, 3, 1, 2)
    data = pf.open(torch.utils.data.TensorDataset(images, torch.arange(24)))
    assert_same(data[:], {"image": PIXELS / np.float32(255), "label": np.arange(24)})


def test_an_ambiguous_shape_needs_axes():
    bands = [random_pixels(8, 9, 13)] * 2
    with pytest.raises(pf.DataError, match="ambiguous.*axes="):
        pf.open(bands)
    assert pf.open(bands, axes="CHW").fields["image"].shape == (9, 13, 8)


@pytest.mark.parametrize("give", [np.asarray, encoded])
def test_an_item_is_fetched_once_however_many_fields_it_has(give):
    rows = Rows(lambda row: record(row) | {"img": give(PIXELS[row]), "mask": PIXELS[row, ..., 0]})
    data = pf.open(rows)
    assert rows.calls.total() <= 12
    rows.calls.clear()
    with pf.Loader(data, 4, shuffle=False, threads=0) as loader:
        got = joined(loader)
    assert set(rows.calls.values()) == {1}
    assert np.array_equal(got["image"], PIXELS)
    assert np.array_equal(got["mask"], PIXELS[..., :1])
    assert got["caption"].tolist() == [f"nº {row}" for row in range(24)]
    assert got["score"].tolist() == [row / 2 for row in range(24)]


def test_storing_needs_a_key_which_stands_for_the_content():
    data = pf.open(Rows(record))
    for store in data.cache, lambda: data.encode(lambda x: x, key="same"):
        with pytest.raises(ValueError, match="Give pf.open a key"):
            store()
    first = pf.open(rows := Rows(record), key="v1").cache("threads")
    assert rows.calls.total() == 24 + 4  # a few are compared with a second read
    again = pf.open(rows := Rows(record), key="v1").cache()
    assert_same(again[:], data[:])
    assert len(rows.calls) == 8
    assert first.fingerprint == again.fingerprint != pf.open(rows, key="v2").fingerprint
    assert_same(pickle.loads(pickle.dumps(again))[:], data[:])


def test_lists_of_one_dict_do_not_share_a_cache():
    other = [255 - pixels for pixels in MIXED]
    data = pf.open({"image": MIXED, "pair": other}, key="k").resize(6, "stretch")
    assert_same(data.cache()[:], data[:])
    assert np.array_equal(data[2]["pair"], stretched(other[2], 6))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda: 1 / 0, r"failed on row 5 \(Rows#5\): ZeroDivisionError"),
        (lambda: "cat.png", "row 5.*'cat.png', which is no image"),
        (lambda: None, "row 5.*no image"),
        (lambda: b"no image", "decode.*row 5"),
    ],
)
def test_a_bad_item_is_named_and_can_be_replaced(odd, message):
    data = pf.open(Rows(lambda row: odd() if row == 5 else PIXELS[row]))
    with pytest.raises(pf.DataError, match=message):
        list(pf.Loader(data, 4))
    with pytest.warns(pf.DataWarning, match=message):
        got = joined(pf.Loader(data, 4, on_error="substitute"))
    assert np.array_equal(got["image"], PIXELS[got["index"]])


def test_a_lost_connection_is_not_a_bad_row():
    def make(row):
        if row == 5:
            raise ConnectionResetError
        return PIXELS[row]

    with pytest.raises(pf.DataError, match="row 5") as caught:
        list(pf.Loader(pf.open(Rows(make)), 4, on_error="substitute"))
    assert isinstance(caught.value.__cause__, ConnectionResetError)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([1, 2], "row 0.*no image"),
        ([PIXELS[0], PIXELS[1] / 2], "row 1.*float64.*uint8"),
        ([record(0), {"img": PIXELS[1]}], "row 1.*has no 'label'"),
        ([(PIXELS[0], 1, 2)], "row 0.*3 values"),
    ],
)
def test_items_that_do_not_fit(rows, message):
    with pytest.raises(pf.DataError, match=message):
        pf.open(rows)[:]


def test_threads_take_turns_at_an_object_that_is_not_thread_safe():
    busy, buffer = threading.Lock(), np.empty_like(PIXELS[0])

    def make(row):
        assert busy.acquire(blocking=False)
        buffer[...] = PIXELS[row]
        time.sleep(0.002)
        busy.release()
        return buffer

    got = joined(pf.Loader(pf.open(Rows(make), thread_safe=False), 2, threads=4))
    assert np.array_equal(got["image"], PIXELS[got["index"]])


def test_pil_images_in_a_dict_of_sources():
    palettes = [Image.fromarray(pixels).quantize(5) for pixels in MIXED]
    for images in palettes, palettes[:1]:
        row = pf.open({"image": images, "mask": images})[0]
        assert np.array_equal(row["image"], images[0].convert("RGB"))
        assert np.array_equal(row["mask"][..., 0], images[0])
    assert np.array_equal(pf.open({"image": [encoded(MIXED[0])]})[0]["image"], MIXED[0])


def test_a_hugging_face_dataset(monkeypatch):
    datasets = pytest.importorskip("datasets")
    columns = {
        "photo": [Image.fromarray(pixels) for pixels in MIXED],
        "label": [row % 2 for row in range(12)],
        "text": [f"nº {row}" for row in range(12)],
        "score": [None, *range(1, 12)],
        "tags": [["a"] * row for row in range(12)],
    }
    rows = datasets.Dataset.from_dict(columns)
    rows = rows.cast_column("label", datasets.ClassLabel(names=["even", "odd"]))
    rows = rows.select(range(11, -1, -1))
    data = pf.open(rows, key="mixed")
    assert (data.classes, data.metadata) == (["even", "odd"], ["score", "tags"])
    assert_same(data[1], {"image": MIXED[10], "label": np.int64(0), "caption": "nº 10"})
    assert_same(data.resize(6).cache()[:], data.resize(6)[:])
    assert pf.open(rows, fields=["image", "score"])[0]["score"] == 11
    as_arrays = rows.select_columns(["photo", "label"]).with_format("numpy")
    assert np.array_equal(pf.open(as_arrays)[0]["image"], MIXED[11])
    assert pf.open(as_arrays).classes == ["even", "odd"]
    splits = datasets.DatasetDict(train=rows, validation=rows.select([0]))
    assert len(pf.open(splits, "valid")) == 1
    with pytest.raises(pf.DataError, match="split="):
        pf.open(splits)
    forbid_decoding(monkeypatch)
    np.testing.assert_array_equal(data["score"], [*range(11, 0, -1), np.nan])
    assert data.sizes.tolist() == [list(pixels.shape[:2]) for pixels in MIXED[::-1]]


def test_rows_that_still_have_their_augmentation_are_noticed(recwarn):
    pf.open(Rows(lambda row: record(row) | {"score": np.nan, "img": encoded(PIXELS[row])}))
    assert not recwarn
    rng = np.random.default_rng(0)
    with pytest.warns(pf.DataWarning, match="two different values of 'image'.*PerSample"):
        pf.open(Rows(lambda row: PIXELS[row, :, :: rng.choice([1, -1])]))


def test_an_array_of_images_of_mixed_sizes():
    data = pf.open(np.fromiter(MIXED, object))
    assert np.array_equal(data[5]["image"], MIXED[5])


def test_a_relabelled_image_folder_gives_the_labels_of_its_items():
    class ImageFolder:
        classes, targets = ["cat", "dog"], [0, 0, 1]
        samples = ("a.png", 1), ("b.png", 0), ("c.png", 0)

        def __len__(self):
            return len(self.samples)

        def __getitem__(self, row):
            return np.zeros((8, 8, 3), np.uint8), self.samples[row][1]

        __getitem__.__module__ = "torchvision.datasets.folder"

    assert pf.open(ImageFolder())["label"].tolist() == [1, 0, 0]
