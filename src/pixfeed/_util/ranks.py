"""Finds this process's rank and the world size, without importing or starting a framework."""

import contextlib
import os
import sys
from collections import Counter
from typing import Any

from pixfeed._util.cores import usable_cores
from pixfeed._util.errors import Message

# For SLURM, Open MPI and MPICH: the variables with a process's number, and with their count.
_LAUNCHERS = {
    "SLURM_PROCID": "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
}
_seeds_shared: Counter[str] = Counter()


def find_world_size(given: int | None) -> int:
    if given is not None:
        return given
    if job := _job():
        return job[1]
    world_size = _from_environment("WORLD_SIZE", low=1)
    if world_size is None and _from_environment("RANK"):
        problem = "RANK is set, but WORLD_SIZE is not."
        raise ValueError(Message(problem, "Set both, or give {world_size}."))
    return world_size or 1


def find_rank(given: int | None, world_size: int) -> int:
    if given is None and world_size == 1:
        return 0
    rank = given if given is not None else job[0] if (job := _job()) else _from_environment("RANK")
    if rank is None:
        raise ValueError(
            Message(
                f"The world size is {world_size}, but this process has no rank, so every process "
                "would get the same samples.",
                "Start torch.distributed or jax.distributed before the first batch, set RANK, or "
                "give the Loader {rank}.",
            )
        )
    if rank >= world_size:
        raise ValueError(
            Message(
                f"The rank is {rank}, but the world size is {world_size}.",
                "Give the Loader both {rank} and {world_size}, with the rank below the world size.",
            )
        )
    return rank


def cores_of_this_rank() -> int:
    return max(usable_cores() // (_from_environment("LOCAL_WORLD_SIZE", low=1) or 1), 1)


def ignored_launcher() -> Message | None:
    """A warning if only a cluster's launcher knows of other processes.

    Its variables are not taken for ranks: a batch script has them too, and so do unrelated tasks.
    """
    if _job() or _from_environment("WORLD_SIZE"):
        return None
    for rank, size in _LAUNCHERS.items():
        if rank in os.environ and os.environ.get(size, "1") != "1":
            return Message(
                f"{size} is {os.environ[size]}, but no distributed job has started, so every "
                "process gets the same rows.",
                "Start torch.distributed or jax.distributed first, or give the Loader {rank} and "
                "{world_size} from {} and {}. For all rows in each, give a world size of 1.",
                rank,
                size,
            )
    return None


def lightning_is_launching() -> bool:
    """Whether this is a process that Lightning started, before it has joined the first one."""
    imported = "lightning" in sys.modules or "pytorch_lightning" in sys.modules
    described = all(name in os.environ for name in ("WORLD_SIZE", "NODE_RANK", "LOCAL_RANK"))
    is_first = os.environ.get("LOCAL_RANK") == "0"
    return imported and described and not (is_first or "RANK" in os.environ or _job())


def first_seed(name: str, seed: int) -> int:
    """The seed of the first rank to get here with its n-th loader of this name.

    It goes through the job's key-value store, so no rank waits for another.
    """
    _seeds_shared[name] += 1
    key = f"pixfeed/seed/{name}/{_seeds_shared[name]}"
    if _worker():  # it would share its parent's connection
        return seed
    with contextlib.suppress(RuntimeError, ValueError):  # not every job has a working store
        if torch := _torch_job():
            return int(torch.distributed_c10d._get_default_store().compare_set(key, "", str(seed)))
        if jax := _jax_job():
            with contextlib.suppress(RuntimeError):  # another rank has set it
                jax.client.key_value_set(key, str(seed))
            return int(jax.client.blocking_key_value_get(key, 1000))
    return seed


def refuse_repeating_workers() -> None:
    if (worker := _worker()) and worker.num_workers > 1:
        raise ValueError(
            f"This Loader runs in each of a DataLoader's {worker.num_workers} workers, so they "
            "would all give the same batches. Loop over the Loader itself: it has threads of its "
            "own. Or give it a rank= and world_size= that count the workers."
        )


def _worker() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def _job() -> tuple[int, int] | None:
    """The rank and the world size, if a job of torch, JAX or torch_xla has started."""
    if torch := _torch_job():
        return torch.get_rank(), torch.get_world_size()
    if jax := _jax_job():
        return jax.process_id, jax.num_processes
    # To ask a runtime that has not started would start it, after which it cannot spawn.
    xla = sys.modules.get("torch_xla.runtime")
    if (
        xla
        and sys.modules["torch_xla"]._XLAC._xla_runtime_is_initialized()
        and xla.world_size() > 1
    ):
        return xla.global_ordinal(), xla.world_size()
    return None


def _torch_job() -> Any:
    torch = sys.modules.get("torch.distributed")
    return torch if torch and torch.is_available() and torch.is_initialized() else None


def _jax_job() -> Any:
    # jax.process_index() would start the back end, which the user may not have set up yet.
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return jax if jax and jax.client is not None else None


def _from_environment(name: str, low: int = 0) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < low:
        raise ValueError(
            f"{name} is {text!r}. Set it to a whole number from {low} on, or unset it."
        )
    return int(text)
