"""One field of several datasets, end to end."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Bucketing, Column, Field, Rows
from pixfeed._dataset.columns.concatenated import ConcatenatedColumn
from pixfeed._dataset.columns.levels import at_level
from pixfeed._dataset.columns.selected import unselected
from pixfeed._dataset.columns.sizes import by_size, sizes_of
from pixfeed._kernels.scattered import copy_from
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

_LARGEST_TABLE = 1 << 25  # bytes


class PartsColumn(ConcatenatedColumn):
    """Unlike shards, parts may differ in height and width, or be in buckets.

    `field` has None for a side that differs. If one part is in buckets, each of the others must be
    too, or have one size.
    """

    def __init__(self, parts: Sequence[Column], field: Field, numbers: Sequence[int]) -> None:
        super().__init__(parts)
        self.field = field
        self._numbers = numbers  # as the user counts the parts, of which some may be empty
        self._model: int | None = None  # the row whose size all must have
        self._sized: dict[int, Column] = {}  # the parts, held to that size

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if self._table is not None:
            out[...] = self._table[rows]
        elif not self._gathered(rows, out):
            super().read_into(rows, out)

    def name(self, row: int) -> str:
        number, within = self._locate(row)
        return f"{self._shards[number].name(within)} (part {self._numbers[number]})"

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        if self._model is not None:
            yield from super().each(rows)
            return
        streams: dict[int, Iterator[NDArray[Any]]] = {}
        for number, places, within in self._split(rows):
            streams |= dict.fromkeys(places.tolist(), self._shards[number].each(within))
        for place in range(len(rows)):
            yield next(streams[place]).astype(self.field.dtype, copy=False)

    def survey(self, rows: Rows) -> NDArray[np.int64]:
        sizes = np.empty((len(rows), 2), np.int64)
        for number, places, within in self._split(rows):
            sizes[places] = self._shards[number].survey(within)
        return sizes

    def bucketing(self) -> Bucketing | None:
        return self._bucketing if self._model is None else None

    def sized_like(self, row: int) -> Column:
        if None not in self.field.shape and not self._bucketing:
            return self
        number, within = self._locate(row)
        sized, part = copy.copy(self), self._shards[number].sized_like(within)
        sized.field = Field(part.field.shape, self.field.dtype)
        sized._model, sized._sized = row, {number: part}
        return sized

    def uncut(self) -> Column | None:
        return self._uncut

    def lower_levels(self) -> Sequence[Column]:
        """A part that stores its levels gives those, as it would alone."""
        most = max(len(part.lower_levels()) for part in self._shards)
        if None in self.field.shape or not most:
            return ()
        levels = ([at_level(p, level, False) for p in self._shards] for level in range(1, most + 1))
        return [
            PartsColumn(p, Field(p[0].field.shape, self.field.dtype), self._numbers) for p in levels
        ]

    def fingerprint(self) -> str:
        return digest("parts", self._starts, *(part.fingerprint() for part in self._shards))

    def _gathered(self, rows: Rows, out: NDArray[Any]) -> bool:
        """Copies the rows straight to their places, if all lie whole in memory."""
        addresses, arrays = np.empty(len(rows), np.int64), []
        for number, places, within in self._split(rows):
            if (found := self._reader(number, within).in_memory(within)) is None:
                return False
            array, within = found
            if array.dtype != out.dtype or array.shape[1:] != out.shape[1:]:
                return False
            if not array[:1].flags.c_contiguous:
                return False
            arrays.append(array)  # alive until it is copied
            addresses[places] = array.ctypes.data + within * array.strides[0]
        return copy_from(addresses, out)

    @lazy
    def _table(self) -> NDArray[Any] | None:
        """All rows of a small field, such as labels, which cost less to copy than to look up."""
        sources = map(unselected, self._shards)
        shape, dtype = self.field
        if self.kind != "plain" or not all(isinstance(each, ArrayColumn) for each in sources):
            return None
        if len(self) * math.prod(shape) * dtype.itemsize > _LARGEST_TABLE:
            return None
        table = np.empty((len(self), *shape), dtype)
        super().read_into(np.arange(len(self), dtype=np.int64), table)
        return table

    def _reader(self, number: int, within: Rows) -> Column:
        if self._model is None:
            return self._shards[number]
        if number not in self._sized:
            part = self._shards[number].sized_like(int(within[0]))
            if part.field.shape != self.field.shape:
                row = int(self._starts[number] + within[0])
                raise self._other_size(self._model, row, part.field.shape)
            self._sized[number] = part
        return self._sized[number]

    @lazy
    def _bucketing(self) -> Bucketing | None:
        if not any(part.bucketing() for part in self._shards):
            return None
        own = [part.bucketing() or sizes_of(part) for part in self._shards]
        is_grid = self.kind == "latent" and len(self.field.shape) >= 5
        if is_grid and not all(part.bucketing() for part in self._shards):
            own = list(map(_by_latent_size, self._shards, own))
        sizes, numbers = by_size(np.concatenate([each.sizes for each in own]))
        tables = np.split(numbers, np.cumsum([len(each.sizes) for each in own]))
        of_row = [table[each.of_row] for table, each in zip(tables, own, strict=False)]
        return Bucketing(sizes, np.concatenate(of_row))

    @lazy
    def _uncut(self) -> Column | None:
        wholes = [whole for part in self._shards if (whole := part.uncut()) is not None]
        if not wholes:
            return None
        return PartsColumn(wholes, Field(wholes[0].field.shape, self.field.dtype), self._numbers)

    def _locate(self, row: int) -> tuple[int, int]:
        number = int(self._starts.searchsorted(row, "right")) - 1
        return number, row - int(self._starts[number])

    def _other_size(self, model: int, row: int, shape: tuple[int, ...]) -> DataError:
        height, width = self.field.shape[-3:-1]
        remedy = f"Give them one size, as in data.resize({min(height, width)}), or buckets."
        if self._bucketing:
            remedy = "Read them one by one, or through a pf.Loader, which batches them by size."
        elif self.kind == "latent":
            remedy = "Give their images one size, or buckets, before encode."
        return DataError(
            f"The images differ in size: {self.name(model)} is {width}x{height}, but "
            f"{self.name(row)} is {shape[-2]}x{shape[-3]}. {remedy}"
        )


def _by_latent_size(part: Column, bucketing: Bucketing) -> Bucketing:
    """Buckets have the sizes of the images, but a part without any has that of its latents."""
    numbers, rows = np.unique(bucketing.of_row, return_index=True)
    sizes = np.zeros_like(bucketing.sizes)
    sizes[numbers] = [part.sized_like(row).field.shape[-3:-1] for row in rows.tolist()]
    are_apart = len(np.unique(sizes[numbers], axis=0)) == len(numbers)
    return bucketing._replace(sizes=sizes) if are_apart else bucketing
