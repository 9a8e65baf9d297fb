import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import random_pixels, run_python

import pixfeed as pf

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@pytest.fixture(params=HALVES)
def half(request):
    return request.param


def assert_rounded(rounded, exact, half):
    assert (rounded.dtype, rounded.shape) == (HALVES[half], exact.shape)
    assert rounded.tobytes() == exact.astype(HALVES[half]).tobytes()


def test_rounds_to_nearest_even_at_and_beside_every_tie(run, half):
    tops = np.arange(2**20, dtype=np.uint32) << 12
    values = np.stack([tops - 1, tops, tops + 1]).view(np.float32).reshape(3, 1024, 1024, 1)
    rounded, is_nan = run(values, pf.Cast(half))["image"], np.isnan(values)
    assert_array_equal(np.isnan(rounded.astype(np.float32)), is_nan)
    with np.errstate(over="ignore"):
        assert_rounded(rounded[~is_nan], values[~is_nan], half)


def test_rounds_once_after_all_arithmetic(run, odd_pixels, half):
    transforms = pf.Normalize(), pf.Diffuse(target="v")
    exact, batch = run(odd_pixels, *transforms), run(odd_pixels, *transforms, pf.Cast(half))
    for name in "image", "noise", "noisy", "target":
        assert_rounded(batch[name], exact[name], half)


def test_rounds_as_it_scales(run, odd_pixels, half):
    exact = run(odd_pixels, pf.Flip(), pf.Normalize())["image"]
    assert_rounded(run(odd_pixels, pf.Flip(), pf.Normalize(), pf.Cast(half))["image"], exact, half)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">u2"])
def test_scales_any_dtype_in_float32_and_overflows_to_infinity(run, pixels, half, dtype):
    values, scale = pixels.astype(dtype), pf.Normalize(mean=100, std=0.0013)
    exact = (values.astype("f4") - np.float32(100)) / np.float32(0.0013)
    with np.errstate(over="ignore"):
        expected = exact.astype(HALVES[half])
    assert_rounded(run(values, scale, pf.Cast(half))["image"], expected, half)


@pytest.mark.parametrize("after", [[], [pf.RandomCrop(5)]])
def test_rounds_faded_enlarged_and_cropped_images(half, after):
    data, plan = pf.open(random_pixels(6, 16, 16, 3)), pf.Progressive(1.25, full_size=True)
    exact, rounded = (
        pf.Loader(data, 6, plan=plan, transforms=[pf.Normalize(), *cast, *after]).at(0)["image"]
        for cast in ([], [pf.Cast(half)])
    )
    assert_rounded(rounded, exact, half)


def test_a_second_cast_rounds_again(run, pixels):
    exact = run(pixels, pf.Normalize())["image"]
    twice = run(pixels, pf.Normalize(), pf.Cast("bfloat16"), pf.Cast("float16"))["image"]
    assert_rounded(twice, exact.astype(ml_dtypes.bfloat16).astype("f4"), "float16")


def test_a_cpu_without_float16_gives_the_same_bits(monkeypatch):
    code = """
        import hashlib, numpy as np, pixfeed as pf
        tops = np.arange(2**20, dtype=np.uint32) << 12
        values = np.stack([tops - 1, tops, tops + 1]).view(np.float32).reshape(3, 1024, 1024, 1)
        for before in [], [pf.Normalize(mean=0, std=1)]:
            loader = pf.Loader(pf.open(values), 3, transforms=[*before, pf.Cast("float16")])
            print(hashlib.sha256(loader.at(0)["image"]).hexdigest())
    """
    here = run_python(code)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "")
    assert run_python(code) == here


def test_the_first_step_keeps_its_noise_and_t_stays_an_integer(run, half):
    first_step = pf.Diffuse(pf.Schedule("linear").betas[:1])
    batch = run(np.zeros((8, 32, 32, 3), np.float32), first_step, pf.Cast(half))
    assert_array_equal(batch["t"], np.zeros(8, np.int64), strict=True)
    assert batch["noisy"].astype(float).std() == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize("noising", [pf.FlowMatch(), pf.EDMNoise(weight=True)])
def test_all_else_keeps_its_dtype(run, pixels, noising):
    others = {"mask": pixels[..., :1], "label": np.arange(50)}
    batch = run(pixels, pf.Normalize(), noising, pf.OneHot(50), pf.Cast("float16"), **others)
    halves = {name for name, values in batch.items() if values.dtype == np.float16}
    assert halves == {"image", "noise", "noisy", "target"}


def test_shared_fields_stay_shared(run, pixels, half):
    batch = run(pixels, pf.Normalize(), pf.Diffuse(), pf.Cast(half))
    assert np.shares_memory(batch["target"], batch["noise"])


def test_casts_noised_points_and_any_named_floats(run, pixels, half):
    def add(batch, rng):
        return batch | {"points": rng.normal(2), "text": rng.normal(5)}

    transforms = add, pf.FlowMatch(field="points")
    exact = run(pixels, *transforms)
    batch = run(pixels, *transforms, pf.Cast(half), pf.Cast(half, field="text"))
    for name in "points", "noise", "noisy", "target", "text":
        assert_rounded(batch[name], exact[name], half)
    assert batch["image"].dtype == np.uint8


def test_casts_the_noise_of_a_built_in_that_a_user_s_transform_calls(run, pixels):
    def noising(batch, rng):
        return pf.Diffuse()(batch, rng)

    batch = run(pixels, pf.Normalize(), noising, pf.Cast("float16"))
    assert {batch[name].dtype.name for name in ("image", "noise", "noisy")} == {"float16"}


def test_float32_widens_and_narrows(run, pixels):
    for dtype in np.float16, np.float64:
        image = (pixels / 7).astype(dtype)
        assert_array_equal(run(image, pf.Cast("float32"))["image"], np.float32(image), strict=True)


def test_a_flip_may_follow(run, pixels, half):
    exact = run(pixels, pf.Normalize(), pf.Flip())["image"]
    assert_rounded(run(pixels, pf.Normalize(), pf.Cast(half), pf.Flip())["image"], exact, half)


@pytest.mark.parametrize(
    "after", [pf.Diffuse(), pf.EDMNoise(), pf.Corrupt("uniform"), pf.Normalize(mean=0, std=2)]
)
def test_no_arithmetic_may_follow(run, pixels, half, after):
    before = pf.Normalize(range=(0, 1)), pf.Cast(half)
    for between in [], [pf.Flip(), lambda batch, rng: batch]:
        with pytest.raises(ValueError, match="Put pf.Cast last"):
            run(pixels, *before, *between, after)


def test_refuses_bytes_and_unknown_dtypes(run, pixels):
    with pytest.raises(ValueError, match="no float image"):
        run(pixels, pf.Cast("float16"), pf.Normalize())
    with pytest.raises(ValueError, match="'index' is int64"):
        run(pixels, pf.Cast("float16", field="index"))
    with pytest.raises(ValueError, match="Did you mean 'bfloat16'"):
        pf.Cast("bf16")


def test_reaches_torch_without_a_copy(pixels, half):
    torch = pytest.importorskip("torch")
    transforms = [pf.Normalize(), pf.Diffuse()]
    exact, batch = (
        pf.Loader(pf.open(pixels), 8, transforms=transforms + last, to="torch").at(0)
        for last in ([], [pf.Cast(half)])
    )
    assert batch["noisy"].dtype == getattr(torch, half)
    assert torch.equal(batch["noisy"], exact["noisy"].to(getattr(torch, half)))
    assert batch["target"].data_ptr() == batch["noise"].data_ptr()
