"""Another column's pictures or masks, cropped and resized as they are read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.column import Column, Field, Rows
from pixfeed._digest import digest
from pixfeed._errors import BadRowError
from pixfeed._images.crops import MisfitError
from pixfeed._images.resizing import Resizing, resize_into


class ResizedColumn(Column):
    def __init__(self, source: Column, resizing: Resizing) -> None:
        *frames, _, _, channels = source.field.shape
        self.field = Field((*frames, *resizing.canvas, channels), source.field.dtype)
        self.kind = source.kind
        self._source = source
        self._resizing = resizing._replace(filter="nearest") if self.kind == "mask" else resizing

    def __len__(self) -> int:
        return len(self._source)

    def name(self, row: int) -> str:
        return self._source.name(row)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        for row, pixels, place in zip(rows.tolist(), self._source.each(rows), out, strict=True):
            height, width = pixels.shape[-3:-1]
            try:
                geometry = self._resizing.geometry((height, width))
            except MisfitError as error:
                raise BadRowError(f"{self.name(row)} is {width}x{height}, but {error}.") from None
            for frame in np.ndindex(pixels.shape[:-3]):
                resize_into(pixels[frame], geometry, self._resizing.filter, place[frame])

    def fingerprint(self) -> str:
        return digest(self._source.fingerprint(), self._resizing)

    def stamp(self) -> str:
        return self._source.stamp()
