import os
import threading

import numpy as np
import pytest

import pixfeed as pf
from pixfeed._util import cores as _cores


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up 64 cores, and control groups with these files."""

    def set_up(memberships, files):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr(_cores, "_MEMBERSHIPS", tmp_path / "memberships")
        monkeypatch.setattr(_cores, "_GROUPS", tmp_path)
        for name, text in (files | ({"memberships": memberships} if memberships else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return set_up


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/job", {"pod/job/cpu.max": "max 1000", "pod/cpu.max": "6000 1000"}, 6),
        ("0::/pod/job", {"pod/job/cpu.max": "4000 1000", "pod/cpu.max": "6000 1000"}, 4),
        ("0::/pod/job", {"pod/other/cpu.max": "4000 1000"}, 64),
        ("2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "1"}, 5),
        ("2:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
    ],
)
def test_the_tightest_quota_counts(machine, memberships, files, cores):
    machine(memberships, files)
    assert _cores.usable_cores() == cores


@pytest.mark.parametrize(("quota", "ranks", "threads"), [(12, 4, 3), (2, 8, 1), (64, 1, 16)])
def test_the_ranks_share_the_quota(machine, monkeypatch, quota, ranks, threads):
    machine("0::/", {"cpu.max": f"{quota}000 1000"})
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    before = set(threading.enumerate())
    with pf.Loader(pf.open(np.zeros((100, 8, 8, 3), np.uint8)), 2) as loader:
        loop = iter(loader)
        next(loop)
        assert len(set(threading.enumerate()) - before) == threads
