"""Lightning in one process, resumed from every kind of checkpoint. test_jobs.py has two ranks."""

import importlib
from pathlib import Path

import pytest

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("ignore:.*(val_dataloader|exists and is not|LeafSpec)")

STEPS = 4  # of an epoch

WHEN = {
    "each step": {"every_n_train_steps": 1},
    "epoch end": {"save_on_train_epoch_end": True},
    "validation end": {"save_on_train_epoch_end": False},
}


@pytest.fixture
def job(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "jobs")
    return importlib.import_module("with_lightning")


def fit(job, train, *, validates=True, **options):
    from common import samples

    seen = {"sanity": [], "train": [], "valid": []}
    valid = job.make_loader(6, to="torch", shuffle=False) if validates else None
    job.fit(lambda stage, _, batch: seen[stage].append(samples(batch)), train, valid, **options)
    return seen


def stream(job, **options):
    from common import samples

    loader = job.make_loader(6, **options)
    return [samples(loader.next_batch()) for _ in range(3 * len(loader))]


@pytest.mark.parametrize(
    ("when", "options"),
    [
        ("each step", {}),
        ("each step", {"estimates": True}),  # Lightning then sets the data up before it resumes
        ("validation end", {"estimates": True, "val_check_interval": 2}),
        ("each step", {"validates": False, "max_steps": 12, "max_epochs": -1, "endless": True}),
        ("epoch end", {}),
        ("epoch end", {"validates": False, "endless": True}),
        ("validation end", {}),
        ("validation end", {"val_check_interval": 3, "check_val_every_n_epoch": None}),
        ("validation end", {"val_check_interval": 2, "max_steps": 12, "endless": True}),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_exactly(when, options, job, tmp_path):
    options = dict(options)
    endless = options.pop("endless", False)

    def train():
        return job.make_loader(6, to="torch", endless=endless)

    expected = stream(job, endless=endless)
    saving = [job.checkpoints(tmp_path, **WHEN[when])]
    assert fit(job, train(), callbacks=saving, **options)["train"] == expected
    saved = {int(path.stem.removeprefix("step=")): path for path in tmp_path.glob("step=*.ckpt")}
    assert len(saved) >= 3
    resumed = {s: fit(job, train(), checkpoint=p, **options)["train"] for s, p in saved.items()}
    assert resumed == {step: expected[step:] for step in saved}


def test_the_epoch_that_lightning_cuts_short_under_max_steps_repeats_nothing(job, tmp_path):
    options = {"max_steps": 8, "max_epochs": -1, "validates": False}
    saving = [job.checkpoints(tmp_path, **WHEN["epoch end"])]
    fit(job, job.make_loader(6, to="torch"), callbacks=saving, **options)
    seen = fit(job, job.make_loader(6, to="torch"), checkpoint=tmp_path / "step=4.ckpt", **options)
    places = [stream(job).index(batch) for batch in seen["train"]]
    assert places in ([4, 8, 9, 10], [4, 5, 6, 7])  # the latter, should Lightning mend it


def test_the_sanity_check_takes_nothing_from_validation(job):
    seen, valid = fit(job, job.make_loader(6, to="torch")), stream(job, shuffle=False)
    assert (seen["sanity"], seen["valid"]) == (valid[:2], valid)


def test_a_look_at_the_first_batch_does_not_shift_the_epochs(job):
    train = job.make_loader(6, to="torch")
    next(iter(train))
    assert fit(job, train)["train"] == stream(job)


def test_limited_epochs_each_start_at_their_own_beginning(job):
    seen = fit(job, job.make_loader(6, to="torch"), limit_train_batches=1)
    assert seen["train"] == stream(job)[::STEPS]


@pytest.mark.parametrize(
    ("mode", "size", "warnings"),
    [("max_size_cycle", 11, 1), ("max_size_cycle", 6, 0), ("min_size", 11, 0)],
)
def test_a_loader_that_is_cycled_beside_a_longer_one_warns(
    job, monkeypatch, recwarn, mode, size, warnings
):
    from lightning.pytorch.utilities import CombinedLoader

    step = job.Model.training_step
    monkeypatch.setattr(job.Model, "training_step", lambda self, batch: step(self, batch[0]))
    loaders = [job.make_loader(each, to="torch") for each in (6, size)]
    fit(job, CombinedLoader(loaders, mode), validates=False)
    said = [str(each.message) for each in recwarn if each.category is pf.DataWarning]
    assert ["come again" in each for each in said] == [True] * warnings
