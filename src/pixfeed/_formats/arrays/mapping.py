"""Arrays that lie in a file as they would in memory."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._errors import DataError
from pixfeed._storage.files import File


def map_array(
    file: File,
    name: str,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    order: Literal["C", "F"] = "C",
) -> NDArray[Any]:
    """The array that fills the file from `offset` to its end. `name` is for messages."""
    if dtype.hasobject:
        raise DataError(f"{name} holds pickled objects. Save it again as an array of numbers.")
    if min(shape, default=1) < 1:
        raise DataError(f"{name} is empty: its shape is {shape}. Give a file with rows in it.")
    needed = offset + math.prod(shape) * dtype.itemsize
    if file.size != needed:
        problem = "is cut off" if file.size < needed else "is longer than its header says"
        raise DataError(
            f"{name} {problem}: {dtype.name} of shape {shape} takes {needed:,} bytes, but it has "
            f"{file.size:,}. Download, copy or write it again."
        )
    return np.ndarray(shape, dtype, file.mapped, offset, order=order)
