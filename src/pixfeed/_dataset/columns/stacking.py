"""Puts small images together, so that one call can work on many."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 1 << 17  # bytes of a row from which copying it costs more than a call of its own
GROUP = 1 << 20  # bytes of rows that are worked on at once, while they are in the CPU's cache


def stacked(images: Iterator[NDArray[Any]], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Stacks runs of small images of one size. Each stack overwrites the one before."""
    memory = np.empty(GROUP // dtype.itemsize, dtype)
    stack, count = memory, 0
    for image in images:
        if count and (count == len(stack) or image.shape != stack.shape[1:]):
            yield stack[:count]
            count = 0
        if image.nbytes >= LARGE:
            yield image[np.newaxis]
            continue
        if not count:
            stack = np.ndarray((GROUP // image.nbytes, *image.shape), dtype, memory)
        stack[count] = image
        count += 1
    if count:
        yield stack[:count]
