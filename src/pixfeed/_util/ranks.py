"""Finds this process's rank and the world size, without importing or starting a framework."""

import os
import sys

from pixfeed._util.cores import usable_cores
from pixfeed._util.errors import Message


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


def refuse_repeating_workers() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and (worker := data.get_worker_info()) and worker.num_workers > 1:
        raise ValueError(
            f"This Loader runs in each of a DataLoader's {worker.num_workers} workers, so they "
            "would all give the same batches. Loop over the Loader itself: it has threads of its "
            "own. Or give it a rank= and world_size= that count the workers."
        )


def _job() -> tuple[int, int] | None:
    """The rank and the world size, if torch.distributed or jax.distributed has started."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    # jax.process_index() would start the back end, which the user may not have set up yet.
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax and jax.client is not None:
        return jax.process_id, jax.num_processes
    return None


def _from_environment(name: str, low: int = 0) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < low:
        raise ValueError(
            f"{name} is {text!r}. Set it to a whole number from {low} on, or unset it."
        )
    return int(text)
