"""Resizing whatever a dataset holds."""

import pickle

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

LANCZOS = Image.Resampling.LANCZOS


def by_pillow(images, size):
    """Stretches (..., H, W, 1 or 3)."""
    if images.ndim > 3:
        return np.stack([by_pillow(each, size) for each in images])
    image = Image.fromarray(images.squeeze()).resize((size, size), LANCZOS)
    return np.asarray(image).reshape(size, size, -1)


@pytest.fixture
def mixed(tmp_path):
    images = [random_pixels(*shape, 3) for shape in [(218, 178), (40, 90), (9, 9), (218, 178)]]
    for i, pixels in enumerate(images):
        save_image(tmp_path / "ab"[i // 2] / f"{i}.png", pixels)
    return pf.open(tmp_path), images


def test_mixed_sizes_through_a_loader(mixed):
    data, images = mixed
    data = pickle.loads(pickle.dumps(data.resize(33, "stretch")))
    assert data.fields["image"].shape == (33, 33, 3)
    epoch = joined(pf.Loader(data, 3, threads=3))
    expected = np.stack([by_pillow(images[row], 33) for row in epoch["index"]])
    np.testing.assert_array_equal(epoch["image"], expected)
    np.testing.assert_array_equal(epoch["label"], epoch["index"] // 2)
    assert data[[]]["image"].shape == (0, 33, 33, 3)


@pytest.mark.parametrize("crop", ["celeba-close", (0, 0, 50, 50), "wide"])
def test_an_image_that_does_not_fit_is_named(mixed, crop):
    data = mixed[0].resize(32, crop).resize(8)
    assert data[[0, 3]]["image"].shape == (2, 8, 8, 3)
    with pytest.raises(pf.DataError, match=r"1\.png is 90x40, but.*Give"):
        data[[3, 0, 1, 2]]


def test_runs_of_one_size_keep_their_order(tmp_path):
    sides = [9, 9, 300, 9, 200, 10, 10]
    images = [random_pixels(side, side, 3, seed=i) for i, side in enumerate(sides)]
    for i, pixels in enumerate(images):
        save_image(tmp_path / f"{i}.png", pixels)
    rows = [0, 1, 2, 3, *[4] * 20, 5, 6, 2, 2]
    found = pf.open(tmp_path).resize(12)[rows]["image"]
    np.testing.assert_array_equal(found, [by_pillow(images[row], 12) for row in rows])


def test_masks_in_files_gain_no_ids(tmp_path):
    ids = np.array([0, 7, 200], np.uint8)[random_pixels(50, 70, 1) % 3]
    save_image(tmp_path / "images" / "a.png", random_pixels(50, 70, 3))
    save_image(tmp_path / "masks" / "a.png", ids)
    data = pf.open({"image": tmp_path / "images", "mask": tmp_path / "masks"})
    centres = np.arange(2, 50, 5)
    np.testing.assert_array_equal(data.resize(10)[0]["mask"], ids[centres][:, 10 + centres])


def test_photographs(real):
    files = sorted((real / "imagenet-photos").rglob("*.JPEG"))
    found = pf.open(real / "imagenet-photos").resize(256, "stretch", "bicubic")[::8]["image"]
    for file, pixels in zip(files[::8], found, strict=True):
        image = Image.open(file).convert("RGB").resize((256, 256), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(pixels, image, err_msg=file.name)


LAYOUTS = {
    "plain": lambda x: x,
    "fortran": np.asfortranarray,
    "planes": lambda x: np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1),
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "upside down": lambda x: np.flip(np.flip(x, -3).copy(), -3),
    "gaps": lambda x: x.repeat(2, axis=-2)[..., ::2, :],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [(40, 120, 110, 3), (3, 400, 350, 1), (3, 230, 210, 3), (3, 5, 9, 8, 1), (2, 3, 130, 120, 3)],
)
def test_arrays_and_clips_of_any_strides(layout, shape):
    pixels = random_pixels(*shape)
    data = pf.open(LAYOUTS[layout](pixels), axes="NHWC" if len(shape) == 4 else "NTHWC")
    rows = [*reversed(range(len(pixels))), 1]
    found = data.resize(40, "stretch")[rows]["image"]
    np.testing.assert_array_equal(found, by_pillow(pixels[rows], 40))


@pytest.mark.parametrize("dtype", ["u1", "<f4", ">f4"])
def test_a_read_only_file(tmp_path, dtype):
    pixels = random_pixels(2, 400, 340, 1)
    np.save(tmp_path / "a.npy", pixels.astype(dtype))
    found = pf.open(tmp_path / "a.npy").resize(50, "stretch")[:]["image"]
    np.testing.assert_array_equal(found, by_pillow(pixels.astype(dtype[-2:]), 50))


def test_resizing_twice_rounds_twice(pixels):
    data = pf.open(pixels).select([7, 2]).resize(20, "stretch").resize(5)
    np.testing.assert_array_equal(data[:]["image"], by_pillow(by_pillow(pixels[[7, 2]], 20), 5))


@pytest.mark.parametrize("dtype", [np.uint16, np.int64])
@pytest.mark.parametrize(
    "crop", ["center", "stretch", "adm", "celeba-close", "celeba-resize", (3, 50, 170, 160)]
)
def test_a_mask_moves_with_its_image(crop, dtype):
    places = np.indices((218, 178)).transpose(1, 2, 0)[None]  # each pixel holds its y and x
    sources = {"image": places.astype(np.float32), "mask": (places * 100).astype(dtype)}
    data = pf.open(sources, axes="NHWC").resize(19, crop)
    batch = next(iter(pf.Loader(data, 1, transforms=[pf.Flip(p=1)])))
    assert batch["mask"].dtype == dtype
    assert not (batch["mask"] % 100).any()
    inner = np.s_[:, 3:-3, 3:-3]  # where the filter gives the place of a pixel's centre
    assert np.abs(batch["mask"] / 100 - batch["image"])[inner].max() < 1.2


def test_the_fingerprint_covers_the_resizing(pixels):
    data = pf.open(pixels)
    ways = [(4,), (5,), ((4, 5),), ((5, 4),), (4, "stretch"), (4, "center", "box")]
    ways += [(4, (0, 0, 5, 5)), (4, (1, 0, 6, 5))]
    others = [data, data.resize(5).resize(4), pf.open(~pixels).resize(4)]
    prints = [each.fingerprint for each in [*(data.resize(*way) for way in ways), *others]]
    assert len(set(prints)) == len(prints)
    same = data.resize(np.array([4, 4]), [0, 0, 5, 5])
    assert same.fingerprint == prints[6]
    assert_same(same[:], data.resize(4, (0, 0, 5, 5))[:])
