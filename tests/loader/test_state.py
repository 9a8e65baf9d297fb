import itertools
import json
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, joined, random_pixels, run_python

import pixfeed as pf

TRANSFORMS = [pf.Flip(), pf.Normalize(), pf.Diffuse()]


def make(batch_size=4, rows=10, **options):
    return pf.Loader(pf.open(random_pixels(rows, 6, 9, 3)), batch_size, **options)


@pytest.mark.parametrize(
    "options", [{"last": "keep"}, {"last": "drop"}, {"last": "pad"}, {"endless": True}]
)
def test_every_step_resumes_in_a_new_process(options, tmp_path):
    loader = make(transforms=TRANSFORMS, **options)
    states, batches = [json.dumps(loader.state_dict())], []
    for _ in range(4):
        for batch in itertools.islice(loader, len(loader)):
            batches.append(batch)
            states.append(json.dumps(loader.state_dict()))
    states = states[: 3 * len(loader) + 1]
    np.save(tmp_path / "copy.npy", loader.dataset[:]["image"])

    code = """
        import itertools, json, pickle, sys, pixfeed as pf
        folder, options, total, *states = sys.argv[1:]
        results = []
        for done, state in enumerate(states):
            for _ in range(2):
                transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
                data = pf.open(folder + "/copy.npy")
                loader = pf.Loader(data, 4, transforms=transforms, **json.loads(options))
                loader.load_state_dict(json.loads(state))
                state = json.dumps(loader.state_dict())
            epochs = itertools.chain.from_iterable(itertools.repeat(loader))
            results.append(list(itertools.islice(epochs, int(total) - done)))
        with open(folder + "/results", "wb") as out:
            pickle.dump(results, out)
    """
    run_python(code, tmp_path, json.dumps(options), len(batches), *states)
    results = pickle.loads((tmp_path / "results").read_bytes())
    assert len(results) == len(states)
    for done, resumed in enumerate(results):
        for found, expected in zip(resumed, batches[done:], strict=True):
            assert_same(found, expected)


@pytest.mark.parametrize(("taken", "sizes"), [(0, [4, 4, 2]), (1, [4, 2]), (3, [4, 4, 2])])
def test_a_loop_finishes_the_saved_epoch_or_runs_the_next(taken, sizes):
    saved, resumed = make(), make()
    list(itertools.islice(saved, taken))
    resumed.load_state_dict(saved.state_dict())
    iter(resumed)
    assert len(resumed) == 3
    assert [len(batch["index"]) for batch in resumed] == sizes


def test_the_state_counts_delivered_batches_not_prefetched_ones():
    ahead = threading.Event()

    def watch(batch, rng):
        if rng.position[0] == 40:
            ahead.set()
        return batch

    loader, resumed = make(rows=100, transforms=[watch], prefetch=8), make(rows=100)
    running = iter(loader)
    for _ in range(3):
        next(running)
    assert ahead.wait(60)
    resumed.load_state_dict(loader.state_dict())
    assert_same(next(iter(resumed)), next(running))
    assert resumed.position == 16


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4)), max_size=4))
def test_a_run_survives_any_changes_of_batch_and_world_size(legs):
    options = {"transforms": TRANSFORMS, "endless": True, "rows": 23}
    state, batches = make(**options).state_dict(), []
    for batch_size, world_size, steps in [*legs, (1, 1, 1)]:
        ranks = [
            make(batch_size, rank=r, world_size=world_size, **options) for r in range(world_size)
        ]
        for loader in ranks:
            loader.load_state_dict(state)
        batches += itertools.chain(*itertools.islice(zip(*ranks, strict=True), steps))
        state = ranks[0].state_dict()
        assert all(loader.state_dict() == state for loader in ranks)
    assert_same(joined(batches), make(state["position"], **options).at(0))


def test_loading_does_not_replay():
    loader = make()
    loader.load_state_dict(loader.state_dict() | {"position": 10**15 + 2})
    assert_same(next(iter(loader)), loader.at(10**15 + 2))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seed": 1}, "seed 0 there, 1 here"),
        ({"shuffle": False}, "order 'shuffled' there, 'unshuffled' here"),
        ({"rows": 11}, r"dataset '\w+' there, '\w+' here; rows 10 there, 11 here"),
    ],
)
def test_another_run_is_refused_with_both_values(other, message):
    loader = make(**other)
    with pytest.raises(pf.DataError, match=message):
        loader.load_state_dict(make().state_dict() | {"position": 4})
    assert loader.position == 0


def test_the_same_rows_in_another_order_are_refused():
    loader = make()
    backwards = pf.Loader(loader.dataset.select(slice(None, None, -1)), 4)
    with pytest.raises(pf.DataError, match=loader.dataset.fingerprint):
        backwards.load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade pixfeed"),
        ({"version": None}, "not a loader's state"),
        ({"version": 0}, "'version' is 0"),
        ({"position": True}, "'position' is True"),
        ({"position": 2**62}, f"'position' is {2**62}"),
        ({"position": -1}, "'position' is -1"),
        ({"position": 1.5}, "'position' is 1.5"),
    ],
)
def test_a_newer_or_damaged_state_is_refused(change, message):
    with pytest.raises(pf.DataError, match=message):
        make().load_state_dict(make().state_dict() | change)


def test_a_state_of_format_1_resumes():
    """Users have stored such states. Never change this one."""
    pixels = (np.arange(10 * 6 * 9 * 3) % 251).astype(np.uint8).reshape(10, 6, 9, 3)
    data = pf.open({"image": pixels, "label": np.arange(10)}).split(2)[0]
    loader = pf.Loader(data, 4, seed=3)
    loader.load_state_dict(
        {
            "version": 1,
            "dataset": "e85aef069df4086e",
            "rows": 8,
            "seed": 3,
            "order": "shuffled",
            "position": 12,
            "label_calls": 0,
        }
    )
    assert next(iter(loader))["label"].tolist() == [2, 0, 8, 6]


def test_a_running_loader_can_be_pickled():
    loader = make(transforms=TRANSFORMS, endless=True)
    running = iter(loader)
    next(running)
    assert_same(next(iter(pickle.loads(pickle.dumps(loader)))), next(running))


def positions_as_field(batch, rng):
    return batch | {"position": np.array(rng.position)}


@pytest.mark.parametrize(
    ("rows", "taken", "epoch"), [(45, 25, 3), (30, 25, 4), (90, 25, 3), (45, 20, 2)]
)
def test_after_the_data_changed_a_new_epoch_starts_with_unused_draws(rows, taken, epoch):
    def make(rows):
        data = pf.open(np.zeros((rows, 1, 1), np.uint8))
        return pf.Loader(data, 4, transforms=[positions_as_field])

    old, new = make(40), make(rows)
    used = np.concatenate([old.next_batch()["position"] for _ in range(taken)])
    with pytest.raises(pf.DataError, match="strict=False"):
        new.load_state_dict(old.state_dict())
    with pytest.warns(pf.DataWarning, match=f"rows 40 there, {rows} here.* epoch {epoch}"):
        new.load_state_dict(old.state_dict(), strict=False)
    assert new.epoch == epoch
    batches = list(new)
    assert sorted(row for batch in batches for row in batch["index"]) == list(range(rows))
    assert batches[0]["position"].min() > used.max()


@pytest.mark.filterwarnings("error")
def test_strict_false_resumes_a_fitting_state_exactly_and_refuses_a_damaged_one():
    loader, resumed = (pf.Loader(pf.open(np.zeros((40, 1, 1), np.uint8)), 4) for _ in range(2))
    loader.next_batch()
    resumed.load_state_dict(loader.state_dict(), strict=False)
    assert resumed.position == 4
    with pytest.raises(pf.DataError, match="damaged"):
        resumed.load_state_dict(loader.state_dict() | {"position": -1}, strict=False)


def test_strict_false_starts_a_new_epoch_when_buckets_are_batched_otherwise():
    images = [np.zeros((*size, 3), np.uint8) for size in [(8, 16), (16, 8)] * 10]
    data = pf.open(images, key="two shapes").resize(pf.Buckets([(8, 16), (16, 8)]))
    loader, resumed = pf.Loader(data, 4), pf.Loader(data, 5)
    loader.next_batch()
    with pytest.warns(pf.DataWarning, match="global batch 4"):
        resumed.load_state_dict(loader.state_dict(), strict=False)
    assert resumed.position == 20
