"""What a Loader offers to code that trains with it: `sampler` and `waited`."""

import itertools
import threading
import types

import numpy as np
import pytest

import pixfeed as pf
from pixfeed._loader import prefetch

DATA = pf.open(np.zeros((10, 1, 1), np.uint8))


def rows(batches):
    return [row for batch in batches for row in batch["index"].tolist()]


def epoch(number):
    return rows([pf.Loader(DATA, 10).at(10 * number)])


@pytest.mark.parametrize("asked", [0, 1, 5])
@pytest.mark.parametrize("taken", [0, 1, 3])
def test_the_loop_after_set_epoch_runs_that_epoch(taken, asked):
    loader = pf.Loader(DATA, 4)
    list(itertools.islice(loader, taken))
    loader.sampler.set_epoch(asked)
    assert (rows(loader), rows(loader)) == (epoch(asked), epoch(asked + 1))


def test_set_epoch_keeps_the_place_of_a_loaded_state_and_of_a_running_loop():
    loader, resumed = pf.Loader(DATA, 4), pf.Loader(DATA, 4)
    loader.epoch = 2
    running = iter(loader)
    next(running)
    resumed.load_state_dict(loader.state_dict())
    for each in loader, resumed:
        each.sampler.set_epoch(2)
    assert rows(running) == rows(resumed) == epoch(2)[4:]


def test_set_epoch_counts_an_endless_loader_in_full_batches():
    loader = pf.Loader(DATA, 4, endless=True)
    loader.sampler.set_epoch(7)
    assert loader.position == 7 * len(loader) * 4
    with pytest.raises(ValueError, match="epoch"):
        loader.sampler.set_epoch(-1)


@pytest.mark.parametrize("world_size", [1, 2])
def test_endless_buckets_with_sizes_of_their_own_neither_repeat_nor_drift(world_size):
    sizes = [(16, 16), (16, 32), (32, 16)]
    images = [np.zeros((*sizes[row % 3], 3), np.uint8) for row in range(23)]
    data = pf.open(images).resize(pf.Buckets(sizes))
    options = {"endless": True, "threads": 0, "rank": 0, "world_size": world_size}
    loader, resumed = (
        pf.Loader(data, lambda shape: 5 if shape[0] == shape[1] else 3, **options) for _ in range(2)
    )
    for number in range(30):
        reached = loader.position
        loader.set_epoch(number)
        resumed.position = 0
        resumed.set_epoch(number)
        assert loader.position == resumed.position == reached
        batches = list(itertools.islice(loader, len(loader)))
        resumed.next_batch()
        assert rows(map(resumed.collate_fn, resumed.batch_sampler)) == rows(batches)


def test_a_loop_that_stops_at_the_last_batch_keeps_the_next_epoch_under_way():
    made, ahead = [], threading.Event()

    def note(batch, rng):
        made.append(int(rng.position[0]))
        if made[-1] == 10:
            ahead.set()
        return batch

    with pf.Loader(DATA, 4, transforms=[note], threads=1) as loader:
        list(itertools.islice(loader, len(loader)))
        assert ahead.wait(60)
        assert rows(loader) == epoch(1)
    assert made.count(10) == 1


def test_waited_counts_the_time_within_the_loader_only(monkeypatch):
    now = 0.0

    def slow(batch, rng):
        nonlocal now
        now += 2
        return batch

    monkeypatch.setattr(prefetch, "time", types.SimpleNamespace(perf_counter=lambda: now))
    loader = pf.Loader(DATA, 4, transforms=[slow], threads=0)
    for _ in loader:
        now += 100  # training
    assert loader.waited == 6
    loader.at(0)
    loader.next_batch()
    assert loader.waited == 8
