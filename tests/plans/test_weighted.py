import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._loader.plans import mixture

SIZES = [(8, 8), (4, 16)]


def parts(*lengths):
    return pf.concat([pf.open(random_pixels(n, 5, 5, 3, seed=n)) for n in lengths])


def stream(data, plan, count, start=0, **options):
    return pf.Loader(data, count, plan=plan, endless=True, **options).at(start)["index"]


def epoch(loader):
    return Counter(row for b in loader for row in b["index"][~b["padding"]].tolist())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Rows 0 to 2 are cats and 3 to 11 dogs. Every third row is wide."""
    folder = tmp_path_factory.mktemp("pets")
    for row in range(12):
        pixels = random_pixels(*SIZES[row % 3 == 0], 3, seed=row)
        save_image(folder / ("cat" if row < 3 else "dog") / f"{row:02}.png", pixels)
    return folder


def test_weights_are_shares_whatever_the_sizes():
    loader = pf.Loader(parts(90, 10), 20, plan=pf.Weighted([1, 3]))
    assert len(loader) == 5
    for _ in range(3):
        rows = np.stack([batch["index"] for batch in loader])
        assert (rows >= 90).sum() == 75
        assert np.abs((rows >= 90).sum(1) - 15).max() <= 2


def test_a_share_below_one_row_an_epoch_is_kept_in_the_long_run():
    rows = stream(parts(7, 3), pf.Weighted([99, 1]), 2000)
    assert abs((rows >= 7).sum() - 20) <= 1
    assert set(rows) == set(range(10))


def test_repeats_lengthen_the_epoch():
    loader = pf.Loader(parts(3, 10, 4), 4, plan=pf.Weighted(repeats=[5, 1, 0]))
    assert len(loader) == 7
    for done in 1, 2:
        assert epoch(loader) == dict.fromkeys(range(3), 5) | dict.fromkeys(range(3, 13), 1)
        assert (loader.epoch, loader.position) == (done, 25 * done)
    loader.epoch = 7
    assert loader.position == 175


def test_half_a_repeat_covers_the_group_in_two_epochs():
    loader = pf.Loader(parts(3, 10), 4, plan=pf.Weighted(repeats=[1, 0.5]))
    assert epoch(loader) + epoch(loader) == {row: 2 if row < 3 else 1 for row in range(13)}


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 12), st.floats(0.05, 4)), min_size=1, max_size=4),
    st.booleans(),
)
def test_no_row_comes_again_before_the_rest_of_its_group(monkeypatch, groups, shuffle):
    monkeypatch.setattr(mixture, "_ROUND", 8)
    monkeypatch.setattr(mixture, "_ROUND_PER_GROUP", 1)
    lengths, weights = zip(*groups, strict=True)
    data, plan = parts(*lengths), pf.Weighted(weights)
    rows = stream(data, plan, 300, shuffle=shuffle)
    np.testing.assert_array_equal(stream(data, plan, 50, 123, shuffle=shuffle), rows[123:173])
    for start, length, weight in zip(np.cumsum([0, *lengths]), lengths, weights, strict=False):
        own = rows[(start <= rows) & (rows < start + length)] - start
        assert abs(len(own) - 300 * weight / sum(weights)) <= 2 * len(groups)
        for turn in own[: len(own) // length * length].reshape(-1, length).tolist():
            assert (sorted(turn) if shuffle else turn) == list(range(length))


def test_shuffles_differ_between_epochs_seeds_and_groups():
    data, plan = parts(20, 20), pf.Weighted()
    epochs = [*stream(data, plan, 120).reshape(3, 40), stream(data, plan, 40, seed=1)]
    assert len({tuple(rows[(rows < 20) == first] % 20) for rows in epochs for first in (0, 1)}) == 8
    assert len({tuple(rows < 20) for rows in epochs}) == 4


def test_any_batch_and_world_size_give_one_stream_and_resume_it():
    options = {"plan": pf.Weighted([2, 1]), "transforms": [pf.Normalize(), pf.Diffuse()]}
    data, batches = parts(5, 8), []
    state = pf.Loader(data, 1, **options).state_dict()
    for size, world in (3, 2), (1, 4), (7, 1), (2, 3):
        for rank in range(world):
            loader = pf.Loader(data, size, endless=True, rank=rank, world_size=world, **options)
            loader.load_state_dict(state)
            batches.append(loader.next_batch())
        state = json.loads(json.dumps(loader.state_dict()))
    assert_same(joined(batches), pf.Loader(data, 23, endless=True, **options).at(0))


def test_a_far_position_costs_no_replay():
    rows = stream(parts(5, 8), pf.Weighted([3, 1]), 400, 2**61)
    assert abs((rows < 5).sum() - 300) <= 3


@pytest.mark.parametrize("other", [None, pf.Weighted([1, 2]), pf.Weighted(repeats=[2, 1])])
def test_a_state_is_refused_under_other_weights(other):
    data = parts(5, 5)
    state = pf.Loader(data, 2, plan=pf.Weighted([3, 1])).state_dict()
    pf.Loader(data, 2, plan=pf.Weighted([0.75, 0.25])).load_state_dict(state)
    with pytest.raises(pf.DataError, match=r"weighted to repeats \[1.5, 0.5\].* there"):
        pf.Loader(data, 2, plan=other).load_state_dict(state)


def test_classes_are_balanced_or_repeated_by_name(folder):
    data = pf.open(folder).resize(4)
    assert np.bincount(data[stream(data, pf.Weighted(by="label"), 24)]["label"]).tolist() == [
        12,
        12,
    ]
    for repeats in {"cat": 4}, {0: 4}, [4, 1]:
        found = epoch(pf.Loader(data, 5, plan=pf.Weighted(repeats=repeats, by="label")))
        assert found == {row: 4 if row < 3 else 1 for row in range(12)}


def test_a_class_that_a_view_lacks_gets_no_share(folder):
    dogs = pf.open(folder).resize(4).select(slice(3, None))
    assert epoch(pf.Loader(dogs, 4, plan=pf.Weighted(by="label"))) == dict.fromkeys(range(9), 1)


def test_groups_come_from_text_or_from_an_array():
    data = pf.open({"image": random_pixels(4, 5, 5, 3), "caption": ["b", "a", "b", "b"]})
    for by, repeats in ("caption", {"a": 3}), ([7, 2, 7, 7], [3, 1]), ([0, 1, 0, 0], {1: 3}):
        loader = pf.Loader(data, 4, plan=pf.Weighted(repeats=repeats, by=by))
        assert epoch(loader) == {0: 1, 1: 3, 2: 1, 3: 1}


def test_parts_are_known_in_views_and_after_preparation():
    data = pf.concat([pf.open(np.full((n, 6, 5, 3), n, np.uint8)) for n in (30, 6)])
    train = data.resize(2).cache().split(4)[0]
    values = pf.Loader(train, 32, plan=pf.Weighted([1, 3])).at(0)["image"][:, 0, 0, 0]
    assert Counter(values.tolist()) == {30: 8, 6: 24}


def test_an_unshuffled_pass_repeats_the_first():
    loader = pf.Loader(parts(9, 2), 4, plan=pf.Weighted(), shuffle=False, last="pad")
    assert_same(joined(loader), joined(loader))


def test_random_labels_follow_the_weights(folder):
    loader = pf.Loader(pf.open(folder).resize(4), 4, plan=pf.Weighted([9, 1], by="label"))
    assert 0.07 < loader.random_labels(2000).mean() < 0.13


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_repeats_hold_in_buckets(folder, last):
    data, plan = pf.open(folder).resize(SIZES), pf.Weighted(repeats={"cat": 5}, by="label")
    loaders = [pf.Loader(data, 2, plan=plan, last=last, rank=r, world_size=2) for r in (0, 1)]
    assert len(loaders[0]) == 6
    for _ in range(2):
        assert sum(map(epoch, loaders), Counter()) == {r: 5 if r < 3 else 1 for r in range(12)}
    assert loaders[0].position == 48


def test_shares_hold_in_buckets_and_resume(folder):
    data = pf.open(folder).resize(SIZES)
    options = {"plan": pf.Weighted(by="label"), "endless": True}
    loader = pf.Loader(data, 4, **options)
    labels = np.concatenate([batch["label"] for batch in itertools.islice(loader, 60)])
    assert abs(labels.sum() - 120) <= 3
    resumed = pf.Loader(data, 2, rank=1, world_size=2, **options)
    resumed.load_state_dict(loader.state_dict())
    for found, whole in zip(itertools.islice(resumed, 8), loader, strict=False):
        assert_same(found, {name: values[2:] for name, values in whole.items()})


def test_a_bucket_without_weight_is_left_out(folder):
    plan = pf.Weighted(repeats=[0, 1], by=np.arange(12) % 3 > 0)
    loader = pf.Loader(pf.open(folder).resize(SIZES), 3, plan=plan)
    assert (len(loader), epoch(loader)) == (3, {row: 1 for row in range(12) if row % 3})


@pytest.mark.filterwarnings("ignore:Row . is replaced")
def test_a_substitute_is_from_the_same_group_and_never_one_without_weight(tmp_path):
    for row in range(20):
        save_image(tmp_path / f"{row:02}.png", random_pixels(4, 4, 3))
    for row in 0, 2:
        (tmp_path / f"{row:02}.png").write_bytes(b"")
    plan = pf.Weighted(repeats=[3, 1, 0], by=[0, 0, 1, *[2] * 17])
    loader = pf.Loader(pf.open(tmp_path), 4, plan=plan, on_error="substitute")
    assert epoch(loader) == {1: 7}


def test_a_weighted_loader_can_be_pickled():
    loader = pf.Loader(parts(5, 8), 4, plan=pf.Weighted(), endless=True)
    loader.next_batch()
    assert_same(pickle.loads(pickle.dumps(loader)).next_batch(), loader.next_batch())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": [1, 2], "repeats": [1, 2]}, ValueError, "not both"),
        ({"weights": "label"}, TypeError, 'by="label"'),
        ({"weights": [1, -1]}, ValueError, "at least 0"),
        ({"weights": [1, float("nan")]}, ValueError, "finite"),
        ({"weights": [0, 0]}, ValueError, "are 0"),
        ({"weights": [1, 2, 3]}, ValueError, "3 numbers, but there are 2 groups"),
        ({"repeats": {2: 3}}, ValueError, "names 2, which is not a group"),
        ({"repeats": [0.01, 0.01]}, ValueError, "epoch of 0.05 rows"),
        ({"repeats": [1e300, 1]}, ValueError, r"2\*\*40"),
        ({"by": "label"}, ValueError, "no column"),
        ({"by": "image"}, ValueError, "one whole number or text"),
        ({"by": [0, 1]}, ValueError, "each of 5 rows"),
    ],
)
def test_senseless_weights_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        pf.Loader(parts(2, 3), 2, plan=pf.Weighted(**options))


def test_parts_must_exist():
    with pytest.raises(ValueError, match=r"not a pf\.concat"):
        pf.Loader(pf.open(random_pixels(4, 5, 5, 3)), 2, plan=pf.Weighted([1]))
    with pytest.raises(ValueError, match="Part 1 has no rows"):
        pf.Loader(parts(2, 3).select([0]), 2, plan=pf.Weighted([1, 1]))


def test_a_stored_state_resumes():
    """Users have stored such states. Never change this one."""
    loader = pf.Loader(parts(5, 8), 10, seed=3, plan=pf.Weighted([3, 1]))
    loader.load_state_dict(
        {
            "version": 1,
            "dataset": "37987cb5f3ba03aa",
            "rows": 13,
            "seed": 3,
            "order": "shuffled, weighted to repeats [1.95, 0.4062] 274c31b85742",
            "position": 15,
            "label_calls": 0,
        }
    )
    assert loader.next_batch()["index"].tolist() == [12, 1, 2, 7, 3, 0, 2, 5, 4, 1]


@pytest.mark.parametrize("missing", [None, float("nan"), 3])
def test_a_row_without_a_group_is_named(missing):
    plan = pf.Weighted(by=np.array(["cat", "dog", missing], object))
    with pytest.raises(ValueError, match=f"row 2 has {missing}"):
        pf.Loader(pf.open(np.zeros((3, 2, 2), np.uint8)), 1, plan=plan)
