import numpy as np
import pytest
from scipy import stats

import pixfeed as pf


def assert_is_mixture(data, centers, variance):
    np.testing.assert_allclose(pf.mode_centers(data), centers, rtol=1e-7, atol=1e-9)
    batch = data[:]
    assert data.classes == [str(mode) for mode in range(len(centers))]
    if len(centers) > 1:
        assert stats.chisquare(np.bincount(batch["label"], minlength=len(centers))).pvalue > 1e-3
    normals = (batch["point"] - centers[batch["label"]]) / np.sqrt(variance)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    covariance = np.cov(np.c_[normals, stats.zscore(np.r_[batch["label"][:-1], -1])].T)
    np.testing.assert_allclose(covariance, np.eye(len(covariance)), atol=0.03)


@pytest.mark.parametrize(
    ("modes", "dim", "variance"),
    [
        *zip((1, 2, 3, 4, 5, 8), [2] * 6, (5, 5, 1.875, 0.75, 1.5, 0.078125), strict=True),
        (3, 1, 15 / 64),
        (3, 6, 7.5),
        (8, 4, 0.078125),
    ],
)
def test_gmm_has_the_originals_means_and_variances(modes, dim, variance):
    centers = np.random.RandomState(821).uniform(-15, 15, (modes, dim))
    data = pf.load("gmm", rows=50_000, seed=821, modes=modes, dim=dim)
    assert_is_mixture(data, centers, variance)


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_every_split_has_the_same_means(split):
    centers = np.random.RandomState(66).uniform(-3, 3, (5, 2))
    assert_is_mixture(pf.load("gmm", split=split, rows=50_000, extent=3), centers, 0.3)


@pytest.mark.parametrize("modes", [1, 2, 8, 25])
def test_the_circle_has_distinct_centres_clockwise_from_the_top(modes):
    places = 4j * np.exp(-2j * np.pi * np.arange(modes) / modes)
    data = pf.load("circle-gmm", rows=50_000, modes=modes, extent=4)
    assert_is_mixture(data, np.c_[places.real, places.imag], 0.01)


def test_centres_are_the_callers_and_belong_to_views_too():
    data = pf.load("gmm")
    before, centers = data[:9], pf.mode_centers(data.split(0.5)[1])
    np.testing.assert_array_equal(centers, pf.mode_centers(data))
    centers[:] = 0
    np.testing.assert_array_equal(data[:9]["point"], before["point"])


@pytest.mark.parametrize("other", [pf.load("shapes"), "gmm"])
def test_only_mixtures_have_centres(other):
    with pytest.raises(TypeError, match="needs a dataset from pf.load"):
        pf.mode_centers(other)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("circle-gmm", {"dim": 3}, "A circle has dim=2"),
        ("circle-gmm", {"modes": 0}, "modes must be at least 1"),
        ("gmm", {"dim": 0}, "dim must be at least 1"),
        ("gmm", {"dim": 10**12}, "dim must be at most"),
        ("gmm", {"extent": 0}, "extent must be between"),
        ("gmm", {"seed": 2**32}, "seed must be at most 4294967295"),
    ],
)
def test_senseless_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        pf.load(name, **options)
