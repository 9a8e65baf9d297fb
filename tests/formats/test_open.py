import io
import os
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

PIXELS, LABELS = random_pixels(12, 8, 10, 3), np.arange(12) // 4
NAMES = [f"{label}/{row:02}.png" for row, label in enumerate(LABELS)]


def write_folder(folder):
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        save_image(folder / name, pixels)
    return folder


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def write_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, pixels in zip(NAMES[::-1], PIXELS[::-1], strict=True):
            archive.writestr(name, png(pixels))


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(write_folder(path.with_name("loose")), "data")


def write_npz(path):
    with open(path, "wb") as out:
        np.savez_compressed(out, images=PIXELS.transpose(0, 3, 1, 2), labels=LABELS.astype("u1"))


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=PIXELS, chunks=(5, 8, 4, 3), compression="gzip")
        file["y"] = LABELS


def write_tfrecord(path):
    tf = pytest.importorskip("tensorflow")
    with tf.io.TFRecordWriter(str(path)) as out:
        for pixels, label in zip(PIXELS, LABELS, strict=True):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(png(pixels))
            example.features.feature["label"].int64_list.value.append(label)
            out.write(example.SerializeToString())


def write_parquet(path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [{"bytes": png(pixels), "path": None} for pixels in PIXELS]
    parquet.write_table(pyarrow.table({"image": images, "label": LABELS}), path)


@pytest.mark.parametrize(
    "write",
    [write_folder, write_zip, write_tar, write_npz, write_hdf5, write_tfrecord, write_parquet],
)
def test_every_container_is_found_by_content_and_gives_the_same_batches(write, tmp_path):
    def run(data):
        transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
        loader = pf.Loader(data, 5, transforms=transforms, channels_first=True)
        return joined([*loader, *loader])

    write(tmp_path / "nameless")
    data, plain = pf.open(tmp_path / "nameless"), pf.open({"image": PIXELS, "label": LABELS})
    assert_same(run(data), run(plain))
    assert_same(run(data.cache()), run(plain))
    assert_same(run(data.resize(6).cache()), run(plain.resize(6)))


@pytest.fixture
def shards(tmp_path):
    for number in range(3):
        np.save(tmp_path / f"part-{number + 8:02}.npy", PIXELS[4 * number : 4 * number + 4])
    return tmp_path


@pytest.mark.parametrize(
    "pattern", ["", "*.npy", "**/part-??.npy", "part-{08..10}.npy", "part-{0*,10}.npy"]
)
def test_patterns(shards, pattern):
    np.testing.assert_array_equal(pf.open(shards / pattern)[:]["image"], PIXELS)


def test_a_list_keeps_its_order(shards):
    data = pf.open([shards / "part-10.npy", str(shards / "part-08.npy")])
    np.testing.assert_array_equal(data[:]["image"], PIXELS[[8, 9, 10, 11, 0, 1, 2, 3]])


def test_a_name_that_looks_like_a_pattern_is_taken_as_it_is(tmp_path, monkeypatch):
    write_folder(tmp_path / "set [1] {a,b}")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(pf.open("~/set [1] {a,b}")) == 12


def test_a_glob_keeps_classes_and_leaves_clutter_out(tmp_path):
    save_image(write_folder(tmp_path) / "__MACOSX" / "a.png", PIXELS[0])
    assert_same(pf.open(tmp_path / "*" / "*.png")[:], {"image": PIXELS, "label": LABELS})


def test_a_circle_of_links_is_walked_once(tmp_path):
    (write_folder(tmp_path) / "0" / "up").symlink_to(tmp_path)
    assert len(pf.open(tmp_path)) == 12


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "absent does not exist"),
        ("*.h5", r"\*\.h5 matches no file"),
        ("part-{08..11}.npy", "part-11.npy does not exist"),
        ("empty", "folder .*empty is empty"),
        ("nothing", "nothing is empty"),
        ("notes.pdf", "holds nothing that pixfeed can read. Give one of these: .*npy"),
    ],
)
def test_what_cannot_be_opened_is_named(shards, name, message):
    (shards / "empty").mkdir()
    (shards / "nothing").touch()
    (shards / "notes.pdf").write_bytes(b"%PDF-1.4")
    with pytest.raises(pf.DataError, match=message):
        pf.open(shards / name)


def test_a_dangling_link_is_not_skipped(tmp_path):
    (write_folder(tmp_path) / "0" / "gone.png").symlink_to(tmp_path / "nowhere")
    with pytest.raises(pf.DataError, match=r"gone\.png"):
        pf.open(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(pf.DataError, match="is a pipe"):
        pf.open(tmp_path / "pipe")


def test_a_url_is_refused_without_repeating_its_password():
    with pytest.raises(pf.DataError, match="knows no ftq://") as caught:
        pf.open("ftq://me:secret@127.0.0.1/{a,b}.zip")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("content", [b"", bytes(1000)])
def test_a_shard_that_is_past_recognition_is_not_skipped(shards, content):
    (shards / "part-09.npy").write_bytes(content)
    with pytest.raises(pf.DataError, match=r"part-09\.npy"):
        pf.open(shards)


def test_two_formats_in_one_folder_need_a_choice(shards):
    write_zip(shards / "more.zip")
    with pytest.raises(pf.DataError, match=r"mixes formats .*more\.zip.*Give the file"):
        pf.open(shards)


def test_an_illustration_does_not_hide_the_data_nor_an_archive_its_contents(tmp_path):
    save_image(tmp_path / "arrays" / "preview.png", PIXELS[0])
    np.save(tmp_path / "arrays" / "data.npy", random_pixels(100, 32, 32, 3))
    assert "100 rows" in repr(pf.open(tmp_path / "arrays"))
    assert "1 other file ignored" in repr(pf.open(tmp_path / "arrays"))
    write_zip(write_folder(tmp_path / "unpacked") / "download.zip")
    assert len(pf.open(tmp_path / "unpacked")) == 12


def test_fields_keeps_the_named_ones(tmp_path):
    data = pf.open(write_folder(tmp_path), fields=["image"])
    assert (list(data.fields), data.classes) == (["image"], None)
    with pytest.raises(pf.DataError, match="no field 'caption'"):
        pf.open(tmp_path, fields=["image", "caption"])


def test_labels_outside_the_declared_classes_ask_for_an_offset(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=LABELS + 1, class_names=["a", "b", "c"])
    with pytest.raises(pf.DataError, match=r"run 1\.\.3.*3 classes \(0\.\.2\).*label_offset=-1"):
        pf.open(tmp_path / "a.npz")
    data = pf.open(tmp_path / "a.npz", label_offset=-1)
    assert (data[:]["label"].tolist(), data.classes) == (LABELS.tolist(), ["a", "b", "c"])
    with pytest.raises(pf.DataError, match=r"run -1\.\.1 after label_offset=-2"):
        pf.open(tmp_path / "a.npz", label_offset=-2)


def test_an_offset_moves_numbered_classes_with_their_labels(tmp_path):
    for name in "01", "02":
        save_image(tmp_path / name / "a.png", PIXELS[0])
    data = pf.open(tmp_path, label_offset=-1)
    assert (data[:]["label"].tolist(), data.classes) == ([0, 1], ["01", "02"])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (3, {}, "source must be a path"),
        ([], {}, "not an empty list"),
        ({}, {}, "needs field names"),
        (PIXELS, {"split": 0}, "split must be"),
        (PIXELS, {"mode": "rgb"}, "Did you mean 'RGB'"),
        (PIXELS, {"fields": []}, "fields is empty"),
        (PIXELS, {"masks": 3}, "list of field names"),
        (PIXELS, {"label_offset": -1}, "no class labels"),
        ("a-{9..1}.npy", {}, "lower number first"),
    ],
)
def test_senseless_arguments_are_named(source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pf.open(source, **options)
