import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python

import pixfeed as pf


def make(**options):
    return pf.Loader(pf.open(np.zeros((12, 1, 1), np.uint8)), 2, shuffle=False, **options)


def test_the_rank_is_found_at_use_not_at_construction(monkeypatch):
    loader = make()
    assert len(loader) == 6
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert len(loader) == 2
    assert [batch["index"].tolist() for batch in loader] == [[2, 3], [8, 9]]


def test_arguments_beat_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert make(world_size=1).at(0)["index"].tolist() == [0, 1]
    assert make(rank=2).at(0)["index"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("environment", "options", "message"),
    [
        ({"WORLD_SIZE": "2"}, {}, "has no rank"),
        ({}, {"world_size": 2}, "has no rank"),
        ({}, {"rank": 1}, "world size is 1"),
        ({"RANK": "1"}, {}, "WORLD_SIZE is not"),
        ({"WORLD_SIZE": "two"}, {}, "WORLD_SIZE is 'two'"),
    ],
)
def test_half_a_description_of_the_job_is_an_error(environment, options, message, monkeypatch):
    loader = make(**options)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=message):
        next(iter(loader))


JOBS = {
    "torch": """
    import torch.distributed as job
    job.init_process_group("gloo", f"file://{folder}/job", rank=rank, world_size=2)
    print("rows", *next(iter(loader))["index"])
    job.barrier()
    job.destroy_process_group()
    """,
    "jax": """
    import jax
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    print("rows", *next(iter(loader))["index"])
    assert not jax._src.xla_bridge.backends_are_initialized()
    """,
}


@pytest.mark.parametrize("framework", JOBS)
def test_the_rank_comes_from_a_real_job(framework, tmp_path, monkeypatch):
    start = """
    import sys, numpy as np, pixfeed as pf
    rank, folder, port = int(sys.argv[1]), *sys.argv[2:]
    loader = pf.Loader(pf.open(np.zeros((12, 1, 1), np.uint8)), 2, shuffle=False)"""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda r: run_python(start + JOBS[framework], r, tmp_path, port), (0, 1))
        assert [output.splitlines()[-1] for output in outputs] == ["rows 0 1", "rows 2 3"]
