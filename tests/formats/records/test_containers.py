"""Arrow, LMDB and lists of images, and what becomes of each column of a record."""

import io
import json
import pickle
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.records.writer import png, write_records
from numpy.testing import assert_array_equal
from PIL import Image
from support import assert_same, random_pixels

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")
PIXELS = random_pixels(6, 5, 7, 3)
FILES = list(map(png, PIXELS))


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    return path


def write_arrow(path, rows):
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)
    return path


def write_tfrecord(path, rows):
    return write_records(path, [{k: v for k, v in r.items() if v is not None} for r in rows])


@pytest.fixture(params=[write_parquet, write_arrow, write_tfrecord])
def write(request, tmp_path):
    def write(**columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return request.param(tmp_path / "shard", rows)

    return write


def write_lmdb(folder, values):
    folder.mkdir(parents=True)
    with (
        pytest.importorskip("lmdb").open(str(folder), 1 << 26) as env,
        env.begin(write=True) as txn,
    ):
        for key, value in values.items():
            txn.put(key, value)
    return folder


class TestColumns:
    @pytest.mark.parametrize(
        "key", ["prompt", "Prompt", "edit_prompt", "description", "llava_caption"]
    )
    def test_text_under_a_like_name_is_the_caption(self, write, key):
        path = write(image=FILES, **{key: list("abcdef")}, negative_prompt=["no"] * 6)
        assert pf.open(path)[:]["caption"] == list("abcdef")
        assert pf.open(path, fields=["image", "caption"])[1]["caption"] == "b"

    def test_a_state_from_before_the_caption_was_found_loads(self, write):
        path = write(image=FILES, prompt=list("abcdef"))
        earlier = pf.Loader(pf.open(path, fields=["image", "prompt"]), 2)
        earlier.position = 4
        (loader := pf.Loader(pf.open(path), 2)).load_state_dict(earlier.state_dict())
        assert loader.position == 4

    def test_of_two_captions_the_user_chooses(self, write):
        path = write(image=FILES, short_caption=list("abcdef"), long_caption=list("uvwxyz"))
        with pytest.warns(pf.DataWarning, match='may be the caption.*caption="'):
            assert "caption" not in pf.open(path).fields
        assert pf.open(path, caption="long_caption")[0]["caption"] == "u"
        with pytest.raises(pf.DataError, match="no key 'lung'.*'long_caption'"):
            pf.open(path, caption="lung")

    def test_a_missing_caption_is_named(self, write):
        path = write(image=FILES, caption=["a", None, "c", "d", "e", "f"])
        with pytest.warns(pf.DataWarning, match="missing in 1 of.*missing_caption"):
            pf.open(path)
        assert pf.open(path, missing_caption="empty")[:2]["caption"] == ["a", ""]

    def test_what_is_no_field_is_metadata(self, write):
        boxes = [[1.0] * (1 + i % 2) for i in range(6)]
        path = write(image=FILES, votes=[3, None, 5, 6, 7, 8], boxes=boxes, url=list("abcdef"))
        data = pickle.loads(pickle.dumps(pf.open(path, fields=["image"]))).select([4, 1])
        assert sorted(data.metadata) == ["boxes", "url", "votes"]
        assert_array_equal(data["votes"], [7, np.nan])
        assert list(map(json.loads, data["boxes"])) == [[1], [1, 1]]
        assert (data["url"].tolist(), data.names[0]) == (["e", "b"], f"{path}#4")
        assert_array_equal(pf.open(path)["votes"][:2], [3, np.nan])

    def test_other_files_are_named(self, write):
        path = write(image=FILES, audio=[b"RIFF\xff\0\0\0WAVE"] * 6)
        with pytest.warns(pf.DataWarning, match="'audio' is left out"):
            pf.open(path)
        assert list(pf.open(path, fields=["image"]).fields) == ["image"]


class TestImg2dataset:
    def rows(self):
        rows = [
            {"caption": f"kite {i}", "url": f"u{i}", "key": f"{i:09}", "status": "success"}
            | {"error_message": None, "width": 7, "height": 5, "exif": "{}", "jpg": FILES[i]}
            for i in range(6)
        ]
        for i, status in (0, "failed_to_download"), (4, "failed_to_resize"):
            rows[i] |= {"status": status, "error_message": "?", "width": None, "jpg": None}
        return rows

    def check(self, folder):
        (folder / "00000_stats.json").write_text('{"count": 6, "successes": 4}')
        data = pf.open(folder)
        assert_array_equal(data[:]["image"], PIXELS[[1, 2, 3, 5]])
        assert data[:]["caption"] == ["kite 1", "kite 2", "kite 3", "kite 5"]
        assert (data["url"][-1], data["width"].tolist()) == ("u5", [7] * 4)
        assert len(pf.open(folder, fields=["image"]).resize(4).cache()[:]["image"]) == 4

    def test_failed_downloads_in_parquet_are_no_rows(self, tmp_path):
        write_parquet(tmp_path / "00000.parquet", self.rows())
        self.check(tmp_path)

    def test_the_table_beside_tfrecords_is_no_data(self, tmp_path):
        good = [r | {"txt": r["caption"], "error_message": ""} for r in self.rows() if r["jpg"]]
        write_tfrecord(tmp_path / "00000.tfrecord", good)
        logged = [{key: v for key, v in row.items() if key != "jpg"} for row in self.rows()]
        write_parquet(tmp_path / "00000.parquet", logged)
        (tmp_path / "00001.tfrecord").touch()  # every download failed
        write_parquet(tmp_path / "00001.parquet", logged[:1])
        self.check(tmp_path)


@pytest.mark.parametrize("write", [write_parquet, write_arrow], indirect=True)
class TestListsOfImages:
    def test_lists_of_one_length_are_frames(self, write):
        cells = [{"bytes": each, "path": "a.png"} for each in FILES]
        data = pf.open(write(images=[cells[:3], cells[3:]], text=["a", "b"]))
        assert_same(data[:], {"image": PIXELS.reshape(2, 3, 5, 7, 3), "caption": ["a", "b"]})
        assert data.resize(4).cache()[1]["image"].shape == (3, 4, 4, 3)

    def test_lists_of_one_image_are_images(self, write):
        assert_array_equal(pf.open(write(images=[[each] for each in FILES]))[:]["image"], PIXELS)

    def test_lists_of_any_lengths_give_a_row_for_each_image(self, write):
        path = write(images=[FILES[:2], None, [], FILES[2:]], text=list("abcd"), n=[1, None, 3, 4])
        with pytest.warns(pf.DataWarning, match='each of their images is a row.*image="images"'):
            pf.open(path)
        data = pf.open(path, image="images")
        assert_same(data[:], {"image": PIXELS, "caption": list("aadddd")})
        assert (data["n"].tolist(), data.names[2]) == ([1, 1, 4, 4, 4, 4], f"{path}#3")

    def test_lists_beside_an_image_are_named(self, write):
        path = write(image=FILES[:2], views=[FILES[2:4], FILES[4:]])
        with pytest.warns(pf.DataWarning, match="'views' are left out.*fields="):
            pf.open(path)
        assert_array_equal(pf.open(path, fields=["image", "views"])[1]["views"], PIXELS[4:])


def test_views_of_bytes_as_polars_writes_them(tmp_path):
    table = pa.table({"photo": pa.array(FILES, pa.binary_view())})
    pq.write_table(table, tmp_path / "a.parquet")
    with pa.ipc.new_file(str(tmp_path / "a.arrow"), table.schema) as writer:
        writer.write_table(table)
    for path in tmp_path.iterdir():
        assert_array_equal(pf.open(path)[:]["image"], PIXELS)


class TestSaveToDisk:
    @pytest.fixture
    def whole(self):
        datasets = pytest.importorskip("datasets")
        columns = {"image": list(map(Image.fromarray, PIXELS)), "text": list("abcdef")}
        whole = datasets.Dataset.from_dict(columns | {"label": [1, 0] * 3})
        return whole.cast_column("label", datasets.ClassLabel(names=["zebra", "ant"]))

    def test_shards_are_read_in_place_as_datasets_reads_them(self, whole, tmp_path, cache_folder):
        whole.shuffle(0).save_to_disk(tmp_path, num_shards=3)
        loaded = sys.modules["datasets"].load_from_disk(tmp_path)
        loaded.map(lambda row: {"text": "?"}), loaded.shuffle(1)  # they leave files beside it
        data, rows = pf.open(tmp_path), loaded[:]
        expected = {"image": np.stack(rows["image"]), "label": np.array(rows["label"])}
        assert_same(data[:], expected | {"caption": rows["text"]})
        assert data.classes == ["zebra", "ant"]
        assert not (cache_folder / "expanded").exists()
        (tmp_path / "data-00001-of-00003.arrow").unlink()
        with pytest.raises(pf.DataError, match="00001-of-00003 is missing"):
            pf.open(tmp_path)

    def test_splits(self, whole, tmp_path):
        splits = {"train": whole, "validation": whole.select([4]), "hard": whole.select([2, 1])}
        sys.modules["datasets"].DatasetDict(splits).save_to_disk(tmp_path)
        assert pf.open(tmp_path, "valid")[:]["caption"] == ["e"]
        assert pf.open(tmp_path, "hard")[:]["caption"] == ["c", "b"]
        assert len(pf.open(tmp_path / "train")) == 6
        with pytest.raises(pf.DataError, match="'hard'.*split="):
            pf.open(tmp_path)


class TestLmdb:
    def test_rows_follow_the_keys_as_in_lsun(self, tmp_path):
        images = [random_pixels(8 + 9 * (i % 5), 40, 3, seed=i) for i in range(300)]
        keys = [np.random.default_rng(i).bytes(20).hex() for i in range(300)]
        values = {key.encode(): png(image) for key, image in zip(keys, images, strict=True)}
        write_lmdb(tmp_path / "tower_train_lmdb", values)
        write_lmdb(tmp_path / "tower_val_lmdb", {b"a": FILES[0]})
        data = pickle.loads(pickle.dumps(pf.open(tmp_path, "train")))
        assert data.names.tolist() == sorted(keys)
        for row, i in enumerate(np.argsort(keys)):
            assert_array_equal(data[row]["image"], images[i])
        assert len(pf.open(tmp_path, "valid")) == len(pf.open(tmp_path / "tower_val_lmdb")) == 1

    def test_pairs_are_joined_by_key_as_in_basicsr(self, tmp_path):
        for name, files in ("gt", FILES), ("lq", FILES[::-1]):
            values = {b"%04d_s1" % i: each for i, each in enumerate(files)}
            (write_lmdb(tmp_path / f"{name}.lmdb", values) / "meta_info.txt").write_text("0.png")
        data = pf.open({"image": tmp_path / "gt.lmdb", "lq": tmp_path / "lq.lmdb"})
        assert_same(data[:], {"image": PIXELS, "lq": PIXELS[::-1]})
        with pytest.raises(pf.DataError, match="several databases"):
            pf.open(tmp_path)

    def test_the_real_one(self, real):
        with pytest.importorskip("lmdb").open(
            str(real / "lmdb/lq.lmdb"), readonly=True, lock=False
        ) as env:
            stored = Image.open(io.BytesIO(env.begin().get(b"comic")))
        data = pf.open(real / "lmdb")
        assert data.names.tolist() == ["baboon", "comic"]
        assert_array_equal(data[1]["image"], stored)

    def test_other_values_are_named(self, tmp_path):
        values = {b"image-1": FILES[0], b"label-1": b"cat", b"num-samples": b"1"}
        with pytest.warns(pf.DataWarning, match="1 of its values .* 'label-1'"):
            assert len(pf.open(write_lmdb(tmp_path / "a", values))) == 1
        with pytest.raises(pf.DataError, match=r"No value .* pf.open\(rows, key="):
            pf.open(write_lmdb(tmp_path / "b", {b"0": pickle.dumps(PIXELS)}))

    def test_one_resolution_of_stylegans_is_read(self, tmp_path):
        values = {b"length": b"2"}
        for side in 8, 16, 128:
            values |= {b"%d-%05d" % (side, i): png(random_pixels(side, side, 3)) for i in range(2)}
        folder = write_lmdb(tmp_path / "a", values)
        assert pf.open(folder).names.tolist() == ["128-00000", "128-00001"]
        assert pf.open(folder, image="8")[:]["image"].shape == (2, 8, 8, 3)
        with pytest.raises(pf.DataError, match="no key '32'.*'128', '16', '8'"):
            pf.open(folder, image="32")

    def test_it_may_be_open_elsewhere_and_its_pages_damaged(self, tmp_path):
        folder = write_lmdb(tmp_path / "a", {b"%03d" % i: FILES[0] for i in range(200)})
        with sys.modules["lmdb"].open(str(folder), readonly=True) as env:
            assert len(pf.open(folder)) == 200
            page_size = env.stat()["psize"]
        content = bytearray((folder / "data.mdb").read_bytes())
        start = content.index(b"150\x89PNG") // page_size * page_size
        content[start : start + page_size] = bytes(page_size)
        (folder / "data.mdb").write_bytes(content)
        with pytest.raises(pf.DataError, match="data.mdb is cut off or damaged"):
            pf.open(folder)

    def test_a_cut_off_database_is_named(self, tmp_path):
        path = write_lmdb(tmp_path / "a", {b"0": png(random_pixels(99, 99, 3))}) / "data.mdb"
        path.write_bytes(path.read_bytes()[:-9000])
        with pytest.raises(pf.DataError, match="data.mdb is cut off"):
            pf.open(path)


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("shard.00000.mds", b"\2\0\0\0", "Mosaic's MDS"),
        ("train.beton", b"\2\0\0\0", "FFCV"),
        ("a.zarr/image/0.0.0", b"\2\1", "Zarr"),
        ("shard.00000.mds.zstd", b"\x28\xb5\x2f\xfd", "Mosaic's MDS"),
        ("rows.bin", b"PK\3\4" + bytes(26) + b"rows/data.pkl", "PyTorch's torch.save"),
        ("photo.dng", b"II*\0", "camera raw"),
        ("scan", bytes(128) + b"DICM", "DICOM"),
        ("faces.rec", b"\x0a\x23\xd7\xce", "MXNet's RecordIO"),
        ("light.exr", b"\x76\x2f\x31\x01", "OpenEXR"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, content, format):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content + bytes(200))
    (tmp_path / "index.json").write_text("{}")
    for source in tmp_path, tmp_path / name:
        with pytest.raises(pf.DataError, match=rf"not read: {format}.*pf.open\(rows, key="):
            pf.open(source)
