import io
import json
import zipfile

import numpy as np
import pytest
from encoders import drawn
from support import assert_same

import pixfeed as pf

VALUES = np.abs(np.random.default_rng(0).normal(size=(12, 8, 16, 16))).astype(np.float32)
NAMES = [f"{row // 5:05}/img-mean-std-{row:08}.npy" for row in range(12)]
MEANS, DEVIATIONS = np.split(VALUES.transpose(0, 2, 3, 1), 2, axis=-1)


def saved(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def write_zip(path, labels=None, replaced=()):
    """As EDM2's dataset_tool.py does."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (
            dict(zip(NAMES, map(saved, VALUES), strict=True)) | dict(replaced)
        ).items():
            archive.writestr(name, content)
        archive.writestr("dataset.json", json.dumps({"labels": labels}))
    return path


@pytest.mark.parametrize("unpacked", [False, True])
def test_edm2s_latents_open_as_they_are(tmp_path, unpacked):
    path = write_zip(tmp_path / "sd.zip", [[name, row % 3] for row, name in enumerate(NAMES)])
    if unpacked:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := tmp_path / "sd")
    data = pf.open(path)
    assert_same(data[:], {"image": MEANS, "label": np.arange(12) % 3})
    shift, scale = np.float32([5.81, 3.25, 0.12, -2.15]), 0.5 / np.float32([4.17, 4.62, 3.71, 3.28])
    for each in data, data.cache():
        loader = pf.Loader(each, 12, transforms=[pf.ScaleLatent(scale, shift)], channels_first=True)
        batch = loader.at(0)
        z = drawn(MEANS[batch["index"]], DEVIATIONS[batch["index"]], range(12))
        np.testing.assert_array_equal(batch["image"], ((z - shift) * scale).transpose(0, 3, 1, 2))


def test_without_labels_the_folders_are_no_classes(tmp_path):
    data = pf.open(write_zip(tmp_path / "sd.zip"))
    assert data.fields == {"image": ((16, 16, 4), np.float32)}
    with pytest.raises(ValueError, match="no mirror of it is stored"):
        pf.Loader(data, 2, transforms=[pf.Flip()]).at(0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(VALUES[0])[:-4], "is cut off"),
        (b"", "is cut off or damaged"),
        (saved(VALUES[0].reshape(4, 16, 32)), r"is float32 \(4, 16, 32\), but others"),
        (saved(np.asfortranarray(VALUES[0])), "C-ordered"),
        (saved(np.array([None])), "is object"),
    ],
    ids=["cut", "empty", "shape", "order", "pickle"],
)
def test_a_bad_member_is_a_bad_row(tmp_path, content, message):
    data = pf.open(write_zip(tmp_path / "sd.zip", replaced={NAMES[0]: content}))
    with pytest.raises(pf.DataError, match=f"00000000.npy.*{message}"):
        data[0]
    with pytest.warns(UserWarning, match="Row 0 is replaced"):
        assert 0 not in next(iter(pf.Loader(data, 12, on_error="substitute")))["index"]


@pytest.mark.parametrize("source", ["one", "one/img-mean-std-0.npy", "one.zip"])
def test_a_lone_file_is_one_latent(tmp_path, source):
    (tmp_path / "one").mkdir()
    np.save(tmp_path / "one/img-mean-std-0.npy", VALUES[0])
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr(NAMES[0], saved(VALUES[0]))
    assert_same(pf.open(tmp_path / source)[:], {"image": MEANS[:1]})
