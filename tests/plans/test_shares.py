"""Exact shares in every batch, repeats from a column, and a batch size for each bucket."""

import json
from collections import Counter

import numpy as np
import pytest
from support import assert_same, joined, random_pixels

import pixfeed as pf

SIZES = [(6, 12), (8, 8), (12, 6)]
NOISED = [pf.Normalize(), pf.Diffuse()]


def labelled(labels, size=(5, 5), **more):
    pixels = random_pixels(len(labels), *size, 3, seed=size[0])
    return pf.open({"image": pixels, "label": np.array(labels), **more}, axes="NHWC")


def in_buckets(*labels):
    parts = [labelled(each, size) for each, size in zip(labels, SIZES, strict=True)]
    return pf.concat(parts).resize(SIZES)


PLAIN = labelled([0] * 7 + [1] * 30 + [2] * 4)
BUCKETED = in_buckets([0, 1, 2] * 9, [0, 2, 2, 2, 2], [2, 0] * 7)
SHARES = pf.Weighted([0.25, 0, 0.5], by="label", per_batch=True)


def on_ranks(data, size, world_size, **options):
    return [
        pf.Loader(data, size, rank=r, world_size=world_size, **options) for r in range(world_size)
    ]


@pytest.mark.parametrize("data", [PLAIN, BUCKETED], ids=["plain", "buckets"])
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
@pytest.mark.parametrize("world_size", [1, 3])
def test_every_batch_has_the_shares_in_the_groups_order(data, last, world_size):
    loaders = on_ranks(data, 6, world_size, plan=SHARES, last=last)
    epochs = [list(loader) + list(loader) for loader in loaders]
    assert {len(batches) for batches in epochs} == {2 * len(loaders[0])}
    for batch in (batch for batches in epochs for batch in batches):
        third = len(batch["label"]) // 3
        assert batch["label"].tolist() == [0] * third + [2] * 2 * third
        assert_same({"image": batch["image"]}, {"image": data[batch["index"]]["image"]})


def test_no_row_returns_before_the_others_of_its_group_and_pairs_change():
    data = labelled([0] * 10 + [1] * 10)
    loader = pf.Loader(data, 2, plan=pf.Weighted(by="label", per_batch=True))
    first, second = ([tuple(batch["index"]) for batch in loader] for _ in range(2))
    assert sorted(np.ravel(first)) == sorted(np.ravel(second)) == list(range(20))
    assert len(set(first) & set(second)) < 5


def test_a_position_has_the_same_sample_at_any_batch_size():
    def stamp(batch, rng):
        return batch | {"at": rng.position}

    def samples(size, world_size):
        loaders = on_ranks(PLAIN, size, world_size, plan=SHARES, transforms=[*NOISED, stamp])
        found = joined(batch for loader in loaders for batch in loader)
        order = found["at"].argsort()[(found["at"] < 0).sum() :]
        return {name: values[order] for name, values in found.items()}

    assert samples(6, 1)["at"].tolist() == list(range(42))
    assert_same(samples(6, 1), samples(3, 4))
    assert_same(samples(6, 1), samples(21, 1))


def test_shares_that_no_batch_can_have_are_refused():
    for data in PLAIN, BUCKETED:
        with pytest.raises(ValueError, match="a multiple of 3 on each rank, not 8"):
            pf.Loader(data, 8, plan=SHARES).at(0)
    with pytest.raises(pf.DataError, match=r"bucket \(8, 8, 3\) of an array#0 has none of group 1"):
        pf.Loader(BUCKETED, 3, plan=pf.Weighted(by="label", per_batch=True))
    with pytest.raises(ValueError, match="small whole numbers"):
        pf.Loader(PLAIN, 8, plan=pf.Weighted([1, 1e9, 1], by="label", per_batch=True))
    with pytest.raises(ValueError, match="in place of repeats"):
        pf.Weighted(repeats=[1, 2], per_batch=True)


@pytest.mark.parametrize("sizes", [None, [(4, 4)]])
def test_a_column_gives_each_rows_repeats(sizes):
    repeats = [3, 0, 1, 10, 3, 1]
    data = labelled([0] * 6, times=np.array(repeats))
    loader = pf.Loader(data.resize(sizes) if sizes else data, 4, plan=pf.Weighted(repeats="times"))
    for _ in range(2):
        assert np.bincount(joined(loader)["index"]).tolist() == repeats


def test_senseless_repeats_name_their_row():
    data = labelled([0] * 3, times=np.array([1, np.nan, 2]))
    with pytest.raises(pf.DataError, match="an array#1 has the times nan"):
        pf.Loader(data, 1, plan=pf.Weighted(repeats="times"))
    with pytest.raises(ValueError, match="Did you mean 'times'"):
        pf.Loader(data, 1, plan=pf.Weighted(repeats="time"))


def by_height(scale=1):
    return lambda shape: scale * {6: 5, 8: 1, 12: 3}[shape[0]]


@pytest.mark.parametrize("last", ["keep", "pad"])
@pytest.mark.parametrize("world_size", [1, 2])
def test_each_bucket_has_its_own_batch_size(last, world_size):
    loaders = on_ranks(BUCKETED, by_height(), world_size, last=last)
    batches = [batch for loader in loaders for batch in loader]
    assert len(batches) == world_size * len(loaders[0])
    rows = [row for batch in batches for row in batch["index"][~batch["padding"]]]
    assert sorted(rows) == list(range(len(BUCKETED)))
    short = Counter(
        b["image"].shape[1] for b in batches if len(b["index"]) != by_height()(b["image"].shape[1:])
    )
    assert max(short.values(), default=0) <= world_size * (last == "keep")


@pytest.mark.parametrize("endless", [False, True])
def test_batch_sizes_by_bucket_resume_on_other_ranks(endless):
    options = {"transforms": NOISED, "endless": endless}
    whole = pf.Loader(BUCKETED, by_height(2), last="pad", **options)
    for _ in range(40):
        state = json.loads(json.dumps(whole.state_dict()))
        halves = on_ranks(BUCKETED, by_height(), 2, last="pad", **options)
        for half in halves:
            half.load_state_dict(state)
        assert_same(joined(half.next_batch() for half in halves), whole.next_batch())
    with pytest.raises(pf.DataError, match="batched its buckets otherwise"):
        pf.Loader(BUCKETED, 10, last="pad", **options).load_state_dict(state)


def test_endless_batches_of_several_sizes_serve_all_rows_equally_often():
    loader = pf.Loader(BUCKETED, by_height(), endless=True)
    counts = np.bincount(np.concatenate([loader.next_batch()["index"] for _ in range(500)]))
    assert counts.max() - counts.min() <= 2


def test_the_function_gets_the_shape_that_the_dataset_gives():
    shapes = []
    latents = BUCKETED.encode(lambda x: x[:, ::2, ::2], key="half", axes="NHWC")
    for data in PLAIN, latents, in_buckets([0], [0], [0]).select([1]), PLAIN.resize(4, "random"):
        pf.Loader(data, lambda shape: shapes.append(shape) or 2)
    assert shapes == [(5, 5, 3), (3, 6, 3), (4, 4, 3), (6, 3, 3), (8, 8, 3), (4, 4, 3)]
    with pytest.raises(TypeError, match=r"batch_size\(\(5, 5, 3\)\) must be a whole number"):
        pf.Loader(PLAIN, lambda shape: 100 / shape[0])
