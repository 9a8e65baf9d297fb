"""Clear errors for code that was written for PyTorch's DataLoader."""

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import ParamSpec

Arguments = ParamSpec("Arguments")

_REMEDIES = {
    "dataset": "Give the dataset first, or as data=.",
    "num_workers": "Leave it out, or give threads=: batches are made on threads.",
    "drop_last": 'Give last="drop" for True, and nothing for False.',
    "sampler": "Leave it out: ranks and epochs need none. For weights, give plan=pf.Weighted(...).",
    "batch_sampler": "Leave it out: data.resize(pf.Buckets(...)) makes batches of one shape.",
    "collate_fn": "Give transforms=, whose functions get the stacked batch.",
    "pin_memory": 'Give to="torch" and device="cuda", which pins the memory and copies ahead.',
    "prefetch_factor": "Leave it out, or give prefetch=, which counts the batches of all threads.",
    "persistent_workers": "Leave it out: the threads go on from one epoch to the next.",
    "generator": "Give seed=, the same on every rank.",
    "worker_init_fn": "Leave it out: seed= decides all draws.",
}
_ONLY_PREFIXES = {"EXTENDED_ARG", "PRECALL"}


def explaining_torch_options(init: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Answers a DataLoader's keyword with what takes its place."""

    @functools.wraps(init)
    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> None:
        if found := [f"{name}=. {_REMEDIES[name]}" for name in options if name in _REMEDIES]:
            raise TypeError("A Loader takes no " + " Nor ".join(found))
        init(*args, **options)

    return checked


def is_in_worker() -> bool:
    """Whether this is a DataLoader's worker, whose Loader is a copy that ends with it."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def refuse_unpacking(caller: FrameType) -> None:
    """For `for x, y in loader`. A batch must be a plain dict, so it cannot object by itself."""
    if _unpacks_items(caller.f_code, caller.f_lasti):
        raise ValueError(
            "A batch is a dict, not a tuple to unpack. Write `for batch in loader`, and then "
            '`x, y = batch["image"], batch["label"]`.'
        )


@functools.lru_cache(maxsize=64)
def _unpacks_items(code: CodeType, offset: int) -> bool:
    """Whether the instruction there starts `for a, b in x` or `for i, (a, b) in enumerate(x)`."""
    every = [each for each in dis.get_instructions(code) if each.opname not in _ONLY_PREFIXES]
    rest = [each for each in every if each.offset >= offset]
    names = [each.opname for each in rest[:6]]
    loop = ["GET_ITER", "FOR_ITER", "UNPACK_SEQUENCE"]
    if names[:3] == loop:
        return True
    if names[:4] != ["CALL", *loop] or names[5:] != ["UNPACK_SEQUENCE"]:
        return False
    return any(each.argval == "enumerate" and _start(each) == _start(rest[0]) for each in every)


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (
        instruction.positions.lineno,
        instruction.positions.col_offset,
    )
