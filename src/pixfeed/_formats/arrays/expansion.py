"""Keeps arrays in the cache folder, for formats that can only be loaded whole."""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pixfeed._formats.arrays import npy
from pixfeed._formats.arrays.stored import Extent, StoredArray
from pixfeed._io.compressed import BLOCK, store_expansion
from pixfeed._util.progress import progress

Load = Callable[[], dict[str, NDArray[Any]]]

_ALIGNMENT = 64


def expanded_arrays(
    key: str, name: str, load: Load, order: Literal["C", "F"] = "C"
) -> dict[str, StoredArray]:
    """What `load` gives, which is called only if `key` is new. `name` is for messages."""
    file = store_expansion(key, name, _expansion(load, name, order))
    keys = npy.parse(file.read(0, npy.HEADER_LIMIT), name, functools.partial(Extent, file, 0))
    arrays: dict[str, StoredArray] = {}
    offset = _padded(keys.locate().size)
    for each in keys.strings():
        start, locate = file.read(offset, npy.HEADER_LIMIT), functools.partial(Extent, file, offset)
        arrays[each] = array = npy.parse(start, f"{each!r} in {name}", locate)
        offset += _padded(array.locate().size)
    return arrays


def _expansion(load: Load, name: str, order: Literal["C", "F"]) -> Iterator[bytes | memoryview]:
    """A series of aligned .npy streams: first the keys, then the array of each."""
    with progress(f"Expanding {name}"):
        arrays = load()
        for array in np.array(list(arrays), str), *arrays.values():
            header = io.BytesIO()
            fields = {"descr": array.dtype.str, "fortran_order": order == "F", "shape": array.shape}
            npy_format.write_array_header_1_0(header, fields)
            yield header.getvalue()
            data = array.ravel(order).view(np.uint8).data
            yield from (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
            size = header.tell() + len(data)
            yield bytes(_padded(size) - size)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
