"""What code that was written for a DataLoader does to a Loader."""

import sys
import types

import numpy as np
import pytest
from support import assert_same

import pixfeed as pf

DATA = pf.open(np.zeros((10, 1, 1), np.uint8))

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")


def rows(batches):
    return [row for batch in batches for row in batch["index"].tolist()]


@pytest.mark.parametrize("last", ["keep", "drop"])
def test_peek_gives_the_next_batch_and_disturbs_no_loop(last):
    loader = pf.Loader(DATA, 4, last=last, transforms=[pf.Normalize(), pf.Diffuse()])
    peeked, count = loader.peek(), 0
    for _ in range(2):
        for batch in loader:
            assert_same(batch, peeked)
            peeked, count = loader.peek(), count + 1
    assert count == 2 * len(loader)


@pytest.mark.parametrize("options", [{}, {"endless": True}, {"shuffle": False}], ids=str)
def test_a_loop_that_another_ends_warns_once(options):
    loader = pf.Loader(DATA, 2, **options)
    with pytest.warns(pf.DataWarning, match=r"loader\.peek\(\)") as seen:
        [next(iter(loader)) for _ in range(2) for _batch in loader]
    assert len(seen) == 1


def test_a_look_at_the_first_batch_that_costs_an_epoch_warns():
    loader = pf.Loader(DATA, 2)
    next(iter(loader))
    with pytest.warns(pf.DataWarning, match="peek"):
        list(loader)
    assert loader.epoch == 2


def test_no_warning_where_nothing_is_lost_unawares():
    loader, validation = pf.Loader(DATA, 2), pf.Loader(DATA, 2, shuffle=False)
    next(iter(loader)), next(iter(validation))
    loader.set_epoch(0)
    assert rows(loader) == rows([pf.Loader(DATA, 10).at(0)])
    assert rows(validation) == list(range(10))
    for step, _ in enumerate(loader):
        if step == 2:
            break
    assert len(list(loader)) == 5


def test_the_batch_size_can_be_read_and_assigning_another_warns():
    loader = pf.Loader(DATA, 4)
    loader.batch_size = 4
    with pytest.warns(pf.DataWarning, match="next_batch"):
        loader.batch_size = 8
    assert loader.batch_size == loader.batch_sampler.batch_size == len(loader.peek()["index"]) == 4


def test_a_data_loaders_options_are_answered_with_ours():
    with pytest.raises(TypeError, match='num_workers=.*threads=.*drop_last=.*last="drop"'):
        pf.Loader(DATA, 4, num_workers=2, drop_last=True)


def test_unpacking_a_batch_is_explained():
    loader = pf.Loader(DATA, 4)
    with pytest.raises(ValueError, match="A batch is a dict"):
        for _x, _y in loader:
            pass
    with pytest.raises(ValueError, match="A batch is a dict"):
        for _step, (_x, _y) in enumerate(loader):
            pass
    taken = 0
    for _batch, (_x, _y) in zip(loader, [(0, 1)] * 3, strict=True):
        taken += 1
    for _step, _batch in enumerate(loader):
        taken += 1
    assert taken == 6


@pytest.mark.parametrize(
    "names", [("SLURM_PROCID", "SLURM_NTASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]
)
def test_a_launcher_without_a_job_warns_once(names, monkeypatch):
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "2")
    loader = pf.Loader(DATA, 5)
    with pytest.warns(pf.DataWarning, match=f"same rows.*{names[0]}") as seen:
        list(loader), list(loader)
    assert len(seen) == 1
    assert len(rows(pf.Loader(DATA, 5, world_size=1))) == 10
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(rows(pf.Loader(DATA, 5))) == 5


def test_the_rank_comes_from_xla_once_it_has_started(monkeypatch):
    started = False
    native = types.SimpleNamespace(_xla_runtime_is_initialized=lambda: started)
    runtime = types.SimpleNamespace(world_size=lambda: 2, global_ordinal=lambda: 1)
    monkeypatch.setitem(sys.modules, "torch_xla", types.SimpleNamespace(_XLAC=native))
    monkeypatch.setitem(sys.modules, "torch_xla.runtime", runtime)
    loader = pf.Loader(DATA, 2, shuffle=False)
    assert rows([loader.peek()]) == [0, 1]
    started = True
    assert rows([loader.peek()]) == [2, 3]
