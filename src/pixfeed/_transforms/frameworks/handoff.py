"""What a loader asks of a framework."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from pixfeed._util.buffers import ordinary_memory
from pixfeed._util.dtypes import is_bfloat16

PIXEL_AXES = 4  # a batch's array with at least this many holds images, masks or the like


class Shards(NamedTuple):
    """The equal slices that a delivered batch is cut into, for several devices."""

    total: int = 1
    own: tuple[int, ...] = (0,)  # those that this process reads, in order
    spans_processes: bool = False


class Handoff:
    """Turns a batch of NumPy arrays into a framework's own. This one is NumPy's."""

    shards = Shards()
    receive: Callable[[dict[str, Any]], None] | None = None  # run by the thread that takes a batch

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Any number of threads may call it at once."""
        return batch

    def attach(self) -> None:
        """Called by the thread that will take batches, before they are made."""

    def memory(self, size: int) -> memoryview:
        """Bytes to make batches in."""
        return ordinary_memory(size)


def is_numeric(value: object) -> TypeGuard[NDArray[Any]]:
    """Only arrays of numbers are handed over. Text and Python's own values stay as they are."""
    return isinstance(value, np.ndarray) and (
        value.dtype.kind in "biufc" or is_bfloat16(value.dtype)
    )


def is_torch(value: object) -> bool:
    """Whether it is a torch tensor, without importing torch."""
    return hasattr(value, "detach") and hasattr(value, "is_floating_point")


def shareable(values: NDArray[Any]) -> NDArray[Any]:
    """The array, or a copy if a user's transform returned a view that no framework can share."""
    if values.flags.carray and values.dtype.isnative and min(values.strides, default=0) >= 0:
        return values
    return np.array(values, values.dtype.newbyteorder("="), order="C")
