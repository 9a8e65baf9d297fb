"""Which buckets there are, and which one a size takes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pixfeed as pf

sides = st.integers(1, 3000)


def bucket_of(buckets, height, width):
    return tuple(buckets._choose(np.array([[height, width]]))[0].tolist())


def test_the_buckets_of_an_area():
    wide = [(256, 1024), (256, 960), (256, 896), (256, 832), (320, 768), (320, 704), (384, 640)]
    wide += [(448, 576)]
    tall = [size[::-1] for size in reversed(wide)]
    assert pf.Buckets(area=512 * 512).sizes == [*wide, (512, 512), *tall]
    assert pf.Buckets(area=512 * 512, max_aspect=1.5).sizes == [(448, 576), (512, 512), (576, 448)]


@given(sides, sides)
def test_the_aspect_is_the_nearest_in_the_logarithm(height, width):
    buckets = pf.Buckets(area=1024 * 1024, step=32)

    def distance(size):
        return abs(math.log(size[0] / size[1]) - math.log(height / width))

    chosen = bucket_of(buckets, height, width)
    assert chosen in buckets.sizes
    assert distance(chosen) == pytest.approx(min(map(distance, buckets.sizes)), abs=1e-12)


def test_of_one_aspect_the_largest_that_is_filled_wins():
    buckets = pf.Buckets([(64, 64), (16, 16), (32, 32), (16, 32)])
    chosen = [bucket_of(buckets, side, side)[0] for side in (8, 31, 32, 63, 500)]
    assert chosen == [16, 16, 32, 32, 64]


@given(sides, sides)
def test_without_upscaling_a_bucket_is_trimmed_to_the_image(height, width):
    usual = bucket_of(pf.Buckets(area=512 * 512), height, width)
    chosen = bucket_of(pf.Buckets(area=512 * 512, upscale=False), height, width)
    if min(height, width) < 64:
        assert chosen == (0, 0)
    elif height >= usual[0] and width >= usual[1]:
        assert chosen == usual
    else:
        assert np.less_equal(chosen, np.minimum(usual, (height, width))).all()
        assert chosen[0] % 64 == chosen[1] % 64 == 0
        assert 0 < max(chosen) <= 4 * min(chosen)


def test_without_upscaling_examples():
    assert bucket_of(pf.Buckets(area=512 * 512, upscale=False), 375, 500) == (320, 448)
    listed = pf.Buckets([(32, 32), (16, 32)], upscale=False)
    chosen = [bucket_of(listed, *size) for size in [(40, 40), (31, 32), (40, 31)]]
    assert chosen == [(32, 32), (16, 32), (0, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either area="),
        ({"sizes": [(8, 8)], "area": 64}, "either area="),
        ({"sizes": 512 * 512}, "For an area, write area="),
        ({"sizes": (8, 8)}, r"list of \(height, width\)"),
        ({"sizes": []}, r"list of \(height, width\)"),
        ({"sizes": [(8, 0)]}, "at least 1"),
        ({"sizes": [(8, 8)], "step": 8}, "go with area="),
        ({"area": 512}, r"area=512 \* 512"),
        ({"area": 4096, "max_aspect": 0.25}, "at least 1"),
        ({"area": 4096, "upscale": "no"}, "True or False"),
    ],
)
def test_senseless_buckets_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pf.Buckets(**options)
