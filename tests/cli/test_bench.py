import itertools
import re
import time

import numpy as np
import pytest
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._cli.bench import advice
from pixfeed._io.files import FileSet
from pixfeed._tools.inspect.timing import measure_rate, measure_stages


@pytest.fixture
def folder(tmp_path):
    for i in range(4):
        save_image(tmp_path / f"d/{i}.jpg", random_pixels(20, 20 + i, 3))
    return tmp_path / "d"


@pytest.mark.parametrize(
    ("line", "has", "lacks"),
    [
        ("d --resize 8", "read decode resize transform", "generate"),
        ("d --resize 8 --cache --transforms normalize,diffuse", "transform", "decode resize"),
        ("d --buckets 16,8 --transforms none", "decode resize", "generate"),
        ("d --resize 8 --crop random", "decode resize transform", "generate"),
        ("gmm --transforms FlowMatch", "generate transform", "decode resize"),
        ("wae/gmm --step-ms 1", "generate", "decode resize"),
    ],
)
def test_it_reports_the_stages_that_run(cli, folder, line, has, lacks):
    arguments = "bench", *line.split(), "--seconds", 0, "--batch-size", 4
    report = cli.json(*arguments)
    assert set(has.split()) <= set(report["stages"]) - set(lacks.split()) == set(report["stages"])
    assert sum(report["stages"].values()) == pytest.approx(1)
    assert report["batch_size"] == 4
    assert "samples/s" in cli(*arguments).out


def test_time_is_charged_to_the_stage_that_spends_it(folder, monkeypatch):
    clock, read = [0], FileSet.read

    def spend(amount, result):
        clock[0] += amount
        return result

    slow = [lambda batch, rng: spend(1, batch)]
    loader = pf.Loader(pf.open(folder).resize(8), 4, transforms=slow, threads=0)
    loader.at(0)
    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0])
    monkeypatch.setattr(FileSet, "read", lambda *given: spend(3, read(*given)))
    assert measure_stages(loader, 0) == {"read": 0.75, "transform": 0.25}


def test_the_rate_counts_delivered_samples_across_epochs(monkeypatch):
    loader = pf.Loader(pf.open(np.zeros((10, 8, 8, 1), np.uint8)), 4, threads=0)
    loader.at(0)
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    rate = measure_rate(loader, 30)
    assert rate.samples == loader.position > 10


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"stages": {"decode": 0.5, "resize": 0.3}}, "80% of the work.*5 GB of disk"),
        ({"stages": {"read": 0.9}, "busy_cores": 0.2}, "wait for storage. Try --threads 32"),
        ({"stages": {"generate": 1}, "busy_cores": 2}, "only 2.0 cores busy"),
        ({"stages": {"other": 0.5}}, "--batch-size 256"),
        ({"cores": 16}, "--threads 16"),
        ({"stages": {"decode": 0.9}, "step_ms": 50, "waited": 0.01}, "keeps up"),
    ],
)
def test_advice_follows_the_measurements(changes, hint):
    usual = {"stages": {}, "threads": 8, "cores": 8, "busy_cores": 7.5, "batch_size": 64}
    usual |= {"step_ms": 0, "waited": 1, "cached": False}
    assert list(advice(usual, 0)) == []
    [line] = advice(usual | changes, 5 * 10**9)
    assert re.search(hint, line)
