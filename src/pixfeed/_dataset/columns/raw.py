"""Rows that are stored one by one as bare values."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Kind, Rows
from pixfeed._dataset.columns.image_files import other_size
from pixfeed._io.members import Members
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError


class RawColumn(Column):
    """`shapes` has each row's shape, or a single one for all. Only height and width may differ.

    `planar` rows are stored a channel at a time, but their shapes are given channels last.
    """

    def __init__(
        self,
        members: Members,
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
        self.field, self.kind = Field(tuple(shape), dtype), kind
        self._members = members
        self._shapes = shapes
        self._planar = planar
        self._model = 0  # the row whose size all must have

    def __len__(self) -> int:
        return len(self._members)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def sized_like(self, row: int) -> Column:
        if len(self._shapes) == 1:
            return self
        [values] = self.each(np.array([row], np.int64))  # trusts no shape that the bytes belie
        sized = copy.copy(self)
        sized.field, sized._model = Field(values.shape, values.dtype), row
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        buffer, starts, shapes = self._read(rows)
        if (other := (shapes != out.shape[1:]).any(axis=1)).any():
            raise other_size(self, self._model, rows[other][0], shapes[other][0])
        self._arrange(buffer, starts, out)

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        buffer, starts, shapes = self._read(rows)
        for i, shape in enumerate(shapes.tolist()):
            out = np.empty((1, *shape), self.field.dtype)
            self._arrange(buffer, starts[i : i + 1], out)
            yield out[0]

    def fingerprint(self) -> str:
        return digest(
            self._members.fingerprint(), self._shapes, self.field.dtype.name, self._planar
        )

    def source_version(self) -> str:
        return self._members.source_version()

    def _read(self, rows: Rows) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
        spans, dtype = self._members.read(rows), self.field.dtype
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
