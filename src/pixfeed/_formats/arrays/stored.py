"""An array in a file. Its shape and dtype are known at once, and its values are read later."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.layout import Layout
from pixfeed._dataset.columns.ranged import RangedColumn, UnmappedColumn, suits_ranges
from pixfeed._dataset.columns.text import UNSTORABLE
from pixfeed._io.files import File, mmap_disabled
from pixfeed._transforms.spec import Kind
from pixfeed._util.dtypes import is_bfloat16
from pixfeed._util.errors import DataError

_MAX_READS_PER_ROW = 1024  # a row in more short pieces than this is mapped, not read


@dataclass(frozen=True, eq=False)
class StoredArray(ABC):
    name: str  # for messages
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str | None = field(default=None, kw_only=True)  # if the format defines them

    @property
    def is_numbers(self) -> bool:
        return self.dtype.kind in "buif" or is_bfloat16(self.dtype)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "SU" and len(self.shape) == 1

    @abstractmethod
    def values(self) -> NDArray[Any]:
        """The whole array. Ask only for small ones, such as labels."""

    @abstractmethod
    def column(self, layout: Layout, kind: Kind) -> Column:
        """Its rows, which must be numbers."""

    def strings(self) -> list[str]:
        values = self.values()
        if values.dtype.kind == "U":  # NumPy does not check that its 32 bits are a character
            codes = np.ascontiguousarray(values).view(f"{values.dtype.byteorder}u4")
            surrogates = "".join(map(chr, np.unique(codes[codes >> 11 == 0xD800 >> 11]).tolist()))
            if (codes > 0x10FFFF).any() or UNSTORABLE.search(surrogates):
                raise DataError(f"The text of {self.name} is not Unicode. Write it again.")
        return [
            each.decode("utf-8", "replace") if isinstance(each, bytes) else each
            for each in values.tolist()
        ]


@dataclass(frozen=True, eq=False)
class InMemory(StoredArray):
    array: NDArray[Any]
    file: File | None = None  # if the array is a view of its map

    def values(self) -> NDArray[Any]:
        return self.array

    def column(self, layout: Layout, kind: Kind) -> Column:
        return ArrayColumn(layout.arrange(self.array), kind, self.file)


@dataclass(frozen=True)
class Extent:
    """`size` bytes of a file, from `offset`."""

    file: File
    offset: int
    size: int

    @classmethod
    def of(cls, file: File) -> "Extent":
        return cls(file, 0, file.size)

    def read(self, size: int) -> bytes:
        return self.file.read(self.offset, min(size, self.size))


@dataclass(frozen=True, eq=False)
class Mapped(StoredArray):
    """An uncompressed array that fills an extent, after `header` bytes."""

    locate: Callable[[], Extent]  # called late, since it may decompress a file
    header: int = 0
    order: Literal["C", "F"] = "C"

    def values(self) -> NDArray[Any]:
        extent = self.locate()
        if not (extent.file.is_remote or mmap_disabled()):
            return self._map(extent)
        data = extent.file.read(self._start(extent), extent.size - self.header)
        return np.ndarray(self.shape, self.dtype, data, order=self.order)

    def column(self, layout: Layout, kind: Kind) -> Column:
        extent = self.locate()
        file, shape, dtype = extent.file, self.shape, self.dtype
        suits = suits_ranges(shape, dtype, layout)
        if self.order == "C" and file.is_remote and suits:
            return RangedColumn(file, self._start(extent), shape, dtype, layout, kind)
        reads_per_row = math.prod(shape[: layout.row_axis])
        suits = (suits or reads_per_row <= _MAX_READS_PER_ROW) and 0 not in shape
        if self.order == "C" and not file.is_remote and suits and mmap_disabled():
            return UnmappedColumn(file, self._start(extent), shape, dtype, layout, kind)
        return ArrayColumn(layout.arrange(self._map(extent)), kind, file)

    def _map(self, extent: Extent) -> NDArray[Any]:
        start = self._start(extent)
        return np.ndarray(self.shape, self.dtype, extent.file.mapped, start, order=self.order)

    def _start(self, extent: Extent) -> int:
        """Where the values start in the file, provided that all are there."""
        if self.dtype.hasobject:
            raise DataError(f"{self.name} holds pickled objects. Save it again as plain numbers.")
        if 0 in self.shape and math.prod(filter(None, self.shape)) * self.dtype.itemsize >> 60:
            raise DataError(f"{self.name} is damaged: its shape is {self.shape}. Write it again.")
        needed = self.header + math.prod(self.shape) * self.dtype.itemsize
        size = min(extent.size, extent.file.size - extent.offset)
        if size != needed:
            problem = "is cut off" if size < needed else "is longer than its header says"
            raise DataError(
                f"{self.name} {problem}: {self.dtype.name} of shape {self.shape} takes {needed:,} "
                f"bytes, but it has {size:,}. Download, copy or write it again."
            )
        return extent.offset + self.header
