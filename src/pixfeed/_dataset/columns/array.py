"""Rows of an array, in memory or mapped from a file."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._io.files import File
from pixfeed._kernels.gather import gather
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import ArrayRows, Reader, Source, row_number
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced

_SMALL = 1 << 20  # bytes up to which all of an array is fingerprinted

Place = tuple[tuple[int, ...], np.dtype[Any], int, tuple[int, ...]]  # shape, dtype, offset, strides


class ArrayColumn(Column):
    """`array` has rows as its first axis, and any strides. It may be a view of `file.mapped`."""

    worth_caching = False

    def __init__(
        self, array: NDArray[Any], kind: Kind = Kind.PLAIN, file: File | None = None
    ) -> None:
        self.spec = FieldSpec(array.shape[1:], array.dtype.newbyteorder("="), kind)
        self._array = array
        self._file = file
        # Kernels can read only such an array in place.
        self.mapped = array if array.dtype.isnative and array.flags.aligned else None
        self._source: Source = ArrayRows([array])
        if self.mapped is None:
            self._source = Reader(partial(gather, array), self.spec, row_number)

    def __len__(self) -> int:
        return len(self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        array, file = self._array, self._file
        if file is None:
            return type(self), (array, self.spec.kind)
        return _map_again, (file, self.spec.kind, *self._place_in(file))

    def fetch(self, rows: Rows) -> LazyBatch:
        return LazyBatch(self._source, rows)

    def fingerprint(self) -> str:
        return array_fingerprint(self._array.shape, self.spec.dtype, self._array.__getitem__)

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
    rows, places = evenly_spaced(shape[0], 64), evenly_spaced(math.prod(shape[1:]), 1024)
    within = np.unravel_index(places, shape[1:]) if len(shape) > 1 else ()
    return digest(shape, dtype.name, at((rows[:, None], *within)))


def _map_again(
    file: File,
    kind: Kind,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int,
    strides: tuple[int, ...],
) -> ArrayColumn:
    return ArrayColumn(np.ndarray(shape, dtype, file.mapped, offset, strides), kind, file)
