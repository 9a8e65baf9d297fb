"""`pf.Writer`."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import assert_same, random_pixels

import pixfeed as pf

PIXELS, LABELS = random_pixels(10, 8, 6, 3), np.arange(10) % 3
FLOATS = PIXELS / np.float32(127.5) - 1


def read(path):
    """With nothing of pixfeed."""
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return arrays["arr_0"]
    files = zipfile.Path(path).iterdir() if path.suffix == ".zip" else path.iterdir()
    files = sorted((file for file in files if file.name.endswith(".png")), key=str)
    return np.array([np.atleast_3d(Image.open(io.BytesIO(file.read_bytes()))) for file in files])


@pytest.mark.parametrize("name", ["out", "out.zip", "out.npz"])
def test_batches_are_written_in_order_with_their_labels(tmp_path, name):
    with pf.Writer(path := tmp_path / "new" / name) as writer:
        writer.write(FLOATS[:4], LABELS[:4])
        writer.write(FLOATS[4:7].transpose(0, 3, 1, 2), LABELS[4:7].tolist())
        writer.write(PIXELS[7:], LABELS[7:])
    assert np.array_equal(read(path), PIXELS)
    keys = {"image": "arr_0", "label": "arr_1"} if name == "out.npz" else {}
    assert_same(pf.open(path, **keys)[:], {"image": PIXELS, "label": LABELS})
    assert list(path.parent.iterdir()) == [path]

    with pytest.raises(FileExistsError, match="overwrite=True"), pf.Writer(path):
        pass
    with pf.Writer(path, (0, 1), axes="NHW", overwrite=True) as writer:
        writer.write(np.full((3, 5, 5), [[[-0.1]], [[0.25]], [[1.1]]]))
    assert read(path)[:, 0, 0].tolist() == [[0], [64], [255]]


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_a_frameworks_batch(tmp_path, name):
    framework = pytest.importorskip(name)
    images = framework.asarray(FLOATS.transpose(0, 3, 1, 2).copy())
    with pf.Writer(tmp_path / "out.npz") as writer:
        writer.write(images.requires_grad_() if name == "torch" else images, framework.arange(10))
    assert np.array_equal(read(tmp_path / "out.npz"), PIXELS)


def test_memory_does_not_grow_with_the_images(tmp_path):
    batch = random_pixels(16, 64, 64, 3)
    tracemalloc.start()
    try:
        with pf.Writer(tmp_path / "out.npz") as writer:
            for _ in range(100):
                writer.write(batch)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * batch.nbytes


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (FLOATS * [[[[1]]], *[[[[np.nan]]]] * 9], None, "Image 11 has NaN"),
        (FLOATS[0], None, "axes="),
        (FLOATS[:, :3, :3], None, "axes="),
        (FLOATS[:, :5], None, "one shape"),
        (FLOATS, LABELS, "every batch"),
        (PIXELS.astype(int), None, "floats or uint8"),
    ],
)
def test_after_an_error_nothing_is_left(tmp_path, images, labels, message):
    def run():
        with pf.Writer(tmp_path / "out.npz") as writer:
            writer.write(FLOATS)
            writer.write(images, labels)

    with pytest.raises((ValueError, TypeError), match=message):
        run()
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize(
    ("images", "ends", "message"),
    [
        (PIXELS / 255, (-1, 1), "darker half"),
        (FLOATS, (0, 1), "far outside"),
        (PIXELS / 1, (-1, 1), "far outside"),
    ],
)
def test_floats_of_another_range_get_a_warning(tmp_path, images, ends, message, recwarn):
    with pf.Writer(tmp_path / "right.npz") as writer:
        writer.write(1.1 * FLOATS)
    assert not recwarn
    with pytest.warns(pf.DataWarning, match=message), pf.Writer(tmp_path / "a.npz", ends) as writer:
        writer.write(images)
    assert len(read(tmp_path / "a.npz")) == len(images)
