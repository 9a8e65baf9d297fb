import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

import pixfeed as pf


def test_published_values():
    cosine, linear, scaled = map(pf.Schedule, ["cosine", "linear", "scaled-linear"])
    betas = [4.128422482e-05, 4.614175274e-05, 3.145886230e-03, 0.7499993929, 0.999]
    signal = [0.9999587158, 0.4938435904, 2.428766907e-06, 2.428766907e-09]
    assert_allclose(cosine.betas[[0, 1, 499, 998, 999]], betas, rtol=1e-9)
    assert_allclose(cosine.alphas_cumprod[[0, 499, 998, 999]], signal, rtol=1e-9)
    assert_allclose(linear.alphas_cumprod[[499, 999]], [0.07858724288, 4.035829765e-05], rtol=1e-9)
    assert_allclose(scaled.alphas_cumprod[[499, 999]], [0.2776696505, 0.004660098513], rtol=1e-9)
    assert {cosine.betas.dtype, cosine.alphas_cumprod.dtype, cosine.snr.dtype} == {np.dtype(float)}


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize(
    ("name", "steps", "ends"),
    [
        ("squaredcos_cap_v2", 1000, None),
        ("linear", 1000, None),
        ("linear", 50, (0.002, 0.3)),
        ("scaled_linear", 1000, (0.00085, 0.012)),
        ("sigmoid", 1000, None),
    ],
)
def test_agrees_with_diffusers(run, pixels, name, steps, ends, zero):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    ours = pf.Schedule(name, steps, beta_range=ends, zero_terminal_snr=zero)
    theirs = diffusers.DDPMScheduler(
        steps, *ends or (), beta_schedule=name, rescale_betas_zero_snr=zero
    )
    assert_allclose(ours.betas, theirs.betas, rtol=3e-4, atol=5e-7)
    assert_allclose(ours.alphas_cumprod, theirs.alphas_cumprod, rtol=1e-4, atol=1e-9)
    batch = run(pixels, pf.Normalize(), pf.Diffuse(ours, target="v"))
    given = [torch.from_numpy(batch[field]) for field in ("image", "noise", "t")]
    assert_allclose(batch["noisy"], theirs.add_noise(*given), atol=3e-5)
    assert_allclose(batch["target"], theirs.get_velocity(*given), atol=3e-5)


def test_flow_match_agrees_with_diffusers(run, pixels):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    plain = run(pixels, pf.Normalize(), pf.FlowMatch())
    batch = run(pixels, pf.Normalize(), pf.FlowMatch(shift=3))
    theirs = diffusers.FlowMatchEulerDiscreteScheduler(shift=3)
    theirs.set_timesteps(sigmas=plain["t"].tolist())
    image, noise = torch.from_numpy(batch["image"]), torch.from_numpy(batch["noise"])
    assert_allclose(1000 * batch["t"], theirs.timesteps, rtol=1e-6)
    assert_allclose(batch["noisy"], theirs.scale_noise(image, theirs.timesteps, noise), atol=2e-6)


def test_zero_terminal_snr_keeps_the_start_and_ends_in_pure_noise():
    plain, zero = pf.Schedule("linear"), pf.Schedule("linear", zero_terminal_snr=True)
    assert (zero.betas[0], zero.betas[-1], zero.snr[-1]) == (plain.betas[0], 1, 0)
    assert_array_equal(pf.Schedule(zero.betas, zero_terminal_snr=True).betas, zero.betas)
    assert zero.add_noise(np.array(5.0), np.array(0.25), 999) == 0.25


def test_min_snr_weights():
    schedule, t = pf.Schedule(), np.arange(1000)
    snr = schedule.alphas_cumprod / (1 - schedule.alphas_cumprod)
    assert_array_equal(schedule.snr, snr)
    for target, divisor in ("noise", snr), ("image", 1), ("v", snr + 1):
        assert_allclose(schedule.weight(t, target, 3), np.minimum(snr, 3) / divisor, rtol=1e-7)
    extremes = pf.Schedule([0, 1])  # SNRs of infinity and 0
    weights = [extremes.weight([0, 1], target).tolist() for target in ("noise", "image", "v")]
    assert weights == [[0, 1], [5, 0], [0, 0]]


def test_no_edit_of_an_array_changes_a_schedule():
    betas = np.array([0.1, 0.2])
    schedule = pf.Schedule(betas)
    betas[:] = schedule.betas[:] = schedule.alphas_cumprod[:] = 0
    assert (schedule.betas[0], schedule.alphas_cumprod[0]) == (0.1, 0.9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pf.Schedule([0.1, 1.5]), "number 1 is 1.5"),
        (lambda: pf.Schedule([np.nan]), "number 0 is nan"),
        (lambda: pf.Schedule([]), "vector of betas"),
        (lambda: pf.Schedule(1000), "vector of betas"),
        (lambda: pf.Schedule([0.1], 1000), "1 betas"),
        (lambda: pf.Schedule([0.1], beta_range=(0, 1)), "own ends"),
        (lambda: pf.Schedule(beta_range=(0, 1)), "no ends"),
        (lambda: pf.Schedule("linear", beta_range=0.02), r"\(first, last\)"),
        (lambda: pf.Schedule("linear", beta_range=(0, 2)), "between 0 and 1"),
        (lambda: pf.Schedule("linear", 1, zero_terminal_snr=True), "two steps"),
    ],
)
def test_refuses_senseless_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_imports_no_framework():
    code = """
        import sys, numpy as np, pixfeed as pf
        pf.Schedule().add_noise(np.zeros(2), np.zeros(2), [1, 2])
        print({"torch", "jax", "tensorflow"} & set(sys.modules))
    """
    assert run_python(code) == "set()\n"
