"""A loader's saved state."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.position import MAX_POSITION
from pixfeed._util.errors import DataError, warn

_VERSION = 1
_RANGES = {"version": (1, _VERSION), "position": (0, MAX_POSITION)}

Fingerprints = Callable[[], Iterable[str]]  # the others that the same rows may have


class Run(NamedTuple):
    """Everything that decides which row is at a position."""

    dataset: str  # its fingerprint
    rows: int
    seed: int
    order: str


def save(run: Run, batcher: Batcher, position: int, label_calls: int) -> dict[str, Any]:
    state = _common(run, position, label_calls)
    if batching := batcher.batching():
        state["global_batch"], state["last"] = batching
    return state


def check_batching(state: Mapping[str, Any], batcher: Batcher) -> None:
    if difference := _other_batching(state, batcher):
        raise DataError(
            f"This state is from a run that batched its buckets otherwise: {difference} "
            f"(batch_size {batcher.batch_size} x world_size {batcher.world_size}). Keep those as "
            "they were, and load once the job has its ranks; or set loader.epoch instead, or give "
            "strict=False."
        )


def _other_batching(state: Mapping[str, Any], batcher: Batcher) -> str:
    """With buckets, the global batch size and `last` may change only between epochs."""
    if not (batching := batcher.batching()) or not state["position"]:
        return ""
    saved = state.get("global_batch"), state.get("last")
    is_endless = "endless" in (saved[1], batching[1])
    if saved == batching or not (is_endless or state["position"] % batcher.order.length):
        return ""
    there, here = (
        f"global batch {size} and " + ("endless=True" if last == "endless" else f"last={last!r}")
        for size, last in (saved, (batching[0], batching[1]))
    )
    return f"{there} there, {here} here"


def load(run: Run, state: Mapping[str, Any], others: Fingerprints) -> tuple[int, int]:
    """The position and label calls in `state`, provided that it was saved from the same run."""
    if differences := _differences(run, state, others):
        raise DataError(
            f"This state is from another run: {differences}. Build the Loader as it was then, or "
            "go on with a new epoch: load_state_dict(state, strict=False). Or set loader.position."
        )
    return int(state["position"]), int(state["label_calls"])


def new_start(
    run: Run, state: Mapping[str, Any], others: Fingerprints, batcher: Batcher
) -> int | None:
    """Where to go on from a state that does not fit, with a warning. None if it does fit."""
    differences = _differences(run, state, others)
    if not (differences := differences or _other_batching(state, batcher)):
        return None
    position, length = int(state["position"]), batcher.order.length
    epoch = -(-position // length)  # positions key the draws, so none may come again
    if length == run.rows and state["order"] == run.order:  # an epoch was one pass over the rows
        epoch = max(epoch, -(-position // max(int(state["rows"]), 1)))  # never count backwards
    warn(
        f"This state is from another run: {differences}. Going on from the start of epoch {epoch}, "
        "with draws that were not used yet."
    )
    return epoch * length


def _differences(run: Run, state: object, others: Fingerprints) -> str:
    """What is not as it was in the run that saved `state`. Anything but a state is an error."""
    if not isinstance(state, Mapping):
        raise TypeError(f"A state is the dict from state_dict(), not {type(state).__name__}.")
    version = state.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise DataError(
            f"This state has format version {version}, but this pixfeed reads only up to version "
            f"{_VERSION}. Upgrade pixfeed."
        )
    for key, example in _common(run, 0, 0).items():
        value = state.get(key)
        if not (isinstance(value, str) if isinstance(example, str) else _is_count(key, value)):
            raise DataError(
                f"This is not a loader's state, or it is damaged: its {key!r} is {value!r}. Give "
                "the dict from state_dict() as it was."
            )
    is_alike = state["dataset"] != run.dataset and state["rows"] == run.rows
    if is_alike and state["dataset"] in others():
        run = run._replace(dataset=state["dataset"])
    return "; ".join(
        f"{key} {state[key]!r} there, {value!r} here"
        for key, value in run._asdict().items()
        if state[key] != value
    )


def _is_count(key: str, value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        return False
    low, high = _RANGES.get(key, (0, math.inf))
    return low <= int(value) <= high


def _common(run: Run, position: int, label_calls: int) -> dict[str, Any]:
    return {"version": _VERSION, **run._asdict(), "position": position, "label_calls": label_calls}
