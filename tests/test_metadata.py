"""`data.names`, `data.sizes` and `data["column"]`, through every view."""

import pickle
import tarfile

import numpy as np
import pytest
from support import forbid_decoding, random_pixels, save_image

import pixfeed as pf
from pixfeed._dataset.dataset import table_of
from pixfeed._dataset.metadata import Metadata, column_of, packed_values

SIZES = [(8, 12), (20, 9), (16, 16), (5, 30), (11, 11), (7, 6)]
NAMES = [f"{'ab'[row // 3]}/{row}.png" for row in range(6)]


@pytest.fixture
def data(tmp_path):
    for name, size in zip(NAMES, SIZES, strict=True):
        save_image(tmp_path / name, random_pixels(*size, 3))
    return pf.open(tmp_path)


def test_names_are_indexed_as_numpy_is(data):
    expected = np.array(NAMES, object)
    for index in -1, slice(1, None, 2), [3, 3, 0], np.arange(6) % 2 == 0, np.array([[1], [4]]):
        assert np.array_equal(data.names[index], expected[index])
    assert list(data.names) == data.names.tolist() == NAMES
    assert (data.names == NAMES[2]).tolist() == [row == 2 for row in range(6)]
    with pytest.raises(IndexError):
        data.names[6]


def test_names_follow_views(data):
    arrays = pf.open({"image": random_pixels(3, 4, 4, 3), "label": ["c"] * 3}, axes="NHWC")
    view = pf.concat([data.select([4, 1]).resize(4).cache(), arrays.select([2])]).select([2, 0, 1])
    for each in view, pf.open({"image": view}, fields="image"), pickle.loads(pickle.dumps(view)):
        assert list(each.names) == ["an array#2", NAMES[4], NAMES[1]]
    assert list(data.resize(4).clips(3).names) == ["a/0..2.png", "b/3..5.png"]


def test_sizes_are_those_of_the_rows_and_need_no_decoding(data, monkeypatch):
    buckets = [(4, 8), (8, 4)]
    views = [data, data.select([5, 0]), data.resize(buckets), data.resize(buckets, "random")]
    views += [data.resize((3, 5), "random"), pf.concat([data, data.resize(4)]), views[2].cache()]
    views += [views[2].encode(lambda x: x[:, ::2, ::2], key="half", axes="NHWC")]
    expected = [[list(view[i]["image"].shape[:2]) for i in range(len(view))] for view in views]
    forbid_decoding(monkeypatch)
    assert [view.sizes.tolist() for view in views] == expected


def test_a_plain_field_is_read_whole_without_pixels(data, monkeypatch):
    forbid_decoding(monkeypatch)
    assert data.select(data["label"] == 1)["label"].tolist() == [1, 1, 1]
    with pytest.raises(KeyError, match="only 'image', 'label'. Did you mean 'label'"):
        data["lable"]
    with pytest.raises(TypeError, match=r"data\[rows\]\['image'\]"):
        data["image"]


def with_metadata(count, **columns):
    table = table_of(pf.open(random_pixels(count, 5, 5, 3)))
    packed = {name: column_of(packed_values(values)) for name, values in columns.items()}
    return pf.Dataset(table.replace(metadata=Metadata.of(packed)))


def test_metadata_follows_views_and_a_part_may_lack_a_column():
    first = with_metadata(3, score=[1, 2, 3], url=["a", None, "c"], tag=[7, None, 9])
    second = with_metadata(2, score=[0.5, None], tag=["x", "y"], size=[4, 5])
    both = pf.concat([first.select([2, 1]), second]).resize(4).cache()
    for view in (
        both,
        both.map(lambda row: row),
        both.join(more=np.zeros(4)),
        both.clips(1, by=None),
    ):
        view = view.select([3, 0, 1, 2])
        assert view.metadata[:4] == ["score", "url", "tag", "size"]  # clips add their own
        np.testing.assert_array_equal(view["score"], [np.nan, 3, 2, 0.5])
        np.testing.assert_array_equal(view["size"], [5, np.nan, np.nan, 4])
        assert view["url"].tolist() == ["", "c", "", ""]
        assert view["tag"].tolist() == ["y", "9.0", "", "x"]
    assert pf.concat([first, first])["score"].dtype == np.int64


@pytest.mark.parametrize("odd", ["", "a\0b", ["one", "two"]])
def test_a_long_column_of_text(odd):
    texts = [odd, *(f"{row} é猫" * (row % 3) for row in range(9000))]
    data = pf.open({"image": np.zeros((9001, 5, 5), np.uint8), "caption": texts})
    expected = ["\n".join(text) if isinstance(text, list) else text for text in texts]
    assert data.select(slice(None, None, -1))["caption"].tolist() == expected[::-1]


def test_frames_keep_their_order_beside_rows_that_are_no_files(tmp_path):
    for frame in range(11):
        save_image(tmp_path / f"run/frame{frame}.png", np.full((5, 5, 3), frame, np.uint8))
        save_image(tmp_path / f"walk/frame{frame}.png", np.full((5, 5, 3), frame, np.uint8))
    arrays = pf.open({"image": np.zeros((11, 5, 5, 3), np.uint8), "label": ["jump"] * 11})
    clips = pf.concat([pf.open(tmp_path), arrays]).clips(11, by="label")
    assert clips[:2]["image"][:, :, 0, 0, 0].tolist() == [list(range(11))] * 2


def test_in_asks_for_a_column_and_reads_no_row(data, monkeypatch):
    forbid_decoding(monkeypatch)
    assert ("label" in data, "score" in data) == (True, False)


@pytest.mark.parametrize("second", ["ab", "cd"])
def test_names_tell_shards_apart_that_reuse_them(tmp_path, second):
    save_image(tmp_path / "one.png", random_pixels(4, 4, 3))
    for number, stems in enumerate(["ab", second]):
        with tarfile.open(tmp_path / f"{number}.tar", "w") as shard:
            for stem in stems:
                shard.add(tmp_path / "one.png", f"{stem}.png")
    data = pf.open(tmp_path / "{0..1}.tar")
    wanted = ["0.tar/a.png", "0.tar/b.png", "1.tar/a.png", "1.tar/b.png"]
    assert data.names.tolist() == (wanted if second == "ab" else [f"{s}.png" for s in "abcd"])
    scores = dict(zip(data.names[::-1], range(4), strict=True))
    assert data.resize(2).select([2, 0]).join(score=scores)["score"].tolist() == [1, 3]
