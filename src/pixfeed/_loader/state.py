"""A loader's saved state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pixfeed._errors import DataError

_VERSION = 1


class Run(NamedTuple):
    """All that decides what stands at a position."""

    dataset: str  # its fingerprint
    rows: int
    seed: int
    order: str


def save(run: Run, position: int) -> dict[str, Any]:
    return {"version": _VERSION, **run._asdict(), "position": position}


def restore(run: Run, state: object) -> int:
    """The position in `state`, provided that it was saved from the same run."""
    if not isinstance(state, Mapping):
        raise TypeError(f"A state is the dict from state_dict(), not {type(state).__name__}.")
    version = state.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise DataError(
            f"This state has format version {version}, but this pixfeed reads only up to version "
            f"{_VERSION}. Upgrade pixfeed."
        )
    for key, example in save(run, 0).items():
        value = state.get(key)
        if type(value) is not type(example) or (isinstance(value, int) and value < 0):
            raise DataError(
                f"This is not a loader's state, or it is damaged: its {key!r} is {value!r}. Give "
                "the dict from state_dict() as it was."
            )
    differences = [
        f"{key} {state[key]!r} there, {value!r} here"
        for key, value in run._asdict().items()
        if state[key] != value
    ]
    if differences:
        raise DataError(
            f"This state is from another run: {'; '.join(differences)}. Build the Loader as it was "
            "then, or set loader.position to go on regardless."
        )
    return int(state["position"])
