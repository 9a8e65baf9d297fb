import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, random_pixels, save_image

import pixfeed as pf
from pixfeed._loader.plans import bucketed

SIZES = [(8, 8), (4, 16), (16, 4)]
MODES = [{"last": "keep"}, {"last": "pad"}, {"last": "drop"}, {"endless": True}]
NOISE = [pf.Flip(), pf.Normalize(), pf.FlowMatch()]
BUCKET = np.array([0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 1])


def write(folder, buckets):
    for row, bucket in enumerate(buckets):
        save_image(folder / f"{row:03}.png", random_pixels(*SIZES[bucket], 3, seed=row))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("images"), BUCKET)


@pytest.fixture
def data(folder):
    return pf.open(folder).resize(SIZES)


def ranks(data, batch_size, world_size, **options):
    options = {"world_size": world_size, "threads": 0} | options
    return [pf.Loader(data, batch_size, rank=rank, **options) for rank in range(world_size)]


def steps(loaders, count=None):
    """Global batches. Ranks with unequal steps or shapes would fail here."""
    if count is not None:
        loaders = [itertools.chain.from_iterable(itertools.repeat(each)) for each in loaders]
    for slices in itertools.islice(zip(*loaders, strict=True), count):
        assert len({batch["image"].shape for batch in slices}) == 1
        yield {name: np.concatenate([batch[name] for batch in slices]) for name in slices[0]}


def real_rows(batches):
    return [row for batch in batches for row in batch["index"][~batch["padding"]].tolist()]


def without_padding(batch):
    return {name: values[~batch["padding"]] for name, values in batch.items()}


@pytest.mark.parametrize(
    ("last", "sizes", "real"),
    [("keep", [2, 6, 6, 8], 19), ("pad", [8, 8, 8, 8], 19), ("drop", [8, 8, 8], 14)],
)
def test_buckets_of_13_5_and_1_rows_in_batches_of_4_on_2_ranks(data, last, sizes, real):
    loaders, seen, orders = ranks(data, 4, 2, last=last, threads=1), set(), set()
    for epoch in range(10):
        assert [(each.epoch, each.position) for each in loaders] == [(epoch, 19 * epoch)] * 2
        batches = list(steps(loaders))
        assert sorted(len(batch["index"]) for batch in batches) == sizes
        assert len(loaders[0]) == len(sizes)
        rows = real_rows(batches)
        assert len(rows) == len(set(rows)) == real
        seen.update(rows)
        orders.add(tuple(rows))
        for batch in batches:
            for row, image in zip(batch["index"], batch["image"], strict=True):
                expected = random_pixels(*SIZES[BUCKET[row]], 3, seed=row)
                np.testing.assert_array_equal(image, expected, strict=True)
    assert (len(seen), len(orders)) == (19, 10)


def test_endless_batches_are_full_and_carry_rows_over(data):
    batches = list(steps(ranks(data, 4, 2, endless=True), 3 * 19))
    assert all(len(batch["index"]) == 8 and not batch["padding"].any() for batch in batches)
    assert set(real_rows(batches[:4])) == set(range(19))
    assert Counter(real_rows(batches)) == dict.fromkeys(range(19), 3 * 8)


@pytest.mark.parametrize("mode", MODES)
def test_every_step_resumes_on_another_world_size(data, mode):
    options = {"transforms": NOISE, **mode}
    loaders = ranks(data, 2, 2, **options)
    states, batches = [loaders[0].state_dict()], []
    for batch in steps(loaders, 3 * len(loaders[0])):
        batches.append(batch)
        states.append(json.loads(json.dumps(loaders[0].state_dict())))
        assert loaders[1].state_dict() == states[-1]
    for done, state in enumerate(states):
        resumed = ranks(data, *[(1, 4), (4, 1)][done % 2], **options)
        for loader in resumed:
            loader.load_state_dict(state)
            assert loader.state_dict() == state
        expected = batches[done : done + 3]
        for found, batch in zip(steps(resumed, len(expected)), expected, strict=True):
            if mode == {"last": "keep"}:  # its padding depends on the world size
                found, batch = without_padding(found), without_padding(batch)
            assert_same(found, batch)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"world_size": 2, "rank": 0}, "global batch 4 and last='keep' there, global batch 8"),
        ({"last": "drop"}, "last='keep' there, global batch 4 and last='drop' here"),
        ({"endless": True}, "endless=True here"),
    ],
)
def test_other_batching_is_refused_within_an_epoch(data, other, message):
    saved, resumed = pf.Loader(data, 4), pf.Loader(data, 4, **other)
    resumed.load_state_dict(saved.state_dict())
    saved.next_batch()
    with pytest.raises(pf.DataError, match=message):
        resumed.load_state_dict(saved.state_dict())
    assert resumed.position == 0


def test_another_global_batch_may_start_between_epochs(data):
    saved, resumed = pf.Loader(data, 4), pf.Loader(data, 3, last="pad")
    list(saved)
    resumed.load_state_dict(saved.state_dict())
    assert sorted(real_rows(resumed)) == list(range(19))
    assert resumed.epoch == 2


def test_a_world_that_grows_after_loading_is_noticed(data, monkeypatch):
    saved, resumed = pf.Loader(data, 4), pf.Loader(data, 4)
    saved.next_batch()
    resumed.load_state_dict(saved.state_dict())
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(pf.DataError, match="global batch 8"):
        next(iter(resumed))
    resumed.epoch = 1
    assert len(list(resumed)) == 4


@pytest.mark.parametrize("mode", MODES)
def test_at_gives_the_batch_that_holds_a_position(data, mode):
    loader = pf.Loader(data, 4, transforms=NOISE, **mode)
    loader.epoch = 10**12
    loader.next_batch()
    for _ in range(8):
        start, batch = loader.position, loader.next_batch()
        assert_same(loader.at(start), batch)
        assert_same(loader.at(start + (~batch["padding"]).sum() - 1), batch)


def test_no_batch_holds_a_dropped_row(data):
    with pytest.raises(ValueError, match="No batch starts"):
        pf.Loader(data, 4, last="drop").at(18)


def test_unshuffled_rows_keep_their_order_and_their_draws(data):
    loader = pf.Loader(data, 4, shuffle=False, transforms=NOISE, last="pad")
    first, second = list(loader), list(loader)
    rows = np.array(real_rows(first))
    for bucket in range(3):
        assert rows[BUCKET[rows] == bucket].tolist() == np.flatnonzero(bucket == BUCKET).tolist()
    for one, other in zip(first, second, strict=True):
        assert_same(one, other)


def test_no_two_samples_share_their_draws(data):
    def note(batch, rng):
        return batch | {"position": rng.position}

    batches = steps(ranks(data, 4, 2, last="pad", transforms=[note]), 12)
    positions = np.concatenate([batch["position"] for batch in batches])
    assert len(set(positions)) == 96
    assert sorted(positions[positions >= 0]) == list(range(3 * 19))


@pytest.mark.parametrize("endless", [False, True])
def test_buckets_are_mixed_evenly_through_the_epoch(data, endless):
    view = data.select(np.tile(np.arange(19), 30))
    loader = pf.Loader(view, 3, endless=endless)
    shapes = [batch["image"].shape[1:3] for batch in itertools.islice(loader, 190)]
    for size, share in zip(SIZES, [13, 5, 1], strict=True):
        so_far = np.cumsum([shape == size for shape in shapes])
        assert np.abs(so_far - np.arange(1, 191) * share / 19).max() < 2


@settings(max_examples=30)
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=5),
    st.integers(1, 9),
    st.sampled_from(["keep", "drop", "endless"]),
    st.sampled_from([None, 1]),
)
def test_a_schedule_of_several_rounds_tiles_positions_and_buckets(
    monkeypatch, lengths, size, ending, seed
):
    monkeypatch.setattr(bucketed, "_ROUND", 3)
    table, position, taken = (
        bucketed.BucketSchedule(lengths, size, ending, seed),
        0,
        [0] * len(lengths),
    )
    for epoch in range(1, 4):
        for _ in range(table.steps):
            step = table.step(position, 1, False)
            assert (step.start, step.bucket_offset) == (position, taken[step.bucket])
            position, taken[step.bucket] = step.next_start, step.bucket_offset + step.unpadded
        if ending != "endless":
            kept = [n if ending == "keep" or n < size else n - n % size for n in lengths]
            assert taken == [(epoch - 1) * n + k for n, k in zip(lengths, kept, strict=True)]
            assert position == epoch * sum(lengths)
            taken = [epoch * n for n in lengths]


def test_views_are_batched_by_their_own_rows(data):
    for view in data.split(7)[0], data.select([3, 3, 0, 18]), data.select(BUCKET == 1):
        batches = list(pf.Loader(view, 3))
        assert sorted(real_rows(batches)) == list(range(len(view)))
        for batch in batches:
            np.testing.assert_array_equal(batch["image"], view[batch["index"]]["image"])


def test_fields_in_different_buckets_have_one_shape_each(data):
    pairs = pf.open({"image": data, "other": data.resize([(4, 4), (8, 2)])})
    batches = list(pf.Loader(pairs, 4))
    assert sorted(real_rows(batches)) == list(range(19))
    for batch in batches:
        np.testing.assert_array_equal(batch["other"], pairs[batch["index"]]["other"])


@pytest.mark.filterwarnings("ignore:Row . is replaced")
def test_a_substitute_is_from_the_same_bucket_unless_all_of_that_is_bad(tmp_path):
    buckets = np.array([1, 1, 1, 2, 2, *[0] * 9])
    write(tmp_path, buckets)
    for row in 0, 3, 4:
        file = tmp_path / f"{row:03}.png"  # a JPEG's header still gives its bucket
        save_image(file, random_pixels(*SIZES[buckets[row]], 3), format="JPEG")
        file.write_bytes(file.read_bytes()[:-20])
    data = pf.open(tmp_path).resize(SIZES)
    runs = [
        list(steps(ranks(data, 4 // world, world, on_error="substitute", last="pad"), 15))
        for world in (1, 2, 4)
    ]
    assert Counter(buckets[real_rows(runs[0])].tolist()) == {0: 3 * 11, 1: 3 * 3}
    assert not {0, 3, 4} & set(real_rows(runs[0]))
    for first, *others in zip(*runs, strict=True):
        for other in others:
            assert_same(first, other)


def test_what_buckets_cannot_do_is_refused(data):
    with pytest.raises(ValueError, match="one size"):
        pf.Loader(data, 4, plan=pf.Progressive())
    with pytest.raises(ValueError, match="planned for batches of 4"):
        pf.Loader(data, 4).next_batch(5)


def test_a_running_loader_can_be_pickled(data):
    loader = pf.Loader(data, 4, endless=True, on_error="substitute")
    running = iter(loader)
    next(running)
    assert_same(next(iter(pickle.loads(pickle.dumps(loader)))), next(running))


@pytest.mark.parametrize(
    ("options", "saved", "rows"),
    [
        ({}, {}, [[15], [7], [0, 9, 16, 17]]),
        ({"last": "drop"}, {"last": "drop"}, [[7, 7, 7, 7], [0, 9, 16, 17], [15, 10, 3, 11]]),
        (
            {"endless": True},
            {"last": "endless", "position": 20},
            [[11, 15, 10, 3], [1, 5, 6, 12], [14, 0, 9, 16]],
        ),
        (
            {"plan": pf.Weighted([1, 2], by=np.arange(19) % 2)},
            {"order": "shuffled, weighted to repeats [0.6333, 1.407] e262b9437188"},
            [[15], [7], [2, 17, 1, 0]],
        ),
    ],
)
def test_stored_states_resume(data, options, saved, rows):
    """Users have stored such states. Never change these."""
    state = {"version": 1, "dataset": data.fingerprint, "rows": 19, "seed": 3, "order": "shuffled"}
    state |= {"position": 23, "label_calls": 0, "global_batch": 4, "last": "keep"}
    loader = pf.Loader(data, 4, seed=3, **options)
    loader.load_state_dict(state | saved)
    assert [loader.next_batch()["index"].tolist() for _ in rows] == rows
