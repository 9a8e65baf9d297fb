import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels

import pixfeed as pf


def dataset(rows):
    return pf.open({"image": random_pixels(rows, 6, 9, 3), "label": np.arange(rows) * 2})


def jitter(batch, rng):
    return batch | {"draw": rng.integers(2**62), "position": rng.position.copy()}


def transforms():
    return [pf.Flip(), pf.Normalize(), pf.Diffuse(), jitter]


def real_samples(data, batch_size, world_size=1, epochs=1, **options):
    """All ranks' samples in the order of their positions, without padding."""
    loaders = [
        pf.Loader(data, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    steps = [step for _ in range(epochs) for step in zip(*loaders, strict=True)]
    assert len(steps) == epochs * len(loaders[0])
    assert all(len({len(batch["index"]) for batch in step}) == 1 for step in steps)
    everything = joined(itertools.chain(*steps))
    return {name: values[~everything["padding"]] for name, values in everything.items()}


@given(
    rows=st.integers(1, 40),
    batch_size=st.integers(1, 12),
    world_size=st.integers(1, 4),
    threads=st.integers(0, 4),
    prefetch=st.integers(0, 6),
    last=st.sampled_from(["keep", "pad"]),
    shuffle=st.booleans(),
    seed=st.integers(0, 2**64 - 1),
)
def test_samples_depend_only_on_seed_and_position(
    rows, batch_size, world_size, threads, prefetch, last, shuffle, seed
):
    data, run = dataset(rows), {"transforms": transforms(), "seed": seed, "shuffle": shuffle}
    expected = real_samples(data, rows, epochs=2, threads=0, **run)
    how = {"threads": threads, "prefetch": prefetch, "last": last}
    assert_same(real_samples(data, batch_size, world_size, 2, **run, **how), expected)
    assert sorted(expected["index"]) == sorted([*range(rows)] * 2)
    np.testing.assert_array_equal(expected["label"], expected["index"] * 2)


@given(st.integers(1, 30), st.integers(1, 50), st.integers(1, 3))
def test_endless_batches_are_full_and_follow_the_epochs(rows, batch_size, world_size):
    data, options = dataset(rows), {"transforms": [jitter], "world_size": world_size}
    ranks = [
        pf.Loader(data, batch_size, endless=True, rank=r, **options) for r in range(world_size)
    ]
    found = joined(itertools.chain(*itertools.islice(zip(*ranks, strict=True), 3)))
    count = 3 * batch_size * world_size
    expected = real_samples(data, rows, epochs=-(-count // rows), transforms=[jitter], threads=0)
    assert_same(found, {name: values[:count] for name, values in expected.items()})


def test_no_draw_repeats_over_threads_epochs_and_ranks():
    def run():
        options = {"transforms": [jitter], "threads": 4, "world_size": 2, "last": "pad"}
        loaders = [pf.Loader(dataset(37), 4, rank=rank, **options) for rank in (0, 1)]
        return joined(batch for loader in loaders for _ in range(2) for batch in loader)

    first = run()
    assert len(set(first["draw"].tolist())) == len(first["draw"]) == 80
    assert sorted(first["position"][~first["padding"]]) == list(range(74))
    assert np.all(first["position"][first["padding"]] < 0)
    assert_same(run(), first)


@pytest.mark.parametrize(
    ("rows", "last", "sizes", "padding"),
    [
        (10, "keep", [2, 1], 2),
        (10, "pad", [2, 2], 6),
        (10, "drop", [2], 0),
        (3, "keep", [1], 1),
        (3, "pad", [2], 5),
        (16, "pad", [2, 2], 0),
    ],
)
def test_four_ranks_take_equal_steps(rows, last, sizes, padding):
    data = dataset(rows)
    ranks = [list(pf.Loader(data, 2, last=last, rank=r, world_size=4)) for r in range(4)]
    assert [[len(batch["index"]) for batch in rank] for rank in ranks] == [sizes] * 4
    found = joined(itertools.chain(*ranks))
    assert found["padding"].sum() == padding
    real = found["index"][~found["padding"]]
    assert len(set(real.tolist())) == len(real) == (8 if last == "drop" else rows)
    np.testing.assert_array_equal(found["image"], data[found["index"]]["image"])


def test_dropped_rows_keep_their_positions():
    loader = pf.Loader(dataset(10), 4, last="drop", transforms=[jitter])
    positions = joined([*loader, *loader])["position"]
    assert positions.tolist() == [*range(8), *range(10, 18)]
    assert loader.position == 20
    with pytest.raises(ValueError, match="No batch starts at position 8"):
        loader.at(8)


def test_validation_passes_repeat_their_draws_unless_endless():
    loader = pf.Loader(dataset(10), 4, shuffle=False, last="pad", transforms=transforms())
    first = joined(loader)
    assert first["index"].tolist() == [*range(10), 0, 1]
    assert_same(joined(loader), first)
    endless = pf.Loader(dataset(10), 10, shuffle=False, endless=True, transforms=transforms())
    assert not np.array_equal(endless.at(0)["noise"], endless.at(10)["noise"])


def test_an_abandoned_epoch_is_skipped():
    loader = pf.Loader(dataset(10), 4)
    for _ in loader:
        break
    assert (loader.position, loader.epoch, len(loader)) == (4, 0, 3)
    assert_same(joined(loader), joined(map(loader.at, (10, 14, 18))))


def test_breaking_at_the_last_batch_skips_nothing():
    loader = pf.Loader(dataset(10), 4)
    list(itertools.islice(loader, 3))
    assert_same(next(iter(loader)), loader.at(10))


def test_iter_alone_changes_nothing():
    loader = pf.Loader(dataset(10), 4)
    running = iter(loader)
    next(running)
    iter(loader)
    assert_same(next(running), loader.at(4))


def test_a_new_iterator_ends_the_older_one():
    loader = pf.Loader(dataset(10), 4)
    old, new = iter(loader), iter(loader)
    next(old)
    assert_same(next(new), loader.at(10))
    assert list(old) == []
    del old
    assert len(list(new)) == 2
    assert list(new) == []


def test_a_new_endless_iterator_goes_on_from_the_position():
    loader = pf.Loader(dataset(10), 4, endless=True)
    for position in 0, 4, 8, 12:
        assert_same(next(iter(loader)), loader.at(position))


def test_epoch_and_position_can_be_set():
    loader = pf.Loader(dataset(10), 4)
    loader.epoch = 5
    assert loader.position == 50
    assert_same(joined(loader), joined(map(loader.at, (50, 54, 58))))
    loader.position = 23
    assert_same(joined(loader), joined(map(loader.at, (23, 27))))
    assert loader.epoch == 3


def test_a_running_loop_follows_a_new_position():
    loader = pf.Loader(dataset(10), 4)
    running = iter(loader)
    first, _ = next(running), next(running)
    loader.position = 0
    assert_same(next(running), first)
    assert len(list(running)) == 2


def test_at_changes_nothing():
    loader = pf.Loader(dataset(10), 4, transforms=transforms())
    third = loader.at(8)
    assert loader.position == 0
    assert_same(list(loader)[2], third)


def test_next_batch_takes_any_size_and_goes_on_across_epochs():
    loader = pf.Loader(dataset(10), 4, last="drop", transforms=[jitter])
    positions = [loader.next_batch(size)["position"].tolist() for size in (3, None, 5, 2)]
    assert positions == [[0, 1, 2], [3, 4, 5, 6], [10, 11, 12, 13, 14], [15, 16]]


def test_no_global_random_state_is_read_or_changed():
    import random

    runs = []
    for seed in 1, 2:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
        runs.append(joined(pf.Loader(dataset(20).split(5)[0], 4, transforms=transforms())))
        assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002
    assert_same(*runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"seed": None}, "seed must be a whole number"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"last": "padd"}, "Did you mean 'pad'"),
        ({"last": "drop", "batch_size": 11}, 'leaves no batch.*last="pad"'),
        ({"to": "pytorch"}, "Did you mean 'torch'"),
        ({"device": "cuda"}, 'Add to="torch"'),
        ({"rank": 2, "world_size": 2}, "rank is 2, but the world size is 2"),
        ({"threads": -1}, "threads must be at least 0"),
        ({"on_error": "skip"}, "on_error must be one of"),
        ({"max_bad_rows": 3}, 'needs on_error="substitute"'),
        ({"plan": 3}, "plan must be"),
        ({"transforms": pf.Flip()}, "must be a list"),
        ({"transforms": [pf.Flip]}, r"Add \(\)"),
        ({"transforms": ["flip"]}, "must be a callable"),
        ({"data": np.zeros((4, 2, 2))}, r"Use pf\.open"),
        ({"data": dataset(3).select([])}, "no rows"),
    ],
)
def test_senseless_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        next(iter(pf.Loader(**{"data": dataset(10), "batch_size": 4} | options)))
