"""Real jobs of several processes. The programs are in jobs/."""

import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import random_pixels, save_image

import pixfeed as pf

JOBS = Path(__file__).parent / "jobs"

pytestmark = pytest.mark.slow


@pytest.fixture
def common(monkeypatch):
    monkeypatch.syspath_prepend(JOBS)
    return importlib.import_module("common")


def run(*arguments, succeeds=True, **environment):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=600)
        except BaseException:
            os.killpg(job.pid, signal.SIGTERM)  # torchrun passes it on
            raise
    assert (job.returncode == 0) == succeeds, output
    return output


def torchrun(ranks, program, folder, *arguments, **options):
    """Its rendezvous is in a file, so that it opens no port but gloo's, on loopback."""
    meeting = f"--rdzv-endpoint={folder}/rendezvous{ranks}"
    return run(
        *("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-id=job", meeting),
        *(JOBS / program, folder, *arguments),
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        **options,
    )


def noted(folder, name, ranks):
    """The global batch of each step."""
    logs = [(folder / f"{name}.{rank}.jsonl").read_text().splitlines() for rank in range(ranks)]
    return [[s for part in step for s in json.loads(part)] for step in zip(*logs, strict=True)]


def result(folder, name, rank=0):
    return json.loads((folder / f"{name}.{rank}.json").read_text())


def unbroken(common, epochs, **options):
    loader = common.make_loader(6, **options)
    return [common.samples(batch) for _ in range(epochs) for batch in loader]


def test_torchrun_is_killed_on_2_ranks_and_resumed_on_3_and_on_1(tmp_path, common, cache_folder):

    import torch

    for row, pixels in enumerate(random_pixels(common.ROWS, 8, 8, 3)):
        save_image(tmp_path / "images" / f"{row}.png", pixels)
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")

    # It saves at even steps, and an epoch has 4. Each kill loses one.
    assert "SIGKILL" in torchrun(2, "with_torchrun.py", tmp_path, "two", 7, succeeds=False)
    assert "SIGKILL" in torchrun(3, "with_torchrun.py", tmp_path, "three", 13, succeeds=False)
    torchrun(1, "with_torchrun.py", tmp_path, "one", 0)

    built = (tmp_path / "built").read_text().split()
    assert built
    assert sorted(built) == sorted(
        path.relative_to(cache_folder).as_posix().removesuffix(".seal")
        for path in cache_folder.glob("index/**/*.seal")
    )

    expected = unbroken(common, 4, data=pf.open(archive))
    assert noted(tmp_path, "two", 2) == expected[:7]
    assert noted(tmp_path, "three", 3) == expected[6:13]
    assert noted(tmp_path, "one", 1) == expected[12:]

    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = common.make_loader(6, pf.open(archive), to="torch")
    for batch in (loader.next_batch() for _ in range(16)):
        optimizer.zero_grad()
        (((model(batch["noisy"]) - batch["target"]) ** 2).mean((1, 2, 3)).sum() / 6).backward()
        optimizer.step()
    trained = torch.load(tmp_path / "checkpoint.pt")["model"]
    torch.testing.assert_close(trained["module.weight"], model.weight)


def test_lightning_fits_and_resumes_on_2_ranks(tmp_path, common):
    run(JOBS / "with_lightning.py", tmp_path, MASTER_PORT="0")
    train, valid = unbroken(common, 3), unbroken(common, 1, shuffle=False)
    assert noted(tmp_path, "whole-sanity", 2) == valid[:2]
    for name, start, validations in ("whole", 0, 3), ("within", 6, 2), ("end", 4, 2):
        assert noted(tmp_path, f"{name}-train", 2) == train[start:]
        assert noted(tmp_path, f"{name}-valid", 2) == valid * validations
        assert result(tmp_path, name)["rates"] == result(tmp_path, "torch")["rates"][start:]
    early = result(tmp_path, "early", 1)
    assert early["length"] != result(tmp_path, "early", 0)["length"]
    assert "estimated_stepping_batches" in early["warnings"][0]


def test_accelerate_and_trainer_on_2_ranks(tmp_path, common):
    torchrun(2, "with_hugging_face.py", tmp_path)
    expected = unbroken(common, 3)
    for epoch in range(3):
        rows = [row for step in expected[4 * epoch : 4 * epoch + 4] for row, _, _ in step]
        assert sorted(rows) == list(range(common.ROWS))

    weight, rates = result(tmp_path, "whole")["weight"], result(tmp_path, "torch")["rates"]
    for name, start in {"whole": 0, "between": 4, "within": 7, "skipped": 7}.items():
        assert noted(tmp_path, name, 2) == expected[start:]
        assert result(tmp_path, name) == {"rates": rates[start:], "weight": weight, "warnings": []}

    whole = result(tmp_path, "trainer-whole")
    assert len(whole["rates"]) == 6
    assert whole["rates"] == result(tmp_path, "trainer-torch")["rates"]
    for name, start in {"whole": 0, "between": 4, "within": 7}.items():
        assert noted(tmp_path, f"trainer-{name}", 2) == expected[start:]
        assert result(tmp_path, f"trainer-{name}") == whole

    for name, rank, remedy in [
        ("twice", 0, "Remove the script's own skipping"),
        ("short", 0, "len(loader) * accelerator.num_processes"),
        ("dispatched", 0, "world_size=1"),
        ("sharded", 1, "world_size=1"),
        ("seeds", 1, "the same seed"),
    ]:
        [warning] = result(tmp_path, name, rank)["warnings"]
        assert remedy in warning
    for name in "dispatched", "sharded":
        rows = [row for rank in (0, 1) for row in result(tmp_path, name, rank)["rows"]]
        assert sorted(rows) == list(range(common.ROWS))


def test_a_sharding_gives_each_jax_process_its_rows():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with ThreadPoolExecutor(2) as pool:
        for output in pool.map(lambda rank: run(JOBS / "with_jax.py", rank, port), (0, 1)):
            assert "checked" in output
