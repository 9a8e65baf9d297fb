"""Loads a .mat file. It runs in a process of its own, since SciPy crashes on some damage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def variables(path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    import scipy.io

    for key, value in scipy.io.loadmat(path, appendmat=False).items():
        if not key.startswith("__"):
            yield key, _plain(value)


def _plain(value: Any) -> NDArray[Any]:
    """Numbers or text. Structs, sparse matrices and other cells become void."""
    array = np.asarray(value)
    if array.ndim == 2 and 1 in array.shape:  # MATLAB has no vectors
        array = array.ravel()
    if array.dtype == object and all(np.asarray(cell).dtype.kind == "U" for cell in array.flat):
        array = np.array(["\n".join(np.ravel(cell)) for cell in array.flat], str)
    if array.dtype.kind == "U":
        return np.strings.rstrip(array, " ")  # which pad a matrix of characters
    return array if array.dtype.kind in "buif" else np.zeros(array.shape[:1], "V1")
