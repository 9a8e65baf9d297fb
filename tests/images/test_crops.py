"""The named crops against their published steps, done with Pillow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import random_pixels

import pixfeed as pf

BOX, BICUBIC, LANCZOS = Image.Resampling.BOX, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
sides = st.integers(1, 200)


def check(pixels, size, crop, expected):
    found = pf.open(pixels[None], axes="NHWC").resize(size, crop)[0]["image"]
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


@given(sides, sides, st.integers(1, 70))
def test_center(height, width, size):
    pixels, side = random_pixels(height, width, 3), min(height, width)
    square = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    check(pixels, size, "center", Image.fromarray(square).resize((size, size), LANCZOS))


@pytest.mark.parametrize(
    ("shape", "size", "box"),
    [
        ((101, 80), (20, 40), (0, 30, 80, 70)),
        ((60, 91), (40, 20), (30, 0, 60, 60)),
        ((50, 90), (30, 40), (11, 0, 78, 50)),  # 66.7 columns
        ((5, 5), (1, 64), (0, 2, 5, 3)),
    ],
)
def test_center_of_another_aspect(shape, size, box):
    pixels = random_pixels(*shape, 3)
    check(pixels, size, "center", Image.fromarray(pixels).crop(box).resize(size[::-1], LANCZOS))


@given(sides, sides, st.integers(1, 40), st.integers(0, 30))
def test_wide(height, width, band, more):
    pixels, side = random_pixels(height, width, 3), band + more
    rows = int(np.round(side * height / width))
    if width < side or rows < band:
        with pytest.raises(ValueError, match='crop="wide" rejects'):
            pf.open(pixels[None], axes="NHWC").resize((band, side), "wide")
        return
    middle = Image.fromarray(pixels[(height - rows) // 2 : (height + rows) // 2])
    canvas = Image.new("RGB", (side, side))
    canvas.paste(middle.resize((side, band), LANCZOS), (0, more // 2))
    check(pixels, (band, side), "wide", canvas)


@given(sides, sides, st.integers(1, 40), st.sampled_from([3, 4]))
def test_adm(height, width, size, channels):
    pixels = random_pixels(height, width, channels)
    image = Image.fromarray(pixels)
    while min(image.size) >= 2 * size:
        image = image.resize((image.width // 2, image.height // 2), BOX)
    scale = size / min(image.size)
    image = image.resize([round(side * scale) for side in image.size], BICUBIC)
    left, top = ((side - size) // 2 for side in image.size)
    check(pixels, size, "adm", image.crop((left, top, left + size, top + size)))


def test_adm_covers_another_aspect():
    pixels = random_pixels(120, 100, 3)
    image = Image.fromarray(pixels).resize((50, 60), BOX).resize((40, 48), BICUBIC)
    check(pixels, (10, 40), "adm", image.crop((0, 19, 40, 29)))


@pytest.mark.parametrize(
    ("crop", "size", "box", "scaled", "kept"),
    [
        ("celeba-close", 64, (19, 39, 159, 179), (64, 64), None),
        ("celeba-close", (30, 50), (19, 39, 159, 179), (50, 30), None),
        ("celeba-resize", 64, None, (64, 78), (0, 7, 64, 71)),
        ("celeba-resize", 128, None, (128, 156), (0, 14, 128, 142)),
        ("celeba-resize", (109, 40), None, (89, 109), (24, 0, 64, 109)),
        ("celeba-progan", 128, (89 - 64, 121 - 64, 89 + 64, 121 + 64), (128, 128), None),
        ("celeba-progan", 32, (25, 57, 153, 185), (32, 32), None),
    ],
)
def test_celeba(crop, size, box, scaled, kept):
    pixels = random_pixels(218, 178, 3)
    check(pixels, size, crop, Image.fromarray(pixels).crop(box).resize(scaled, LANCZOS).crop(kept))
