"""Resized pixels against Pillow's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import random_pixels

import pixfeed as pf

FILTERS = ["box", "bilinear", "bicubic", "lanczos", "nearest"]


def resized(pixels, size, crop="stretch", filter="lanczos"):
    return pf.open(pixels[None], axes="NHWC").resize(size, crop, filter)[0]["image"]


def by_pillow(pixels, size, box=None, filter="lanczos"):
    def resize(plane):
        image = Image.fromarray(plane).crop(box)
        return np.asarray(image.resize(size[::-1], Image.Resampling[filter.upper()]))

    if pixels.dtype == np.uint8 and pixels.shape[2] in (3, 4):
        return resize(pixels)
    return np.stack([resize(plane) for plane in pixels.transpose(2, 0, 1)], axis=2)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@st.composite
def cases(draw):
    sides = st.integers(1, 12) | st.integers(28, 36) | st.integers(1, 150)
    height, width = draw(sides), draw(sides)
    left, top, right, bottom = draw(st.tuples(*[st.integers(0, 5)] * 4))
    shape = top + height + bottom, left + width + right, draw(st.sampled_from([1, 2, 3, 4, 5, 17]))
    size = draw(sides | st.just(height)), draw(sides | st.just(width))
    return shape, size, (left, top, left + width, top + height)


@pytest.mark.parametrize("filter", FILTERS)
@settings(max_examples=200)
@given(cases(), st.booleans())
def test_bytes_equal_pillows(filter, case, harsh):
    shape, size, box = case
    pixels = random_pixels(*shape)
    pixels = pixels // 128 * 255 if harsh else pixels  # overshoots at both ends
    assert_equal(resized(pixels, size, box, filter), by_pillow(pixels, size, box, filter))


@given(cases(), st.sampled_from(FILTERS))
def test_floats_equal_pillows(case, filter):
    shape, size, box = case
    pixels = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = by_pillow(pixels, size, box, filter)
    assert_equal(resized(pixels, size, box, filter), expected)
    doubles = resized(pixels.astype(np.float64), size, box, filter)
    assert doubles.dtype == np.float64
    np.testing.assert_allclose(doubles, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        *[((60, 40), (height, 30)) for height in (39, 40, 41)],  # twice the rows lost as columns
        *[((60, 40), (height, 70)) for height in (59, 60, 61)],
        *[((height, 5), (height - 1, 4)) for height in (500, 501)],  # a hundred times as high
        ((3000, 3), (7, 40)),
        ((3, 3000), (40, 7)),
        ((700, 900), (1, 1)),
        ((1, 1), (300, 200)),
    ],
)
def test_passes_come_in_pillows_order(shape, size):
    for pixels in random_pixels(*shape, 3), random_pixels(*shape, 1).astype(np.float32):
        assert_equal(resized(pixels, size), by_pillow(pixels, size))


@pytest.mark.parametrize("filter", FILTERS[:4])
def test_stripes_are_antialiased(filter):
    stripes = np.zeros((192, 192, 3), np.uint8)
    stripes[:, ::2] = 255
    for pixels in stripes, stripes.swapaxes(0, 1):
        found = resized(pixels, 64, filter=filter)
        assert_equal(found, by_pillow(pixels, (64, 64), filter=filter))
        assert 85 <= found.min() <= found.max() <= 170


def test_hidden_colours_do_not_leak():
    pixels = random_pixels(40, 40, 4)
    pixels[..., 3] = 0
    pixels[10:30, 10:30] = 255, 0, 0, 255
    found = resized(pixels, 17)
    assert found[..., 0].any()
    assert not found[..., 1:3].any()


@pytest.mark.parametrize("size", [(512, 256), (301, 256)])
def test_every_colour_under_every_alpha(size):
    colour, alpha = np.indices((256, 256), np.uint8)
    pixels = np.stack([colour, colour[::-1], colour ^ 85, alpha], axis=2)
    for filter in "box", "lanczos":
        assert_equal(resized(pixels, size, filter=filter), by_pillow(pixels, size, filter=filter))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, ">i4", np.int64, np.float16])
def test_other_dtypes_take_only_the_nearest(dtype):
    pixels = np.random.default_rng(0).integers(-999, 999, (40, 50, 2)).astype(dtype)
    places = by_pillow(np.arange(2000, dtype=np.int32).reshape(40, 50, 1), (9, 70), None, "nearest")
    expected = pixels.reshape(2000, 2)[places[..., 0]]
    np.testing.assert_array_equal(resized(pixels, (9, 70), filter="nearest"), expected)
    with pytest.raises(TypeError, match=f'not {pixels.dtype.name}.*filter="nearest"'):
        pf.open(pixels[None], axes="NHWC").resize(9)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 10**9}, ValueError, "size must be at most"),
        ({"size": 4.0}, TypeError, "whole number"),
        ({"size": "64"}, TypeError, "whole number"),
        ({"size": (4, 4, 3)}, ValueError, r"\(height, width\)"),
        ({"crop": "centre"}, ValueError, "Did you mean 'center'"),
        ({"crop": 4}, TypeError, "a box.*'stretch'"),
        ({"crop": (0, 0, 4)}, TypeError, "a box"),
        ({"crop": (0, 0, 4.5, 4)}, TypeError, "whole number"),
        ({"crop": (-1, 0, 4, 4)}, ValueError, "at least 0"),
        ({"crop": (2, 2, 2, 4)}, ValueError, "is empty"),
        ({"crop": (0, 0, 10, 6)}, ValueError, "9x6.*reaches outside"),
        ({"crop": (0, 0, 9, 7)}, ValueError, "9x6.*reaches outside"),
        ({"crop": "celeba-close"}, ValueError, "9x6.*178x218"),
        ({"crop": "wide", "size": (4, 3)}, ValueError, r"Did you mean \(3, 4\)"),
        ({"crop": "adm", "filter": "nearest"}, ValueError, "its own filters"),
        ({"filter": "cubic"}, ValueError, "Did you mean 'bicubic'"),
        ({"filter": Image.Resampling.BICUBIC}, ValueError, "filter must be one of"),
    ],
)
def test_senseless_arguments(pixels, arguments, error, message):
    with pytest.raises(error, match=message):
        pf.open(pixels).resize(**{"size": 4} | arguments)
