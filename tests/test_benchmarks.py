import contextlib
import itertools
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import report
from benchmarks.checks import WrongWorkError, batches_to_check, check
from benchmarks.contenders import pixfeed
from benchmarks.inputs import Inputs
from benchmarks.runner import Runner, TrialError
from benchmarks.trial import Trial, fields
from benchmarks.workloads import BATCHES, OPTIONS, SHAPES, WORKLOADS, varied

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"), rows=24)


def first_batches(inputs, name):
    known, workload = inputs.provide(name), WORKLOADS[name]
    batches = itertools.islice(pixfeed.batches(workload, inputs.root), batches_to_check(workload))
    return workload, [fields(batch) for batch in batches], known


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (workload.shape[0] >= 1024))
        for name, workload in WORKLOADS.items()
    ],
)
def test_pixfeed_does_each_workload(inputs, name):
    check(*first_batches(inputs, name))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda x, rows: x.astype(np.float64), "not float32"),
        (lambda x, rows: x[1:], "shape"),
        (lambda x, rows: x * 127.5, "not scaled"),
        (lambda x, rows: x / 2 + 0.5, "not the input's"),
        (lambda x, rows: x[:, :, ::2].repeat(2, 2) / 2 + x[:, :, 1::2].repeat(2, 2) / 2, "sharp"),
        (lambda x, rows: rows, "0% of the samples are flipped"),
        (lambda x, rows: np.concatenate([rows[:128], rows[128:, :, ::-1]]), "not shuffled"),
    ],
)
def test_skipped_work_is_noticed(inputs, spoil, complaint):
    workload, [[images]], known = first_batches(inputs, "arrays")
    in_order = np.resize(np.load(inputs.root / "arrays.npy"), images.shape) / np.float32(127.5) - 1
    with pytest.raises(WrongWorkError, match=complaint):
        check(workload, [[spoil(images, in_order)]], known)


def test_whole_images_do_not_pass_for_random_crops(inputs):
    workload, _, known = first_batches(inputs, "crops")
    with pytest.raises(WrongWorkError, match="of the area"):
        check(workload, first_batches(inputs, "photos")[1], known)


def test_variants_deliver_what_their_rate_is_counted_in(inputs):
    pytest.importorskip("torch")
    inputs.provide("arrays")
    for variant in [*SHAPES, *BATCHES, *OPTIONS]:
        workload = varied("arrays", variant)
        batch = pixfeed.loader(workload, inputs.root, variant, endless=True).at(0)["image"]
        assert np.prod(batch.shape) == workload.batch * np.prod(workload.shape)


@pytest.mark.slow
def test_a_trial_is_measured_in_its_own_process_and_reported(inputs):
    runner, trial = Runner(inputs, Path("absent"), 0.01), Trial("arrays", "pixfeed")
    with pytest.raises(TrialError, match="absent is no environment"):
        next(runner.rounds(Trial("arrays", "torch")))
    with contextlib.closing(runner.rounds(trial)) as rounds:
        result, second = next(rounds), next(rounds)
    assert result["first_batch"] == second["first_batch"]  # it was the same process
    assert set(result) == {"rate", "cpu", "memory", "first_batch"}

    peer = [result | {"rate": rate} for rate in (10, 50, 20)]
    rounds = {trial: [result | {"rate": 60}], Trial("arrays", "torch"): peer}
    rows = [*report.summarise(rounds).values()]
    assert "| arrays | pixfeed | 60 |  | 3.00x |" in report.markdown("peers", rows)
    assert "| arrays | torch | 20 | 200% | 1.00x |" in report.markdown("peers", rows)
    page = report.with_tables("a\n<!-- peers -->\nold\n<!-- end -->\nb\n", {"peers": rows})
    assert page == f"a\n<!-- peers -->\n\n{report.markdown('peers', rows)}\n<!-- end -->\nb\n"
    assert "torch" in ElementTree.fromstring(report.chart(rows)).itertext()
