import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

import pixfeed as pf


@pytest.mark.parametrize(
    ("labels", "modes", "coverage", "divergence"),
    [
        ([7] * 5, 1000, 0.001, 0.6891931),
        ([0], 10, 0.1, 0.5255973),
        (range(0, 1000, 2), 1000, 0.5, 0.2157616),
        ([1, 1, 0, 1], 2, 1, 0.0338221),
        (np.arange(256, dtype=np.uint8), np.int16(256), 1, 0),
        ([5], 10**18, 1e-18, math.log(2)),
    ],
)
def test_known_values(labels, modes, coverage, divergence):
    assert pf.mode_coverage(labels, modes) == coverage
    assert pf.mode_divergence(labels, modes) == pytest.approx(divergence, abs=5e-8)


@given(st.lists(st.integers(0, 29), min_size=1, max_size=200), st.integers(30, 50))
def test_against_scipy(labels, modes):
    distance = jensenshannon(np.bincount(labels, minlength=modes), np.ones(modes))
    assert pf.mode_divergence(labels, modes) == pytest.approx(distance**2, abs=1e-12)
    assert pf.mode_coverage(labels, modes) == len(set(labels)) / modes


@pytest.mark.parametrize("metric", [pf.mode_coverage, pf.mode_divergence])
@pytest.mark.parametrize(
    ("labels", "modes", "error", "message"),
    [
        ([], 10, ValueError, "at least one"),
        ([[1, 2, 3]], 10, ValueError, "flat list"),
        ([0.5, 0.5], 2, TypeError, "argmax"),
        ([3, 10], 10, ValueError, "from 0 to 9, but they are from 3 to 10"),
        ([-1, 3], 10, ValueError, "from -1 to 3"),
        ([0], 0, ValueError, "modes must be at least 1"),
    ],
)
def test_senseless_arguments(metric, labels, modes, error, message):
    with pytest.raises(error, match=message):
        metric(labels, modes)
