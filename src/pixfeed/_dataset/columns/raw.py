"""Rows that are stored one by one as bare values."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import RaggedArrays, Reader
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError


class RawColumn(Column):
    """`shapes` has each row's shape, or a single one for all. Only height and width may differ.

    `planar` rows are stored a channel at a time, but their shapes are given channels last.
    """

    def __init__(
        self,
        members: ByteRows,
        shapes: NDArray[np.int64],
        dtype: np.dtype[Any],
        kind: Kind,
        planar: bool = False,
    ) -> None:
        shape = shapes[0].tolist()
        if (shapes == shapes[0]).all():
            shapes = shapes[:1].copy()
        else:
            shape[:2] = None, None
        self.spec = FieldSpec(tuple(shape), dtype, kind)
        self._members = members
        self._shapes = shapes
        self._planar = planar

    def __len__(self) -> int:
        return len(self._members)

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self._members.byte_ranges(rows)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def fetch(self, rows: Rows) -> LazyBatch:
        if not self.spec.varies:
            return LazyBatch(Reader(self._read_into, self.spec, self.name), rows)
        buffer, starts, shapes = self._read(rows)
        arrays = [np.empty(shape, self.spec.dtype) for shape in shapes.tolist()]
        for i, array in enumerate(arrays):
            self._arrange(buffer, starts[i : i + 1], array[np.newaxis])
        source = RaggedArrays(arrays, lambda place: self.name(int(rows[place])))
        return LazyBatch(source, np.arange(len(rows), dtype=np.int64))

    def fingerprint(self) -> str:
        return digest(self._members.fingerprint(), self._shapes, self.spec.dtype.name, self._planar)

    def source_version(self) -> str:
        return self._members.source_version()

    def _read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        buffer, starts, _ = self._read(rows)
        self._arrange(buffer, starts, out)

    def _read(self, rows: Rows) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
        spans, dtype = self._members.read(rows), self.spec.dtype
        shapes, sizes = self._shapes.take(rows, 0, mode="clip"), spans.stops - spans.starts
        needed = shapes.prod(axis=1, dtype=np.float64) * dtype.itemsize  # floats cannot wrap round
        if (wrong := (sizes != needed) | (shapes < 1).any(axis=1)).any():
            raise BadRowError(
                f"Cannot read {self.name(rows[wrong][0])}: its {sizes[wrong][0]:,} bytes are not "
                f"{dtype} of shape {tuple(shapes[wrong][0].tolist())}. Write it again."
            )
        return spans.buffer, spans.starts, shapes

    def _arrange(self, buffer: NDArray[np.uint8], starts: Rows, out: NDArray[Any]) -> None:
        if not len(out):
            return
        size = math.prod(out.shape[1:]) * out.itemsize
        values = sliding_window_view(buffer, size)[starts].view(out.dtype.newbyteorder("<"))
        if self._planar:
            planes = values.reshape(len(out), -1, *out.shape[1:-1])
            for channel in range(out.shape[-1]):  # far faster than one transposing copy
                out[..., channel] = planes[:, channel]
        else:
            out[...] = values.reshape(out.shape)
