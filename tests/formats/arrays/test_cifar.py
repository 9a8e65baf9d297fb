import pickle
import shutil
import tarfile

import numpy as np
import pytest
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._formats.arrays import cifar
from pixfeed._io.compressed import head
from pixfeed._io.files import File

IMAGES = random_pixels(24, 32, 32, 3)
IMAGES[0, 0, :3, 0] = 0, 8, 3  # after label 0, a binary batch starts as an IDX file does
FLAT = IMAGES.transpose(0, 3, 1, 2).reshape(24, -1)
FINE, COARSE = np.arange(24) % 10, np.arange(24) % 3
NAMES, COARSE_NAMES = [f"kind_{i}" for i in range(10)], ["plants", "fish", "people"]
TEN = {f"data_batch_{i + 1}": slice(4 * i, 4 * i + 4) for i in range(5)}
TEN["test_batch"] = slice(20, 24)
HUNDRED = {"train": slice(20), "test": slice(20, 24)}
VERSIONS = "cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary"


def pickled(**content):
    return pickle.dumps({key.encode(): value for key, value in content.items()}, 2)


def batch(rows, **labels):
    lists = {key: values[rows].tolist() for key, values in labels.items()}
    return pickled(filenames=[b"a.png"] * len(FLAT[rows]), data=FLAT[rows], **lists)


def records(rows, *labels):
    return np.column_stack([*labels, FLAT]).astype(np.uint8)[rows].tobytes()


def write(parent, version):
    lines, coarse_lines = ("\n".join([*each, "", ""]).encode() for each in (NAMES, COARSE_NAMES))
    if version == "cifar-10-batches-py":
        files = {name: batch(rows, labels=FINE) for name, rows in TEN.items()}
        files |= {"batches.meta": pickled(label_names=NAMES, num_vis=3072), "readme.html": b"<a>"}
    elif version == "cifar-10-batches-bin":
        files = {f"{name}.bin": records(rows, FINE) for name, rows in TEN.items()}
        files |= {"batches.meta.txt": lines, "readme.html": b"<a>"}
    elif version == "cifar-100-python":
        files = {n: batch(r, fine_labels=FINE, coarse_labels=COARSE) for n, r in HUNDRED.items()}
        files["meta"] = pickled(fine_label_names=NAMES, coarse_label_names=COARSE_NAMES)
        files["file.txt~"] = b""
    else:
        files = {f"{name}.bin": records(rows, COARSE, FINE) for name, rows in HUNDRED.items()}
        files |= {"fine_label_names.txt": lines, "coarse_label_names.txt": coarse_lines}
    (parent / version).mkdir()
    for name, content in files.items():
        (parent / version / name).write_bytes(content)
    return parent / version


def pack(folder, mode="w:gz"):
    path = folder.with_name(f"{folder.name}.tar.gz")
    with tarfile.open(path, mode) as archive:
        for file in sorted(folder.iterdir(), reverse=True):
            archive.add(file, f"{folder.name}/{file.name}")
    return path


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("form", ["unpacked", "packed", "both"])
def test_every_version_gives_the_same_rows(tmp_path, version, form):
    folder = write(tmp_path, version)
    source = folder if form == "unpacked" else pack(folder)
    if form == "packed":
        shutil.rmtree(folder)
    source = tmp_path if form == "both" else source
    for split, rows in HUNDRED.items():
        data = pf.open(source, split)
        expected = {"image": IMAGES[rows], "label": FINE[rows]}
        expected |= {"coarse_labels": COARSE[rows]} if "100" in version else {}
        assert_same(data[:], expected)
        assert_same(pickle.loads(pickle.dumps(data))[:], expected)
        assert data.classes == NAMES
        shuffled = joined(pf.Loader(data, 8))
        np.testing.assert_array_equal(shuffled["image"], IMAGES[rows][shuffled["index"]])
    with pytest.raises(pf.DataError, match="splits 'test', 'train'"):
        pf.open(source)


@pytest.mark.parametrize("version", VERSIONS[2:])
def test_coarse_labels_have_their_own_names(tmp_path, version):
    data = pf.open(write(tmp_path, version), "test", label="coarse_labels")
    np.testing.assert_array_equal(data[:]["label"], COARSE[20:])
    assert data.classes == COARSE_NAMES


@pytest.mark.parametrize("version", VERSIONS[:2])
def test_one_batch_opens_alone_and_a_cut_one_is_named(tmp_path, version):
    [path] = write(tmp_path, version).glob("data_batch_2*")
    assert_same(pf.open(path)[:], {"image": IMAGES[4:8], "label": FINE[4:8]})
    assert pf.open(path).classes == NAMES
    for kept in -10, 0:
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(pf.DataError, match="data_batch_2.* is cut off"):
            pf.open(tmp_path, "train")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_cut_archive_is_named(tmp_path, mode):
    path = pack(write(tmp_path, VERSIONS[1]), mode)
    kept = 50_000
    if mode == "w":  # between two members
        with tarfile.open(path) as archive:
            kept = archive.getmember(f"{VERSIONS[1]}/data_batch_1.bin").offset
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(pf.DataError, match="tar.gz is cut off"):
        pf.open(path, "train")


def test_two_sets_in_one_folder(tmp_path):
    write(tmp_path, VERSIONS[0]), write(tmp_path, VERSIONS[2])
    with pytest.raises(pf.DataError, match="more than one CIFAR"):
        pf.open(tmp_path, "train")


def test_images_packed_under_cifars_name_are_not_its_batches(tmp_path):
    save_image(tmp_path / VERSIONS[0] / "a.png", IMAGES[0])
    file = File.at(pack(tmp_path / VERSIONS[0]))
    assert not cifar.recognises(head(file), file)


def test_the_name_of_a_class_is_a_whole_line(tmp_path):
    folder, names = write(tmp_path, "cifar-10-batches-bin"), ["pickup truck", *NAMES[1:]]
    (folder / "batches.meta.txt").write_text("\r\n".join(names))
    assert pf.open(folder, "test").classes == names
