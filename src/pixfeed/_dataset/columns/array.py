"""Rows of an array, in memory or mapped from a file."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, InMemory, Kind, Rows
from pixfeed._io.files import File
from pixfeed._kernels.pixels import copy_pixels
from pixfeed._util.digest import digest, spread

_SMALL = 1 << 20  # bytes up to which all of an array is fingerprinted
_WORTH_A_KERNEL = 1 << 14  # bytes

Place = tuple[tuple[int, ...], np.dtype[Any], int, tuple[int, ...]]  # shape, dtype, offset, strides


class ArrayColumn(Column):
    """`array` has rows as its first axis, and any strides. It may be a view of `file.mapped`."""

    def __init__(self, array: NDArray[Any], kind: Kind = "plain", file: File | None = None) -> None:
        self.field = Field(array.shape[1:], array.dtype.newbyteorder("="))
        self.kind = kind
        self._array = array
        self._file = file

    def __len__(self) -> int:
        return len(self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        array, file = self._array, self._file
        if file is None:
            return type(self), (array, self.kind)
        return _map_again, (file, self.kind, *self._place_in(file))

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        gather(self._array, rows, out)

    def in_memory(self, rows: Rows) -> InMemory | None:
        array = self._array
        return (array, rows) if array.dtype.isnative and array.flags.aligned else None

    def fingerprint(self) -> str:
        return array_fingerprint(self._array.shape, self.field.dtype, self._array.__getitem__)

    def source_version(self) -> str:
        if self._file is not None:
            return array_version(self._file, self._place_in(self._file))
        step = max(1, 16 * _SMALL // max(self._array[:1].nbytes, 1))
        return digest(*(digest(self._array[i : i + step]) for i in range(0, len(self), step)))

    def _place_in(self, file: File) -> Place:
        array = self._array
        return array.shape, array.dtype, array.ctypes.data - file.mapped.ctypes.data, array.strides


def array_version(file: File, place: Place) -> str:
    return digest(file.source_version(), str(place))


def array_fingerprint(
    shape: tuple[int, ...], dtype: np.dtype[Any], at: Callable[[Any], NDArray[Any]]
) -> str:
    """That of an array which `at` indexes, with a vector of rows and then places within them."""
    if math.prod(shape) * dtype.itemsize <= _SMALL:
        return digest(shape, dtype.name, at((np.arange(shape[0]),)))
    rows, places = spread(shape[0], 64), spread(math.prod(shape[1:]), 1024)
    within = np.unravel_index(places, shape[1:]) if len(shape) > 1 else ()
    return digest(shape, dtype.name, at((rows[:, None], *within)))


def gather(array: NDArray[Any], rows: Rows, out: NDArray[Any]) -> None:
    """`out[...] = array[rows]`, by the fastest means for the array's strides."""
    is_plain = array.ndim > 1 and array.flags.aligned and array.dtype.isnative
    if is_plain and array.flags.c_contiguous:  # `take` would first copy all of any other array
        array.take(rows, 0, out, "clip")
    elif is_plain and out.nbytes >= _WORTH_A_KERNEL and _is_colour_planes(array):
        source, target = (each if each.ndim == 5 else each[:, np.newaxis] for each in (array, out))
        copy_pixels(source, rows, np.zeros(len(rows), bool), None, 0.0, target)
    else:
        out[...] = array[rows]


def _is_colour_planes(array: NDArray[Any]) -> bool:
    """NumPy interleaves these a few values at a time, several times slower than the kernel."""
    is_colour = array.ndim in (4, 5) and 2 <= array.shape[-1] <= 4
    return is_colour and array.strides[-2] == array.itemsize and array.dtype.char in "BHf"


def _map_again(
    file: File,
    kind: Kind,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int,
    strides: tuple[int, ...],
) -> ArrayColumn:
    return ArrayColumn(np.ndarray(shape, dtype, file.mapped, offset, strides), kind, file)
