import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pixfeed as pf
from pixfeed._kernels.permutation import Permutation


def blank(rows):
    return pf.open(np.broadcast_to(np.uint8(0), (rows, 1, 1)))


def order(rows, seed=0, epoch=0, count=None):
    return pf.Loader(blank(rows), count or rows, seed=seed).at(epoch * rows)["index"]


@pytest.mark.parametrize("rows", sorted({2**k + d for k in range(1, 18) for d in (-1, 0, 1)}))
def test_each_row_comes_once_an_epoch(rows):
    for epoch in 0, 1:
        np.testing.assert_array_equal(np.sort(order(rows, epoch=epoch)), np.arange(rows))


@given(st.integers(1, 2**62), st.integers(0, 2**64 - 1), st.integers(0, 2**40))
def test_a_place_has_its_value_whatever_is_asked_with_it(size, key, turn):
    places = np.arange(max(size - 40, 0), size)
    values = Permutation(key, size)(places, turn)
    assert len(set(values.tolist())) == len(places)
    assert np.all((values >= 0) & (values < size))
    assert values[-1] == Permutation(key, size)(places[-1:], turn)[0]


def test_a_trillion_rows_need_no_table():
    rows = order(10**12, epoch=3, count=10_000)
    assert len(set(rows.tolist())) == 10_000
    assert stats.kstest(rows / 10**12, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_all_orders_of_a_tiny_dataset_are_equally_likely(rows):
    shuffle = Permutation(1, rows)
    seen = Counter(tuple(shuffle(np.arange(rows), turn).tolist()) for turn in range(12_000))
    counts = [seen[each] for each in itertools.permutations(range(rows))]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_neighbours_are_unrelated():
    rows = order(100_000) * 20 // 100_000
    for lag in 1, 2, 256, 512:
        assert stats.chisquare(np.bincount(rows[lag:] * 20 + rows[:-lag])).pvalue > 1e-3


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = [order(5000, seed, epoch) for seed in range(4) for epoch in range(4)]
    assert max((a == b).sum() for a, b in itertools.combinations(orders, 2)) < 9


def test_ten_shards_of_one_class_each_are_mixed_in_every_batch():
    data = pf.open({"image": blank(6400), "label": np.arange(6400) // 640})
    assert min(len(set(batch["label"].tolist())) for batch in pf.Loader(data, 64)) >= 8


def test_golden_orders():
    """Saved runs depend on these values. Never change them."""
    assert order(10).tolist() == [8, 0, 3, 7, 2, 5, 6, 1, 4, 9]
    assert order(50_000, seed=7, epoch=3, count=4).tolist() == [22844, 12855, 359, 27961]
    assert order(10**12, count=2).tolist() == [55765140908, 752624156701]
    numbered = pf.open({"image": blank(10), "label": np.arange(10)})
    assert [part[:]["label"].tolist() for part in numbered.split(3, seed=1)] == [
        [9, 7, 8, 6, 1, 3, 2],
        [5, 4, 0],
    ]
