"""Writes HDF5 datasets whose chunks threads have compressed; h5py would do it under one lock."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np
from numpy.typing import NDArray

_LEVEL = 4
GZIP = {"compression": "gzip", "compression_opts": _LEVEL}


@contextlib.contextmanager
def created(path: Path) -> Iterator[Any]:
    """A new file. It has no chunk cache, which HDF5 cannot let go of once the disk is full."""
    file = h5py.File(path, "x", rdcc_nbytes=0)
    try:
        try:
            yield file
        except BaseException:
            with contextlib.suppress(Exception):  # it would hide the cause
                file.close()
            raise
        file.close()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def chunks(rows: NDArray[Any]) -> list[bytearray]:
    """Each row as one chunk."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    return [deflate.zlib_compress(row.data, _LEVEL) for row in flat]


def put_chunks(dataset: Any, axis: int, start: int, packed: list[bytearray]) -> None:
    corner = [0] * dataset.ndim
    for corner[axis], chunk in enumerate(packed, start):
        dataset.id.write_direct_chunk(tuple(corner), chunk)
