import gzip
import json
import pickle
import shutil
import sys
import zlib

import numpy as np
import pytest
from formats.records.writer import example, framed, labelled, png, write_records
from PIL import Image
from support import assert_same, joined, random_pixels, run_python

import pixfeed as pf
from pixfeed._dataset.dataset import table_of
from pixfeed._util.errors import BadRowError


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def offset_of(rows, row):
    return sum(len(framed(example(each))) for each in rows[:row])


@pytest.mark.parametrize("name", ["a.tfrecords", "no-extension"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_same_rows_whatever_the_name_and_compression(tmp_path, pixels, name, pack):
    path = write_records(tmp_path / name, labelled(pixels))
    path.write_bytes(pack(path.read_bytes()))
    assert_same(pf.open(path)[:], {"image": pixels, "label": np.arange(50)})
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_cut_off_stream_is_refused(tmp_path, pixels, pack):
    path = write_records(tmp_path / "a", labelled(pixels))
    path.write_bytes(pack(path.read_bytes())[:-3])
    with pytest.raises(pf.DataError, match=f"{path} is cut off"):
        pf.open(path)


@pytest.mark.parametrize("start", [b"\x78\x9c", b"\x80\x02", b"\x80\x04", b"BM", b"\x1f\x8b\x08"])
def test_a_length_that_looks_like_a_signature(tmp_path, start):
    def record(padding):
        return example({"image": png(random_pixels(4, 4, 3)), "padding": bytes(padding)})

    length = int.from_bytes(start, "little")
    (tmp_path / "a").write_bytes(framed(record(2 * length - len(record(length)))))
    assert (tmp_path / "a").read_bytes().startswith(start)
    assert len(pf.open(tmp_path / "a")) == 1


@pytest.mark.parametrize("row", [0, 7, 49])
@pytest.mark.parametrize("where", ["image", "label", "checksum"])
def test_a_flipped_byte_spoils_its_row_alone(tmp_path, pixels, row, where):
    rows = labelled(pixels)
    path = write_records(tmp_path / "a", rows)
    flip(path, offset_of(rows, row + 1) - {"image": 100, "label": 5, "checksum": 1}[where])
    data, others = pf.open(path), np.delete(np.arange(50), row)
    with pytest.raises(BadRowError, match=f"offset {offset_of(rows, row)} of {path}.*checksum"):
        data[[1, row]]
    assert_same(data[others], {"image": pixels[others], "label": others})
    with pytest.raises(pf.DataError, match=f"offset {offset_of(rows, row)} of {path}"):
        pf.open(path, fields=["label"])


@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("byte", [0, 6, 9])
def test_a_flipped_byte_in_a_header(tmp_path, pixels, row, byte):
    rows = labelled(pixels)
    path = write_records(tmp_path / "a", rows)
    flip(path, offset_of(rows, row) + byte)
    with pytest.raises(pf.DataError, match=f"offset {offset_of(rows, row)} of {path}.*header"):
        pf.open(path)


@pytest.mark.parametrize("left", [3, 12, 100])
def test_a_cut_off_file(tmp_path, pixels, left):
    rows = labelled(pixels)
    path = write_records(tmp_path / "a", rows)
    path.write_bytes(path.read_bytes()[: offset_of(rows, 9) + left])
    with pytest.raises(pf.DataError, match=f"offset {offset_of(rows, 9)} of {path}.*cut off"):
        pf.open(path)


def test_records_that_are_not_examples(tmp_path, pixels):
    (tmp_path / "a").write_bytes(framed(png(pixels[0])) * 3)
    with pytest.raises(pf.DataError, match="not a tf.train.Example"):
        pf.open(tmp_path / "a")


def test_records_larger_than_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr("pixfeed._formats.records.scan._BLOCK", 500)
    images = random_pixels(4, 300, 300, 3)
    data = pf.open(write_records(tmp_path / "a", labelled(images)))
    assert_same(data[:], {"image": images, "label": np.arange(4)})


def test_the_index_is_kept_until_the_file_changes(tmp_path, pixels, monkeypatch):
    path = write_records(tmp_path / "a", labelled(pixels))
    first = pf.open(path)
    with monkeypatch.context() as patch:
        patch.setattr("pixfeed._formats.records.scan._scan", None)
        assert_same(pf.open(path)[:], first[:])
    assert_same(pickle.loads(pickle.dumps(first))[:], first[:])
    (tmp_path / "copy").mkdir()
    fingerprint = first.fingerprint
    assert pf.open(shutil.copy(path, tmp_path / "copy")).fingerprint == fingerprint
    write_records(path, labelled(pixels[::-1], start=5))
    assert pf.open(path)[0]["label"] == 5
    assert pf.open(path).fingerprint != fingerprint


class TestFields:
    def test_simple_features_keep_their_names(self, tmp_path, pixels):
        vectors = np.random.default_rng(0).random((50, 40), np.float32)
        rows = [
            {
                "image/encoded": png(pixels[i]),
                "image/class/label": i,
                "text": f"größe {i}",
                "weight": i / 4,
                "point": [i, -i],
                "embedding": vectors[i],
                "boxes": [0.5] * (i % 3),
                "blob": b"\xff\0",
                "sketch": png(pixels[-i]),
            }
            for i in range(50)
        ]
        batch = pf.open(write_records(tmp_path / "a", rows, packed=False, key_first=False))[:]
        assert batch.pop("caption") == [f"größe {i}" for i in range(50)]
        counts = np.arange(50)
        expected = {"image": pixels, "label": counts, "weight": np.float32(counts / 4)}
        expected |= {"point": np.c_[counts, -counts], "embedding": vectors}
        assert_same(batch, expected | {"sketch": pixels[-counts]})
        boxes = pf.open(tmp_path / "a", fields=["image", "boxes"])[:3]["boxes"]
        assert boxes == ["", "[0.5]", "[0.5, 0.5]"]

    def test_unusual_keys_are_listed_and_can_be_chosen(self, tmp_path, pixels):
        row = {"photo": png(pixels[0]), "kind": 3, "label": 1}
        assert np.array_equal(pf.open(write_records(tmp_path / "b", [row]))[0]["image"], pixels[0])
        path = write_records(tmp_path / "a", [row | {"sketch": png(pixels[1])}])
        with pytest.raises(pf.DataError, match="image=.*'kind', 'label', 'photo'"):
            pf.open(path)
        with pytest.raises(pf.DataError, match="no key 'sort'.*'kind'"):
            pf.open(path, image="photo", label="sort")
        row = pf.open(path, image="photo", label="kind", fields=["image", "label"])[0]
        assert_same(row, {"image": pixels[0], "label": np.int64(3)})

    @pytest.mark.parametrize("length", [3, 100])
    def test_label_vectors_are_floats(self, tmp_path, pixels, length):
        labels = np.eye(length, dtype=np.int64)[:3]
        rows = [{"image": png(pixels[0]), "label": each} for each in labels]
        found = pf.open(write_records(tmp_path / "a", rows))[:]["label"]
        np.testing.assert_array_equal(found, labels.astype(np.float32), strict=True)

    @pytest.mark.parametrize("lacking", [slice(45, 46), slice(45)])
    def test_a_label_that_some_records_lack(self, tmp_path, pixels, lacking):
        rows = labelled(pixels)
        for row in rows[lacking]:
            del row["label"]
        path = write_records(tmp_path / "a", rows)
        with pytest.raises(pf.DataError, match=f"'label'.*offset {offset_of(rows, 45)}.*fields="):
            pf.open(path)
        assert list(pf.open(path, fields=["image"]).fields) == ["image"]

    def test_a_missing_caption_is_empty_and_a_missing_image_is_a_bad_row(self, tmp_path, pixels):
        rows = labelled(pixels)
        rows[45]["caption"] = "the only one"
        del rows[3]["image"]
        data = pf.open(write_records(tmp_path / "a", rows))
        assert data[44:47]["caption"] == ["", "the only one", ""]
        with pytest.raises(BadRowError, match=f"'image'.*offset {offset_of(rows, 3)}.*missing"):
            data[3]

    def test_class_names_get_the_same_label_in_every_split(self, tmp_path, pixels):
        for split, names in ("train", ["dog", "ant", "cat"]), ("val", ["dog", "cat"]):
            rows = [{"image": png(pixels[0]), "label": name} for name in names]
            write_records(tmp_path / f"{split}.tfrecord", rows)
        data = pf.open(tmp_path, split="valid")
        assert (data[:]["label"].tolist(), data.classes) == ([2, 1], ["ant", "cat", "dog"])


class TestRawPixels:
    @pytest.mark.parametrize(
        "layout",
        [
            {"height": 6, "width": 9, "depth": 3},
            {"image/height": 6, "image/width": 9},
            {"shape": [6, 9, 3]},
        ],
    )
    @pytest.mark.parametrize("store", [np.ndarray.tobytes, np.array])
    def test_layouts(self, tmp_path, pixels, layout, store):
        pixels[0, 0, 0] = 0xFF, 0xD8, 0xFF  # as a JPEG starts
        rows = [{"image_raw": store(each)} | layout for each in pixels]
        data = pf.open(write_records(tmp_path / "a", rows))
        assert_same(data[::-1], {"image": pixels[::-1]})

    def test_floats_stay_floats(self, tmp_path, pixels):
        floats = np.float32(pixels / 255)
        rows = [{"image": each, "shape": [6, 9, 3]} for each in floats]
        assert_same(pf.open(write_records(tmp_path / "a", rows))[:], {"image": floats})

    def test_channels_first(self, tmp_path):
        for height, axes in (6, None), (3, "NCHW"):
            planes = random_pixels(5, 3, 7, height)
            rows = [{"data": each.tobytes(), "shape": list(each.shape)} for each in planes]
            data = pf.open(write_records(tmp_path / str(height), rows), axes=axes)
            assert_same(data[:], {"image": planes.transpose(0, 2, 3, 1)})
        with pytest.raises(pf.DataError, match="ambiguous.*axes="):
            pf.open(tmp_path / "3")

    def test_sizes_that_differ(self, tmp_path):
        images = [random_pixels(*shape, 3) for shape in [(4, 6), (6, 4), (5, 5)]]
        rows = [{"image": p.tobytes(), "height": len(p), "width": p.shape[1]} for p in images]
        data = pf.open(write_records(tmp_path / "a", rows))
        assert data.fields["image"].shape == (None, None, 3)
        for i, image in enumerate(images):
            assert_same(data[i], {"image": image})
        with pytest.raises(pf.DataError, match="6x4.*4x6.*resize"):
            data[:2]
        resized = [np.asarray(Image.fromarray(each).resize((3, 3), Image.BOX)) for each in images]
        assert_same(data.resize(3, crop="stretch", filter="box")[:], {"image": np.array(resized)})

    @pytest.mark.parametrize(
        ("layout", "message"),
        [
            ({}, "nothing gives its shape.*height"),
            ({"height": 4, "width": 4}, "64 bytes.*depth"),  # RGBA, or float32
            ({"height": 2**40, "width": 2**40, "depth": 3}, "64 bytes"),
            ({"height": -8, "width": -8}, "64 bytes"),
        ],
    )
    def test_nothing_is_guessed(self, tmp_path, layout, message):
        path = write_records(tmp_path / "a", [{"image": bytes(64)} | layout])
        with pytest.raises(pf.DataError, match=message):
            pf.open(path)

    @pytest.mark.parametrize("bad", [{"image": [1] * 24}, {"image": [256] * 25}, {"height": 2**50}])
    def test_a_row_that_belies_its_shape_or_type(self, tmp_path, bad):
        good = {"image": [1] * 25, "height": 5, "width": 5}
        data = pf.open(write_records(tmp_path / "a", [good, good | bad]))
        assert data[0]["image"].shape == (5, 5, 1)
        with pytest.raises(BadRowError, match=f"offset {offset_of([good], 1)} "):
            data[1]

    def test_a_mask_flips_with_its_image(self, tmp_path, pixels):
        masks, layout = pixels[..., :1] % 5, {"height": 6, "width": 9, "depth": 3}
        rows = [
            {"image": image.tobytes(), "mask": mask.tobytes(), "groups": 1} | layout
            for image, mask in zip(pixels, masks, strict=True)
        ]
        data = pf.open(write_records(tmp_path / "a", rows))
        batch = pf.Loader(data, 50, shuffle=False, transforms=[pf.Flip(1), pf.Normalize()]).at(0)
        np.testing.assert_array_equal(batch["mask"], masks[:, :, ::-1], strict=True)
        assert batch["groups"].shape == (50,)


class TestShards:
    def write(self, folder, pixels, name, count=5):
        rows = labelled(pixels)
        return [
            write_records(folder / f"{name}-{i:05}-of-{count:05}", rows[10 * i : 10 * i + 10])
            for i in range(count)
        ]

    def test_empty_and_compressed_shards_among_plain_ones(self, tmp_path, pixels):
        paths = self.write(tmp_path, pixels, "train", 8)
        for i, pack in (
            (1, gzip.compress),
            (2, zlib.compress),
            (5, gzip.compress),
            (6, zlib.compress),
        ):
            paths[i].write_bytes(pack(paths[i].read_bytes()))
        batch = joined(pf.Loader(pf.open(tmp_path), 16))
        np.testing.assert_array_equal(batch["image"], pixels[batch["label"]])
        assert sorted(batch["label"]) == list(range(50))

    def test_a_folder_must_be_complete_but_a_shard_opens_alone(self, tmp_path, pixels):
        paths = self.write(tmp_path, pixels, "train")
        paths[3].unlink()
        with pytest.raises(pf.DataError, match="train-00003-of-00005 is missing"):
            pf.open(tmp_path)
        assert pf.open(paths[4])[0]["label"] == 40
        assert len(pf.open(tmp_path / "train-*")) == 40

    def test_splits(self, tmp_path, pixels):
        for count, name in enumerate(["train", "validation", "test", "test_hard", "extra"], 1):
            self.write(tmp_path, pixels, name, count)
        with pytest.raises(pf.DataError, match="'extra', 'test', 'test_hard', 'train', 'valid'"):
            pf.open(tmp_path)
        splits = "train", "val", "test", "test_hard", "extra"
        assert [len(pf.open(tmp_path, split)) for split in splits] == [10, 20, 30, 40, 50]

    def test_split_folders(self, tmp_path, pixels):
        self.write(tmp_path / "train", pixels, "part", 2)
        self.write(tmp_path / "test", pixels, "part", 1)
        assert [len(pf.open(tmp_path, split)) for split in ("train", "test")] == [20, 10]

    def test_two_versions_are_not_joined(self, tmp_path, pixels):
        for version in "1.0.0", "2.0.0":
            self.write(tmp_path / version, pixels, "set-train.tfrecord")
        with pytest.raises(pf.DataError, match="several datasets.*1.0.0.*2.0.0"):
            pf.open(tmp_path)

    def test_a_packed_twin_and_a_tensorboard_log_add_no_rows(self, tmp_path, pixels):
        path = write_records(tmp_path / "a.tfrecord", labelled(pixels))
        (tmp_path / "a.tfrecord.gz").write_bytes(gzip.compress(path.read_bytes()))
        (tmp_path / "events.out.tfevents.1.host").write_bytes(framed(b"\x09" + bytes(8)))
        assert len(pf.open(tmp_path)) == 50

    @pytest.mark.skipif(sys.platform == "win32", reason="no resource limits")
    def test_a_thousand_shards_with_few_open_files(self, tmp_path, pixels):
        image = png(pixels[0, :2, :2])
        for i in range(1000):
            write_records(tmp_path / f"s-{i:05}-of-01000", [{"image": image, "label": i}])
        code = """
            import resource, sys
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            import pixfeed as pf
            batches = pf.Loader(pf.open(sys.argv[1]), 500)
            print(sorted(x for batch in batches for x in batch["label"]) == list(range(1000)))
        """
        assert run_python(code, tmp_path).strip() == "True"


class TestTfds:
    PRESENT = json.dumps(
        {
            "pythonClassName": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
            "featuresDict": {
                "features": {
                    "image": {
                        "tensor": {
                            "shape": {"dimensions": ["6", "9", "3"]},
                            "dtype": "uint16",
                            "encoding": "bytes",
                        }
                    },
                    "label": {"classLabel": {"numClasses": "3"}},
                }
            },
        }
    )
    OLD = json.dumps(
        {
            "type": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
            "content": {
                "image": {"type": "Tensor", "content": {"shape": [6, 9, 3], "dtype": "uint16"}},
                "label": {"type": "ClassLabel", "content": {"num_classes": 3}},
            },
        }
    )

    def write(self, folder, pixels, features=PRESENT, declared=50):
        rows = [{"image": p.astype("<u2").tobytes(), "label": i % 3} for i, p in enumerate(pixels)]
        write_records(folder / "my_test_set-train.tfrecord-00000-of-00001", rows)
        write_records(folder / "my_test_set-unlabelled.tfrecord-00000-of-00001", rows[:4])
        (folder / "features.json").write_text(features)
        (folder / "label.labels.txt").write_text("rock\npaper\nsharp scissors\n")
        splits = [{"name": "train", "shardLengths": [str(declared)]}]
        (folder / "dataset_info.json").write_text(json.dumps({"splits": splits}))

    @pytest.mark.parametrize("features", [PRESENT, OLD], ids=["present", "old"])
    def test_splits_classes_and_layout(self, tmp_path, pixels, features):
        self.write(tmp_path / "set" / "1.0.0", pixels, features)
        data = pf.open(tmp_path, "train")
        assert data.classes == ["rock", "paper", "sharp scissors"]
        assert_same(data[:], {"image": pixels.astype(np.uint16), "label": np.arange(50) % 3})
        assert len(pf.open(tmp_path, "unlabelled")) == 4
        with pytest.raises(pf.DataError, match="has the splits 'train', 'unlabelled'"):
            pf.open(tmp_path)

    def test_rows_that_are_missing(self, tmp_path, pixels):
        self.write(tmp_path, pixels, declared=51)
        with pytest.raises(pf.DataError, match="declares 51 rows.*hold 50"):
            pf.open(tmp_path, "train")

    @pytest.mark.parametrize("features", ["{", "[1]", '{"featuresDict": 3}'])
    def test_damaged_metadata(self, tmp_path, pixels, features):
        self.write(tmp_path, pixels, features)
        with pytest.raises(pf.DataError, match="features.json is not as TFDS"):
            pf.open(tmp_path, "train")


class TestProgan:
    @pytest.fixture
    def levels(self, tmp_path):
        levels = {r: random_pixels(6, 3, 2**r, 2**r, seed=r) for r in (2, 3, 4)}
        for r, planes in levels.items():
            rows = [{"shape": list(each.shape), "data": each.tobytes()} for each in planes]
            write_records(tmp_path / f"set-r{r:02}.tfrecords", rows)
        self.write_labels(tmp_path, 6)
        return {r: planes.transpose(0, 2, 3, 1) for r, planes in levels.items()}

    def write_labels(self, folder, rows):
        with (folder / "set-rxx.labels").open("wb") as stream:
            np.save(stream, np.eye(rows, dtype=np.float32))

    def test_every_level_and_the_labels(self, tmp_path, levels, cache_folder):
        data = pf.open(tmp_path)
        assert_same(data[:], {"image": levels[4], "label": np.eye(6, dtype=np.float32)})
        lower = table_of(data).columns["image"].lower_levels()
        for level, r in zip(lower, (3, 2), strict=True):
            np.testing.assert_array_equal(level.read(np.arange(6)), levels[r])
        assert not list(cache_folder.iterdir())  # nothing was scanned
        np.testing.assert_array_equal(
            pf.open(tmp_path / "set-r02.tfrecords")[:]["image"], levels[2]
        )

    def test_labels_of_another_length(self, tmp_path, levels):
        self.write_labels(tmp_path, 7)
        with pytest.raises(pf.DataError, match="6 images.*set-rxx.labels has 7"):
            pf.open(tmp_path)

    @pytest.mark.parametrize(("cut", "message"), [(0, "6 records.*r03.* has 5"), (9, "cut off")])
    def test_a_short_level(self, tmp_path, levels, cut, message):
        path = tmp_path / "set-r03.tfrecords"
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 6 * 5 - cut])
        with pytest.raises(pf.DataError, match=message):
            pf.open(tmp_path)

    @pytest.mark.parametrize("byte", [1, 9, 200])
    def test_a_flipped_byte(self, tmp_path, levels, byte):
        path = tmp_path / "set-r04.tfrecords"
        data_offset = path.stat().st_size // 6 * 4
        flip(path, data_offset + byte)
        with pytest.raises(pf.DataError, match=f"offset {data_offset} of {path}"):
            pf.open(tmp_path)[4]


def test_a_malformed_label_spoils_its_row(tmp_path, pixels):
    payloads = [example(row) for row in labelled(pixels[:3])]
    assert payloads[2].endswith(b"\2")
    payloads[2] = payloads[2][:-1] + b"\x82"  # a number without an end
    (tmp_path / "a.tfrecord").write_bytes(b"".join(map(framed, payloads)))
    data = pf.open(tmp_path / "a.tfrecord")
    assert data[:2]["label"].tolist() == [0, 1]
    with pytest.raises(pf.DataError, match="not a tf.train.Example"):
        data[2]
