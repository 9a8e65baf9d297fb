"""Rows of arrays in files that cannot be mapped, being remote, or that must not be."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import array_fingerprint, array_version
from pixfeed._dataset.columns.column import DenseColumn
from pixfeed._dataset.columns.layout import Layout
from pixfeed._io.files import ByteRanges, File, FileSet
from pixfeed._kernels.gather import gather
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import cached_fingerprint, digest

_REQUEST = 1 << 16  # bytes that cost about as much as asking for them
_SHORTEST_RUN = 256  # bytes


def suits_ranges(shape: tuple[int, ...], dtype: np.dtype[Any], layout: Layout) -> bool:
    """Whether the rows of an array in C order lie whole, or at least in long runs."""
    axis = layout.row_axis
    return not axis or math.prod(shape[axis + 1 :]) * dtype.itemsize >= _SHORTEST_RUN


class RangedColumn(DenseColumn):
    """An array in C order from `offset` on. Its fingerprint is that of the same array mapped."""

    is_remote = True

    def __init__(
        self,
        file: File,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        layout: Layout,
        kind: Kind,
    ) -> None:
        if layout.row_axis is None:
            shape, layout = (1, *shape), layout._replace(row_axis=0)
        axis = layout.row_axis or 0
        super().__init__(FieldSpec(layout.row_shape, dtype.newbyteorder("="), kind))
        self._files, self._dtype, self._length = FileSet.of([file]), dtype, shape[axis]
        self._layout = layout._replace(row_axis=0)
        self._run = math.prod(shape[axis + 1 :]) * dtype.itemsize
        runs = np.arange(math.prod(shape[:axis]), dtype=np.int64)  # one for each frame, if T leads
        self._starts = offset + runs * self._length * self._run
        # Above 1, resizing asks for a whole batch at once, and not for a few rows at a time.
        self.rows_per_chunk = max(_REQUEST // self._run, 2)

    def __len__(self) -> int:
        return self._length

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if len(rows):
            gather(self._read(rows), np.arange(len(rows)), out)

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        offsets = np.add.outer(rows * self._run, self._starts).ravel()
        sizes = np.full_like(offsets, self._run)
        return [ByteRanges(self._files, np.zeros_like(offsets), offsets, sizes)]

    @cached_fingerprint
    def fingerprint(self) -> str:
        def at(index: tuple[Rows, ...]) -> NDArray[Any]:
            rows, *within = index
            places = np.arange(rows.size).reshape(rows.shape)
            return np.asarray(self._read(rows.ravel())[places, *within])

        return array_fingerprint((len(self), *self.spec.shape), self.spec.dtype, at)

    def source_version(self) -> str:
        return digest(
            self._files.source_version(), self._starts, self._dtype.str, tuple(self._layout)
        )

    def _read(self, rows: Rows) -> NDArray[Any]:
        spans = self.byte_ranges(rows)[0].read()
        return self._layout.arrange(spans.buffer.view(self._dtype).reshape(len(rows), -1))


class UnmappedColumn(RangedColumn):
    """Of a local file. It has the source version of the mapped array, so it finds its latents."""

    is_remote = False

    def __init__(
        self,
        file: File,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        layout: Layout,
        kind: Kind,
    ) -> None:
        super().__init__(file, offset, shape, dtype, layout, kind)
        self.rows_per_chunk = 1
        strides = [math.prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape))]
        unread = layout.arrange(np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, strides))
        self._version = array_version(file, (unread.shape, unread.dtype, offset, unread.strides))

    def source_version(self) -> str:
        return self._version
