import itertools

import numpy as np
import pytest
from support import joined, random_pixels

import pixfeed as pf


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">i2", "f2", ">f4", "f8", "?"])
def test_an_array_keeps_its_values_and_dtype(pixels, dtype):
    array = pixels.astype(dtype)
    got = pf.open(array)[[3, -1, 3]]["image"]
    np.testing.assert_array_equal(got, array[[3, -1, 3]])
    assert got.dtype == array.dtype.newbyteorder("=")


@pytest.mark.parametrize(
    ("shape", "row"),
    [
        ((5, 6, 9), (6, 9, 1)),
        ((5, 6, 9, 1), (6, 9, 1)),
        ((5, 3, 6, 9), (6, 9, 3)),
        ((5, 7, 6, 9, 3), (7, 6, 9, 3)),
        ((5, 7, 3, 6, 9), (7, 6, 9, 3)),
    ],
)
def test_a_plain_shape_needs_no_axes(shape, row):
    assert pf.open(random_pixels(*shape)).fields["image"].shape == row


def test_every_order_of_axes():
    clips = random_pixels(4, 2, 5, 6, 3)
    for order in itertools.permutations(range(5)):
        axes = "".join("NTHWC"[i] for i in order)
        data = pf.open(np.ascontiguousarray(clips.transpose(order)), axes=axes)
        np.testing.assert_array_equal(data[:]["image"], clips, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "f4", ">u2"])
@pytest.mark.parametrize("shape", [(9, 3, 45, 37), (9, 2, 4, 99, 7)])
def test_large_reads_of_colour_planes(shape, dtype):
    planes, rows = random_pixels(*shape).astype(dtype), [8, 0, 3, 3, 5]
    np.testing.assert_array_equal(pf.open(planes)[rows]["image"], np.moveaxis(planes[rows], -3, -1))


def test_one_image_is_one_row(pixels):
    np.testing.assert_array_equal(pf.open(pixels[0], axes="HWC")[:]["image"], pixels[:1])
    assert pf.open(pixels[0, ..., 0], axes="HW")[:]["image"].shape == (1, 6, 9, 1)


@pytest.mark.parametrize("shape", [(10, 3, 3, 3), (10, 8, 8, 8), (32, 32, 3), (2, 5, 3, 3, 3)])
def test_an_ambiguous_shape_asks_for_axes(shape):
    with pytest.raises(pf.DataError, match="ambiguous.*axes="):
        pf.open(random_pixels(*shape))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((5, 784)), "not that of images"),
        (np.zeros(()), "not that of images"),
        (np.zeros((0, 8, 8)), "is empty"),
        (np.zeros((5, 8, 8), complex), "not pixels"),
    ],
)
def test_what_is_not_images_is_refused(array, message):
    with pytest.raises(pf.DataError, match=message):
        pf.open(array)


@pytest.mark.parametrize("axes", ["NHW", "NHWW", "NHWX", "NTCH"])
def test_senseless_axes(pixels, axes):
    with pytest.raises(ValueError, match="axes"):
        pf.open(pixels, axes=axes)


def test_floats_are_not_scaled_as_bytes(pixels):
    floats = pixels.astype("f4") / 255
    batch = joined(pf.Loader(pf.open(floats), 50, shuffle=False))
    np.testing.assert_array_equal(batch["image"], floats, strict=True)
    with pytest.raises(ValueError, match="float32"):
        next(iter(pf.Loader(pf.open(floats), 50, transforms=[pf.Normalize()])))


def test_arrays_in_a_dict_are_images_masks_or_plain(pixels):
    ids, points = pixels[..., 0] % 5, np.arange(100.0).reshape(50, 2)
    data = pf.open({"image": pixels, "mask": ids, "points": points})
    batch = joined(pf.Loader(data, 50, shuffle=False, transforms=[pf.Flip(1), pf.Normalize()]))
    np.testing.assert_array_equal(batch["mask"], ids[:, :, ::-1, None], strict=True)
    np.testing.assert_array_equal(batch["points"], points, strict=True)
