import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from formats.records.writer import png
from PIL import Image
from support import assert_same, joined, run_python

import pixfeed as pf
from pixfeed._dataset.dataset import table_of
from pixfeed._util.errors import BadRowError


@pytest.fixture(scope="module")
def pa():
    pytest.importorskip("pyarrow.parquet")
    return pytest.importorskip("pyarrow")


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def write(pa):
    def write(path, columns, classes=None, **options):
        table = pa.table(columns)
        if classes:
            info = {"info": {"features": {"label": {"_type": "ClassLabel", "names": classes}}}}
            table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
        path.parent.mkdir(parents=True, exist_ok=True)
        pa.parquet.write_table(table, path, **{"row_group_size": 7} | options)
        return path

    return write


def cells(pixels):
    return [{"path": None, "bytes": png(each)} for each in pixels]


def test_files_that_datasets_writes(datasets, tmp_path, pixels):
    classes, counts = ["zebra", "ant", "cat"], np.arange(50)
    features = {
        "img": datasets.Image(),
        "fine_label": datasets.ClassLabel(names=classes),
        "coarse_label": datasets.ClassLabel(names=["any"]),
        "text": datasets.Value("string"),
        "grid": datasets.Array2D((2, 3), "float32"),
        "tags": [datasets.Value("string")],
    }
    grids = np.float32(pixels[:, :2, :3, 0])
    columns = {
        "img": list(map(Image.fromarray, pixels)),
        "fine_label": counts % 3,
        "coarse_label": 0 * counts,
        "text": [f"größe {i}" for i in counts],
        "grid": grids,
        "tags": [["a"] * i for i in counts],
    }
    whole = datasets.Dataset.from_dict(columns, datasets.Features(features))
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("A dataset card")
    for i in range(3):
        path = tmp_path / "data" / f"train-{i:05}-of-00003.parquet"
        whole.shard(3, i, contiguous=True).to_parquet(path, batch_size=4)
    whole.select([9, 4]).to_parquet(tmp_path / "data" / "validation-00000-of-00001-0a1b.parquet")

    data = pf.open(tmp_path, "train")
    batch = pickle.loads(pickle.dumps(data))[:]
    assert data.classes == classes
    assert batch.pop("caption") == columns["text"]
    expected = {"image": pixels, "label": counts % 3, "coarse_label": 0 * counts, "grid": grids}
    assert_same(batch, expected)
    shuffled = joined(pf.Loader(data, 16))
    np.testing.assert_array_equal(shuffled["image"], pixels[shuffled["index"]])
    np.testing.assert_array_equal(pf.open(tmp_path, "valid")[:]["image"], pixels[[9, 4]])
    assert pf.open(tmp_path, "train", label="coarse_label").classes == ["any"]
    with pytest.raises(pf.DataError, match="'train', 'valid'"):
        pf.open(tmp_path)
    (tmp_path / "data" / "train-00001-of-00003.parquet").unlink()
    with pytest.raises(pf.DataError, match="train-00001-of-00003 is missing"):
        pf.open(tmp_path, "train")


@pytest.mark.parametrize("bare", [False, True])
def test_without_metadata_or_a_usual_name(write, tmp_path, pixels, bare):
    images = list(map(png, pixels)) if bare else cells(pixels)
    sound = [{"bytes": b"RIFF....WAVE", "path": "a.wav"}] * 50
    columns = {"sound": sound, "photo": images, "label": np.arange(50, dtype=np.int8)}
    data = pf.open(write(tmp_path / "a", columns))
    assert_same(data[:], {"image": pixels, "label": np.arange(50)})
    assert data.classes is None


def test_two_columns_of_images(write, tmp_path, pixels):
    path = write(
        tmp_path / "a", {"day": cells(pixels), "night": cells(255 - pixels), "n": [0] * 50}
    )
    with pytest.raises(pf.DataError, match="image=.*'day', 'night'"):
        pf.open(path)
    with pytest.raises(pf.DataError, match="int64, not encoded images.*'day', 'night'"):
        pf.open(path, image="n")
    data = pf.open(path, image="night", fields=["image", "day"])
    assert_same(data[:], {"image": 255 - pixels, "day": pixels})


def test_paths_stay_within_the_dataset(write, tmp_path, pixels):
    folder = tmp_path / "set"
    folder.mkdir()
    for path in folder / "one", tmp_path / "outside", tmp_path / "set-two":
        path.write_bytes(png(pixels[1]))
    paths = ["one", str(folder / "one"), "../outside", str(tmp_path / "set-two"), "gone", "\0"]
    linked = [{"bytes": None, "path": path} for path in paths]
    data = pf.open(write(folder / "a.parquet", {"image": cells(pixels[:1]) + linked}))
    np.testing.assert_array_equal(data[:3]["image"], pixels[[0, 1, 1]])
    for row, problem in enumerate(["leads outside"] * 2 + ["names no file"] * 2, 3):
        with pytest.raises(BadRowError, match=f"row {row} of .*a.parquet.*{problem}"):
            data[row]
    version = table_of(data).columns["image"].source_version()
    (folder / "one").write_bytes(png(pixels[2, :3]))
    assert table_of(data).columns["image"].source_version() != version


def test_nulls(write, tmp_path, pixels):
    columns = {
        "image": [*cells(pixels[:2]), None, {"bytes": None, "path": None}],
        "caption": [None, "b", "c", "d"],
        "score": [None, 1.0, 2.0, 3.0],
        "count": [None, 1, 2, 3],
        "label": [None] * 4,
    }
    data = pf.open(write(tmp_path / "a", columns))
    expected = {"image": pixels[:2], "caption": ["", "b"], "score": np.array([np.nan, 1])}
    assert_same(data[:2], expected)
    for row in 2, 3:
        with pytest.raises(BadRowError, match=f"row {row} of .* is null"):
            data[row]
    counts = pf.open(tmp_path / "a", fields=["image", "count"])[:2]["count"]
    np.testing.assert_array_equal(counts, [np.nan, 1])
    with pytest.raises(pf.DataError, match="null or empty in row 2 of .*b.*fields="):
        pf.open(write(tmp_path / "b", columns | {"label": [0, 1, None, 1]}))


def test_class_names_get_the_same_label_in_every_split(pa, write, tmp_path, pixels):
    for split, names in ("train", ["dog", "ant", "cat"]), ("test", ["dog", "cat"]):
        labels = pa.array(names).dictionary_encode()
        write(
            tmp_path / split / "0000.parquet",
            {"image": cells(pixels[: len(names)]), "label": labels},
        )
    data = pf.open(tmp_path, "test")
    assert (data[:]["label"].tolist(), data.classes) == ([2, 1], ["ant", "cat", "dog"])


def test_an_empty_shard(pa, write, tmp_path, pixels):
    table = pa.table({"image": cells(pixels), "label": np.arange(50), "text": ["a"] * 50})
    for i, part in enumerate([table[:0], table[:20], table[:0], table[20:]]):
        write(tmp_path / f"{i}.parquet", part)
    assert_same(
        pf.open(tmp_path)[:], {"image": pixels, "label": np.arange(50), "caption": ["a"] * 50}
    )
    with pytest.raises(pf.DataError, match="has no rows"):
        pf.open(tmp_path / "0.parquet")


@pytest.mark.parametrize(
    ("other", "classes"), [({}, None), ({"label": ["a"]}, None), ({"label": [0]}, ["b", "a"])]
)
def test_shards_that_disagree(write, tmp_path, pixels, other, classes):
    images = {"image": cells(pixels[:1])}
    write(tmp_path / "0.parquet", images | {"label": [0]}, ["a", "b"])
    write(tmp_path / "1.parquet", images | other, classes)
    with pytest.raises(pf.DataError, match="1.parquet is unlike .*0.parquet"):
        pf.open(tmp_path)


@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b[:500] + b"???" + b[503:]])
def test_a_damaged_file(write, tmp_path, pixels, damage):
    path = write(tmp_path / "a", {"image": cells(pixels)}, write_page_checksum=True)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pf.DataError, match=f"{path} is cut off or damaged"):
        pf.open(path)


def test_images_are_copied_once_and_again_after_an_edit(write, tmp_path, pixels, monkeypatch):
    path = write(tmp_path / "a", {"image": cells(pixels)})
    fingerprint = pf.open(path).fingerprint
    with monkeypatch.context() as patch:
        patch.setattr("pixfeed._io.image_cells._parts", None)
        assert_same(pf.open(path)[:], {"image": pixels})
    (tmp_path / "copy").mkdir()
    assert pf.open(shutil.copy(path, tmp_path / "copy")).fingerprint == fingerprint
    write(path, {"image": cells(pixels[::-1])})
    assert_same(pf.open(path)[:], {"image": pixels[::-1]})
    assert pf.open(path).fingerprint != fingerprint


def test_without_pyarrow(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"PAR1" + bytes(20))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(pf.DataError, match="pip install pyarrow"):
        pf.open(tmp_path / "a")


@pytest.mark.skipif(sys.platform == "win32", reason="no resource limits")
def test_more_shards_than_open_files(write, tmp_path, pixels):
    for i in range(100):
        write(tmp_path / f"{i:03}.parquet", {"image": cells(pixels[:1]), "label": [i]})
    code = """
        import resource, sys
        import pixfeed as pf
        assert "pyarrow" not in sys.modules
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(pf.open(sys.argv[1])[:]["label"].tolist() == list(range(100)))
    """
    assert run_python(code, tmp_path).strip() == "True"


def test_a_label_that_is_an_image_is_a_mask(write, tmp_path, pixels):
    ids = pixels[..., 0] // 64
    columns = {"image": list(map(png, pixels)), "label": list(map(png, ids))}
    data = pf.open(write(tmp_path / "a.parquet", columns))
    assert np.array_equal(data[:]["label"], ids[..., None])


def test_shards_of_an_older_export_are_not_read_as_well(write, tmp_path, pixels):
    for name in "0-of-1", "0-of-2", "1-of-2":
        write(tmp_path / f"train-{name}.parquet", {"image": [png(pixels[0])]})
    with pytest.raises(pf.DataError, match="both in 1 and in 2 shards"):
        pf.open(tmp_path)


def test_an_empty_label_is_no_class(write, tmp_path, pixels):
    columns = {"image": list(map(png, pixels[:3])), "label": ["a", "", "b"]}
    with pytest.raises(pf.DataError, match="empty in row 1"):
        pf.open(write(tmp_path / "a.parquet", columns))


def test_labels_that_only_a_later_shard_has(write, tmp_path, pixels):
    write(tmp_path / "set/a.parquet", {"image": cells(pixels[:2])})
    write(tmp_path / "set/b.parquet", {"image": cells(pixels[:2]), "label": [0, 1]})
    with pytest.raises(pf.DataError, match="b.parquet is unlike .* it has the column 'label'"):
        pf.open(tmp_path / "set")
    assert len(pf.open(tmp_path / "set", fields=["image"])) == 4
