import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_pixels, run_python

import pixfeed as pf

LAYOUTS = {
    "interleaved": np.ascontiguousarray,
    "planar": lambda x: np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, -3)), -3, -1),
    "fortran": np.asfortranarray,
    "backwards": lambda x: np.ascontiguousarray(x[::-1, ..., ::-1, :])[::-1, ..., ::-1, :],
    "time-major": lambda x: np.ascontiguousarray(x.swapaxes(0, 1)).swapaxes(0, 1),
}


def check(pixels, layout, planar, scaled):
    """Flips and scales through a Loader, and compares the bytes with NumPy's."""
    channels = pixels.shape[-1]
    mean, std = np.linspace(90, 130, channels), np.linspace(50, 70, channels)
    axes = "NHWC" if pixels.ndim == 4 else "NTHWC"
    sides = np.broadcast_to(np.array([[0], [1]], np.uint8), (len(pixels), 1, 2, 1))
    stored = pf.open(LAYOUTS[layout](pixels), axes=axes)
    data = pf.open({"image": stored, "mask": pf.open(sides, axes="NHWC", masks=["image"])})
    transforms = [pf.Flip(), *[pf.Normalize(mean=mean, std=std)] * scaled]
    batch = pf.Loader(data, 12, transforms=transforms, channels_first=planar, endless=True).at(0)

    flipped = batch["mask"].reshape(12, 2)[:, 0] == 1
    assert 0 < flipped.sum() < 12
    expected = pixels[batch["index"]]
    expected[flipped] = expected[flipped][..., ::-1, :]
    if scaled:
        expected = (expected.astype("f4") - mean.astype("f4")) / std.astype("f4")
    expected = np.moveaxis(expected, -1, -3) if planar else expected
    np.testing.assert_array_equal(batch["image"], expected)
    assert batch["image"].dtype == expected.dtype.newbyteorder("=")
    assert batch["image"].flags.c_contiguous


@settings(max_examples=80)
@given(
    frames=st.sampled_from([(), (2,)]),
    height=st.integers(1, 5),
    width=st.integers(1, 35),
    channels=st.sampled_from([1, 3]),
    layout=st.sampled_from(list(LAYOUTS)),
    planar=st.booleans(),
    scaled=st.booleans(),
)
def test_any_shape_and_layout(frames, height, width, channels, layout, planar, scaled):
    check(random_pixels(5, *frames, height, width, channels), layout, planar, scaled)


@pytest.mark.parametrize("channels", [2, 4, 5, 17, 65])
def test_any_number_of_channels(channels):
    check(random_pixels(5, 3, 11, channels), "interleaved", planar=True, scaled=True)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i2", ">u2", "i8", "f2", "f4", "f8"])
def test_any_dtype(dtype, scaled):
    values = random_pixels(5, 3, 11, 3) % 3 * 37.0 - 37 * (np.dtype(dtype).kind in "if")
    check(values.astype(dtype), "interleaved", planar=scaled, scaled=scaled)


def test_the_bounds_check_covers_vectors(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    code = """
        import numba, numpy as np
        from pixfeed._kernels import vectors as simd

        @numba.njit
        def move(values, start):
            simd.store(values, 0, simd.load(values, start, 8, 1), 1)

        for start in 8, 9, 16, -1:
            try:
                move(np.zeros(16), start)
                print("fine")
            except IndexError:
                print("caught")
    """
    assert run_python(code).split() == ["fine", "caught", "caught", "caught"]


@pytest.mark.parametrize("planar", [False, True])
def test_images_of_megabytes(planar):
    check(random_pixels(5, 250, 333, 3), "interleaved", planar, scaled=True)
