"""Puts small pictures together, so that one call can work on many."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 1 << 17  # bytes of a row from which copying it costs more than a call of its own
GROUP = 1 << 20  # bytes of rows that are worked on at once, while they are in the CPU's cache


def stacked(pictures: Iterator[NDArray[Any]], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Stacks runs of small pictures of one size. Each stack overwrites the one before."""
    memory = np.empty(GROUP // dtype.itemsize, dtype)
    stack, count = memory, 0
    for picture in pictures:
        if count and (count == len(stack) or picture.shape != stack.shape[1:]):
            yield stack[:count]
            count = 0
        if picture.nbytes >= LARGE:
            yield picture[np.newaxis]
            continue
        if not count:
            stack = np.ndarray((GROUP // picture.nbytes, *picture.shape), dtype, memory)
        stack[count] = picture
        count += 1
    if count:
        yield stack[:count]
