"""Images of many sizes, laid flat in rows of a few lengths so that they can be cached."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Bucketing, Column, Field, Rows
from pixfeed._dataset.columns.shelved import ShelvedColumn
from pixfeed._dataset.columns.sizes import sizes_of
from pixfeed._util.digest import digest

_LENGTHS_PER_DOUBLING = 8  # so that at most a ninth of a row is unused


class PackedColumn(Column):
    """Each image of `source` as one line of pixels, with zeros after it."""

    def __init__(self, source: Column) -> None:
        self.field, self.kind = source.field, source.kind
        self.source = source
        self.own_sizes = sizes_of(source)
        pixels = np.maximum(self.own_sizes.sizes.prod(1), 1)
        fractions, exponents = np.frexp(pixels)
        classes = exponents * _LENGTHS_PER_DOUBLING + np.floor(
            fractions * 2 * _LENGTHS_PER_DOUBLING
        )
        distinct, numbers = np.unique(classes, return_inverse=True)
        lines = np.ones((len(distinct), 2), np.int64)
        np.maximum.at(lines[:, 1], numbers, pixels)
        self._lines = Bucketing(lines, numbers.astype(np.int16)[self.own_sizes.of_row])

    def __len__(self) -> int:
        return len(self.source)

    def name(self, row: int) -> str:
        return self.source.name(row)

    def bucketing(self) -> Bucketing | None:
        return self._lines if None in self.field.shape else None

    def sized_like(self, row: int) -> Column:
        *frames, _, _, channels = self.field.shape
        line = self._lines.sizes[self._lines.of_row[row]].tolist()
        sized = copy.copy(self)
        sized.field = Field((*frames, *line, channels), self.field.dtype)
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        for line, image in zip(out.reshape(len(rows), -1), self.source.each(rows), strict=True):
            line[: image.size], line[image.size :] = image.ravel(), 0

    def fingerprint(self) -> str:
        return digest(self.source.fingerprint(), "packed")

    def source_version(self) -> str:
        return self.source.source_version()


class UnpackedColumn(Column):
    """The images of `packed` again. `each` gives views of its `cache`."""

    def __init__(self, packed: PackedColumn, cache: ShelvedColumn) -> None:
        self.field, self.kind = packed.field, packed.kind
        self.cache = cache
        self._source, self._sizes = packed.source, packed.own_sizes

    def __len__(self) -> int:
        return len(self._source)

    def name(self, row: int) -> str:
        return self._source.name(row)

    def bucketing(self) -> Bucketing:
        return self._sizes

    def sized_like(self, row: int) -> Column:
        return self._source.sized_like(row)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        self._source.read_into(rows, out)

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        shelves, (*frames, _, _, channels) = self.cache.shelves, self.field.shape
        stored = {n: self.cache.shelf(n).in_memory(slots) for n, slots in shelves.split(rows)}
        for i, row in enumerate(rows.tolist()):
            if (found := stored[shelves.bucketing.of_row[row]]) is None:
                yield from self._source.each(rows[i : i + 1])
                continue
            shape = (*frames, *self._sizes.sizes[self._sizes.of_row[row]].tolist(), channels)
            yield found[0][shelves.slots[row]].reshape(-1)[: math.prod(shape)].reshape(shape)

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def source_version(self) -> str:
        return self._source.source_version()
