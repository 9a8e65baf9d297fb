"""Another column's images or masks, cropped and resized as they are read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._dataset.columns.stacking import GROUP, LARGE
from pixfeed._image.crops import MisfitError
from pixfeed._image.resizing import Resizing, resize_into
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError

_CHUNKED_GROUP = 1 << 26  # bytes resized at once, where every read unpacks whole chunks


class ResizedColumn(Column):
    """Masks take the nearest pixel, whatever the filter."""

    def __init__(self, source: Column, resizing: Resizing) -> None:
        *frames, height, width, channels = source.field.shape
        self.field = Field((*frames, *resizing.canvas, channels), source.field.dtype)
        self.kind = source.kind
        self.rows_per_chunk = source.rows_per_chunk
        self._source = source
        self.resizing = resizing._replace(filter="nearest") if self.kind == "mask" else resizing
        self.resizing.check_dtype(self.field.dtype)
        if None not in (height, width):
            try:
                resizing.geometry((height, width))
            except MisfitError as error:
                raise ValueError(f"Each {self.kind} is {width}x{height}, but {error}.") from None

    def __len__(self) -> int:
        return len(self._source)

    def name(self, row: int) -> str:
        return self._source.name(row)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if not out.size:
            return
        resizing, done = self.resizing, 0
        frames = out.reshape(-1, *out.shape[-3:])
        for group in self._groups(rows):
            height, width, channels = group.shape[-3:]
            try:
                geometry = resizing.geometry((height, width))
            except MisfitError as error:
                name = self.name(int(rows[done * len(out) // len(frames)]))
                raise BadRowError(f"{name} is {width}x{height}, but {error}.") from None
            assert (channels, group.dtype) == (out.shape[-1], out.dtype)  # kernels do not check
            images = group.reshape(-1, height, width, channels)
            resize_into(images, geometry, resizing.filter, frames[done : done + len(images)])
            done += len(images)

    def fingerprint(self) -> str:
        return digest(self._source.fingerprint(), self.resizing)

    def source_version(self) -> str:
        return self._source.source_version()

    def _groups(self, rows: Rows) -> Iterator[NDArray[Any]]:
        """The source's rows in order: one by one, or stacked where they are small and alike."""
        source, (shape, dtype) = self._source, self._source.field
        if None in shape:
            yield from source.stacks(rows)
            return
        size = math.prod(shape) * dtype.itemsize
        if size >= LARGE and (found := source.in_memory(rows)):
            array, places = found
            yield from (array[place] for place in places.tolist())
            return
        count = max(1, (GROUP if self.rows_per_chunk == 1 else _CHUNKED_GROUP) // size)
        buffer = np.empty((min(len(rows), count), *shape), dtype)
        for start in range(0, len(rows), len(buffer)):
            some = rows[start : start + len(buffer)]
            source.read_into(some, buffer[: len(some)])
            yield buffer[: len(some)]
