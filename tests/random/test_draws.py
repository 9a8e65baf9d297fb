import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import run_python

import pixfeed as pf
from pixfeed._kernels import philox
from pixfeed._kernels.jit import kernel
from pixfeed._kernels.rng import Rng

LOW = 0xFFFFFFFF

# From the known-answer tests that Philox's authors publish with Random123: counter, key, output.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((LOW,) * 4, (LOW, LOW), (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def plain_philox(counter, key):
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ k0, q & LOW, p >> 32 ^ d ^ k1, p & LOW
        k0, k1 = (k0 + 0x9E3779B9) & LOW, (k1 + 0xBB67AE85) & LOW
    return a, b, c, d


def plain_words(key, call, position, count):
    counters = ((i, call, position & LOW, position >> 32 & LOW) for i in range(count // 4 + 1))
    return [word for c in counters for word in plain_philox(c, (key & LOW, key >> 32))][:count]


@kernel(*[np.uint64] * 5)
def compiled_philox(key, a, b, c, d):
    return philox.philox(key, a, b, c, d)


def make_rng(key, *positions):
    return Rng(key, np.array(positions, np.int64), {})


keys, positions = st.integers(0, 2**64 - 1), st.integers(-(2**62), 2**62)


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_philox_gives_the_published_answers(counter, key, expected):
    assert plain_philox(counter, key) == expected
    assert compiled_philox(key[0] | key[1] << 32, *counter) == expected


@given(keys, positions, st.integers(1, 90))
def test_uniform_is_the_top_of_each_word(key, position, count):
    rng = make_rng(key, position)
    for call in range(2):
        expected = [(word >> 8) / 2**24 for word in plain_words(key, call, position, count)]
        assert rng.uniform(count)[0].tolist() == expected


@given(keys, positions, st.integers(1, 2**63 - 1), st.integers(1, 7))
def test_integers_scale_64_bits_exactly(key, position, high, count):
    words = plain_words(key, 0, position, 2 * count)
    expected = [(a << 32 | b) * high >> 64 for a, b in zip(words[::2], words[1::2], strict=True)]
    assert make_rng(key, position).integers(high, shape=count)[0].tolist() == expected


@given(keys, positions, st.integers(1, 1100))
def test_normal_is_box_muller(key, position, count):
    first, second = np.array(plain_words(key, 0, position, count + count % 2)).reshape(-1, 2).T
    u = ((first >> 1).astype(np.float32) + np.float32(0.5)).astype(float) / 2**31
    radius = np.sqrt(-2 * np.log(u)) * np.where(second & 1, -1, 1)
    angle = ((second.astype(np.uint32).view(np.int32) >> 2) + 0.5) * np.pi / 2**31
    angle = np.where(second & 2, np.pi / 2 - angle, angle)
    expected = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()[:count]
    np.testing.assert_allclose(make_rng(key, position).normal(count)[0], expected, atol=3e-6)


def test_normal_moments_and_tails():
    count, powers, tails = 0, np.zeros(4), np.zeros((2, 3))
    limits = np.array([3, 4, 4.5])
    for part in range(10):
        z = make_rng(1, *range(part * 1000, part * 1000 + 1000)).normal(4000).astype(float).ravel()
        count, squares, far = count + z.size, z * z, z[abs(z) > 3]
        powers += z.sum(), squares.sum(), squares @ z, squares @ squares
        tails += [(far[:, None] > limits).sum(0), (far[:, None] < -limits).sum(0)]
    errors = np.sqrt(np.array([1, 2, 15, 96]) / count)
    assert np.all(abs(powers / count - [0, 1, 0, 3]) < 4 * errors)
    expected = count * stats.norm.sf(limits)
    assert np.all(abs(tails - expected) < 4 * np.sqrt(expected))
    assert stats.kstest(z[:500_000], "norm").pvalue > 1e-3


def draws(seed=0, position=0):
    def draw(batch, rng):
        return {"first": rng.normal(20_000), "second": rng.normal(20_000)}

    data = pf.open(np.zeros((8, 1, 1), np.uint8))
    return pf.Loader(data, 8, seed=seed, transforms=[draw]).at(position)


def test_normals_are_independent_between_samples_epochs_seeds_and_calls():
    batches = [draws(), draws(position=8), draws(position=2**32), draws(seed=1), draws(seed=2)]
    z = np.concatenate([values for batch in batches for values in batch.values()]).astype(float)
    for values in z, z * z:
        between = np.corrcoef(values)[np.triu_indices(len(z), 1)] * np.sqrt(z.shape[1])
        assert abs(between).max() < 4.8
        assert 0.95 < between.std() < 1.05
        for lag in 1, 2, 3, 4, 32, 1024:
            along = np.corrcoef(values[:, lag:].ravel(), values[:, :-lag].ravel())[0, 1]
            assert abs(along) * np.sqrt(z.size) < 4


def test_integers_take_a_bound_for_each_sample():
    values = make_rng(5, 0, 1, 2).integers([1, 2, 7], shape=7000)
    assert [np.unique(row).tolist() for row in values] == [[0], [0, 1], list(range(7))]
    assert stats.chisquare(np.bincount(values[2])).pvalue > 1e-3


def test_draws_have_the_batch_as_their_first_axis():
    rng = make_rng(0, 4, 5, 6)
    assert rng.uniform().shape == rng.integers(9).shape == rng.normal().shape == (3,)
    assert rng.uniform(2).shape == (3, 2)
    assert rng.normal((2, 5)).shape == (3, 2, 5)
    assert rng.normal(0).shape == (3, 0)


@pytest.mark.parametrize("high", [0, -1, 2.5, [1, 2], 2**63])
def test_a_senseless_bound_is_refused(high):
    with pytest.raises((TypeError, ValueError), match="high must be"):
        make_rng(0, 4, 5, 6).integers(high)


GOLDEN_BATCH = """
    import hashlib, numpy as np, pixfeed as pf
    pixels = (np.arange(1000 * 8 * 9 * 3) * 7919 % 251).astype(np.uint8).reshape(1000, 8, 9, 3)
    transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse("linear")]
    batch = pf.Loader(pf.open(pixels), 64, seed=7, transforms=transforms).at(3000)
    print(batch["t"][:4].tolist(), batch["noise"].ravel()[:2].tolist())
    print(*(hashlib.sha256(batch[name]).hexdigest()[:12] for name in ("image", "noise", "noisy")))
"""


@pytest.mark.parametrize("cpu", ["this", "generic"])
def test_golden_noise_on_any_cpu(cpu, monkeypatch):
    """Saved runs depend on these values. Never change them."""
    if cpu == "generic":
        monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
        monkeypatch.setenv("NUMBA_CPU_FEATURES", "")
    assert run_python(GOLDEN_BATCH).splitlines() == [
        "[28, 699, 987, 267] [0.7780474424362183, -1.4984402656555176]",
        "5067d0061385 53f1f914b6cc a7d5b7414791",
    ]
