"""Rows of an array that is stored in chunks."""

import contextlib
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import DenseColumn
from pixfeed._dataset.columns.layout import Layout
from pixfeed._io.chunks import Chunks
from pixfeed._kernels.gather import gather
from pixfeed._transforms.lazy.sources import grouped
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError, Message
from pixfeed._util.limits import MAX_CHUNKS_PER_ROW, MAX_ROW_BYTES


class ChunkedColumn(DenseColumn):
    """Unpacks each chunk once per read. A band is the chunks that hold the same rows."""

    def __init__(self, chunks: Chunks, layout: Layout, kind: Kind) -> None:
        assert layout.row_axis is not None
        super().__init__(FieldSpec(layout.row_shape, chunks.dtype.newbyteorder("="), kind))
        self.rows_per_chunk = chunks.chunk[layout.row_axis]
        self._chunks = chunks
        self._layout = layout
        self._row_axis = layout.row_axis
        self._other_axes = [axis for axis in range(len(chunks.shape)) if axis != layout.row_axis]
        size = math.prod(layout.shape) * chunks.dtype.itemsize
        count = math.prod(chunks.grid[axis] for axis in self._other_axes)
        if size > MAX_ROW_BYTES or count > MAX_CHUNKS_PER_ROW:
            problem = (
                f"A row of {chunks.name} has {size:,} bytes in {count:,} chunks, and the limits "
                f"are {MAX_ROW_BYTES:,} and {MAX_CHUNKS_PER_ROW:,}."
            )
            remedy = "Check {axes}, or write it with smaller rows or larger chunks."
            raise DataError(Message(problem, remedy))

    def __len__(self) -> int:
        return self._chunks.shape[self._row_axis]

    @property
    def is_remote(self) -> bool:
        return self._chunks.is_remote

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        shape = len(rows), *(self._chunks.shape[axis] for axis in self._other_axes)
        in_order = list(self._layout.order) == sorted(self._layout.order)
        target = out.reshape(shape) if in_order else np.empty(shape, out.dtype)
        bands, within = np.divmod(rows, self.rows_per_chunk)
        distinct = np.unique(bands)
        copies: Iterable[tuple[int | Rows | slice, int | Rows | slice]]  # for each band: to, from
        if len(distinct) == len(rows):
            order = bands.argsort()
            copies = zip(order.tolist(), within[order].tolist(), strict=True)
        else:
            copies = ((_index(places), _index(within[places])) for _, places in grouped(bands))
        tiles, rows_first = self._tiles(), (self._row_axis, *self._other_axes)
        with contextlib.closing(self._chunks.read(self._numbers(distinct))) as chunks:
            for to, picks in copies:
                for in_row, in_chunk in tiles:
                    target[to, *in_row] = next(chunks).transpose(rows_first)[picks, *in_chunk]
        if not in_order:
            gather(self._layout._replace(row_axis=0).arrange(target), np.arange(len(rows)), out)

    @cached_fingerprint
    def fingerprint(self) -> str:
        chunks, sample = self._chunks, []
        for number in evenly_spaced(int(np.prod(chunks.grid)), 8):
            with contextlib.suppress(BadRowError):  # reported when its rows are asked for
                sample += [digest(chunk) for chunk in chunks.read(number[np.newaxis])]
        return digest(chunks.shape, self.spec.dtype.name, tuple(self._layout), *sample)

    def source_version(self) -> str:
        return self._chunks.source_version()

    def _numbers(self, bands: Rows) -> Rows:
        """The chunks of these bands, band by band."""
        grid = self._chunks.grid
        strides = np.cumprod([1, *grid[:0:-1]], dtype=np.int64)[::-1]
        numbers = bands * strides[self._row_axis]
        for axis in self._other_axes:
            numbers = np.add.outer(numbers, np.arange(grid[axis]) * strides[axis])
        return np.ravel(numbers)

    def _tiles(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """For each chunk of a band, its part of a row, and the part of it that is not padding."""
        spans = []
        for axis in self._other_axes:
            size, step = self._chunks.shape[axis], self._chunks.chunk[axis]
            spans.append([(start, min(start + step, size)) for start in range(0, size, step)])
        return [
            (tuple(slice(a, b) for a, b in tile), tuple(slice(b - a) for a, b in tile))
            for tile in itertools.product(*spans)
        ]


def _index(rows: Rows) -> Rows | slice:
    """A slice where one will do: it indexes without a copy."""
    first = int(rows[0])
    if len(rows) == 1 or (np.diff(rows) == 1).all():
        return slice(first, first + len(rows))
    return rows
