"""Diffuse, FlowMatch and EDMNoise."""

import hashlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import assert_same, joined

import pixfeed as pf

FAMILY = [
    pf.Diffuse(target="v", min_snr=5),
    pf.FlowMatch(shift=3),
    pf.FlowMatch("logit-normal"),
    pf.EDMNoise(weight=True),
]
MANY = np.zeros((20_000, 1, 1, 1), np.float32)


def each(values, like):
    return values.astype(np.float32).reshape(-1, *[1] * (like.ndim - 1))


def test_diffuse_is_the_forward_process(run, draws_of, odd_pixels):
    batch = run(odd_pixels, pf.Normalize(), pf.Diffuse("linear", target="v"))
    x = (odd_pixels.astype(np.float32) - 127.5) / 127.5
    t, noise = draws_of("Diffuse", 7, lambda rng: (rng.integers(1000), rng.normal(x.shape[1:])))
    signal = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[t]
    a, s = each(np.sqrt(signal), x), each(np.sqrt(1 - signal), x)
    expected = {"image": x, "t": t, "noise": noise}
    expected |= {"noisy": a * x + s * noise, "target": a * noise - s * x}
    assert_same({name: batch[name] for name in expected}, expected)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (pf.Diffuse(target="v"), "807172d5c50b062d"),
        (pf.FlowMatch(shift=3), "218cd392d71ce47e"),
        (pf.FlowMatch("logit-normal"), "abd061e6e66404f2"),
        (pf.EDMNoise(), "8329d2fc1bee2e2e"),
    ],
)
def test_a_seed_gives_the_same_bytes_in_every_release_and_on_every_cpu(transform, expected):
    data = pf.open((np.arange(50 * 162) % 251).astype(np.uint8).reshape(50, 6, 9, 3))
    batch = pf.Loader(data, 50, seed=3, transforms=[pf.Flip(), pf.Normalize(), transform]).at(0)
    everything = b"".join(batch[name].tobytes() for name in sorted(batch))
    assert hashlib.sha256(everything).hexdigest()[:16] == expected


@pytest.mark.parametrize("transform", FAMILY)
def test_batch_size_threads_and_pickling_change_no_byte(pixels, transform):
    def epoch(size, threads, transform):
        transforms = [pf.Flip(), pf.Normalize(), transform]
        return joined(pf.Loader(pf.open(pixels), size, transforms=transforms, threads=threads))

    assert_same(epoch(1, 0, transform), epoch(37, 2, pickle.loads(pickle.dumps(transform))))


@pytest.mark.parametrize("target", ["noise", "image"])
def test_a_plain_target_shares_its_field_s_memory(run, pixels, target):
    batch = run(pixels, pf.Normalize(), pf.Diffuse(target=target))
    assert np.shares_memory(batch["target"], batch[target])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_any_floats_are_noised_in_float32(run, pixels, dtype):
    latents = (pixels / 64).astype(dtype)
    batch, singles = run(latents, pf.Diffuse()), run(latents.astype(np.float32), pf.Diffuse())
    assert_array_equal(batch["noisy"], singles["noisy"], strict=True)
    assert_array_equal(batch["image"], latents, strict=True)


@pytest.mark.parametrize("shape", [(), (2,), (5, 3)])
def test_plain_fields_such_as_points_are_noised(run, pixels, shape):
    points = np.random.default_rng(0).normal(size=(50, *shape))

    def add_points(batch, rng):
        return batch | {"points": points}

    batch = run(pixels, add_points, pf.Diffuse(field="points"), pf.Flip(1))
    expected = pf.Schedule().add_noise(np.float32(points), batch["noise"], batch["t"])
    assert_array_equal(batch["noisy"], expected, strict=True)


def test_diffuse_takes_betas_or_a_schedule(run, pixels):
    betas = [0.1, 0.2, 0.5]
    batch = run(pixels, pf.Normalize(), pf.Diffuse(betas, min_snr=2))
    assert set(batch["t"]) == {0, 1, 2}
    assert_allclose(batch["weight"], np.array([2 / 9, 2 * 0.28 / 0.72, 1])[batch["t"]], rtol=1e-6)
    assert_same(batch, run(pixels, pf.Normalize(), pf.Diffuse(pf.Schedule(betas), 3, min_snr=2)))


def test_flow_match_follows_the_straight_line(run, draws_of, odd_pixels):
    batch = run(odd_pixels, pf.Normalize(), pf.FlowMatch())
    x = batch["image"]
    t, noise = draws_of("FlowMatch", 7, lambda rng: (rng.uniform(), rng.normal(x.shape[1:])))
    assert_array_equal(batch["t"], t, strict=True)
    assert_array_equal(batch["noisy"], (1 - each(t, x)) * x + each(t, x) * noise, strict=True)
    assert_array_equal(batch["target"], noise - x, strict=True)


def test_flow_match_s_times_are_rounded_once(run, draws_of):
    uniform = draws_of("FlowMatch", len(MANY), lambda rng: rng.uniform()).astype(float)
    normal = draws_of("FlowMatch", len(MANY), lambda rng: rng.normal()).astype(float)
    logistic = 1 / (1 + np.exp(-(0.5 + 2 * normal)))
    for flow, t in [
        (pf.FlowMatch(shift=3), uniform),
        (pf.FlowMatch("logit-normal", mean=0.5, std=2, shift=3), logistic),
    ]:
        assert_array_equal(run(MANY, flow)["t"], np.float32(3 * t / (1 + 2 * t)), strict=True)


def test_edm_adds_noise_of_deviation_sigma(run, odd_pixels):
    batch = run(odd_pixels, pf.Normalize(), pf.EDMNoise())
    x = batch["image"]
    assert_array_equal(batch["noisy"], x + each(batch["sigma"], x) * batch["noise"], strict=True)
    assert np.shares_memory(batch["target"], x)
    assert "weight" not in batch


@pytest.mark.parametrize(("mean", "std"), [(-1.2, 1.2), (-10, 5), (10, 5)])
def test_edm_s_sigma_is_log_normal_and_weighted(run, draws_of, mean, std):
    batch = run(MANY, pf.EDMNoise(mean, std, weight=True, sigma_data=0.3))
    normal = draws_of("EDMNoise", len(MANY), lambda rng: rng.normal()).astype(float)
    assert_array_equal(batch["sigma"], np.float32(np.exp(mean + std * normal)), strict=True)
    sigma = batch["sigma"].astype(float)
    assert_allclose(batch["weight"], (sigma**2 + 0.09) / (sigma * 0.3) ** 2, rtol=1e-7)
    assert stats.kstest((np.log(sigma) - mean) / std, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(normal, batch["noise"].ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("transform", FAMILY)
def test_refuses_a_wrong_order(run, pixels, transform):
    with pytest.raises(ValueError, match=r"'image' is uint8. Put pf.Normalize\(\) before"):
        run(pixels, transform)
    with pytest.raises(ValueError, match=r"0 to 256. Put pf.Normalize\(\) before"):
        run(pixels, pf.Dequantize(), transform)
    with pytest.raises(ValueError, match="already has"):
        run(pixels, pf.Normalize(), pf.EDMNoise(), transform)


def test_refuses_a_field_that_cannot_be_noised(run, pixels):
    with pytest.raises(ValueError, match="needs the field 'latent', but the batch has image"):
        run(pixels, pf.Diffuse(field="latent"))
    with pytest.raises(ValueError, match="'index' is int64. Choose another"):
        run(pixels, pf.Diffuse(field="index"))
    with pytest.raises(ValueError, match="50 rows"):
        run(pixels, lambda batch, rng: {"image": np.zeros(3)}, pf.Diffuse())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pf.Diffuse("cosin"), "Did you mean 'cosine'"),
        (lambda: pf.Diffuse(steps=0), "at least 1"),
        (lambda: pf.Diffuse(target="epsilon"), "one of 'noise'"),
        (lambda: pf.Diffuse(pf.Schedule(), 50), "has 1000 steps"),
        (lambda: pf.Diffuse(min_snr=0), "min_snr must be at least"),
        (lambda: pf.FlowMatch("logit_normal"), "Did you mean 'logit-normal'"),
        (lambda: pf.FlowMatch(mean=1), 'Add time="logit-normal"'),
        (lambda: pf.FlowMatch(shift=0), "shift must be"),
        (lambda: pf.EDMNoise(std=-1), "std must be"),
        (lambda: pf.EDMNoise(sigma_data=0), "sigma_data must be"),
    ],
)
def test_refuses_senseless_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
