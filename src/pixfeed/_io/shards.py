"""Rows of arrays in files, each row with a checksum: an encoder's outputs, or a saved dataset."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._io.files import ByteRanges
from pixfeed._util.dtypes import dtype_named
from pixfeed._util.errors import DataError

Slots = NDArray[np.int64]  # rows of a shard


class OutputSpec(NamedTuple):
    """One row of one output, as it is stored."""

    shape: tuple[Any, ...]  # it starts with None if rows differ in length
    dtype: str
    axes: str = ""  # as the encoder returned them, if they had to be put in order

    @property
    def is_ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def item_shape(self) -> tuple[int, ...]:
        """A file is an array of items: whole rows, or the tokens of ragged rows."""
        return self.shape[self.is_ragged :]

    @property
    def item_size(self) -> int:
        return math.prod(self.item_shape) * self.numpy_dtype().itemsize

    def numpy_dtype(self) -> np.dtype[Any]:
        return dtype_named(self.dtype)

    def items_in(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        """A view of the whole items among these bytes."""
        whole = data[: len(data) - len(data) % self.item_size]
        return whole.view(self.numpy_dtype()).reshape(-1, *self.item_shape)


OutputSpecs = dict[str, OutputSpec]  # by output


class Items(NamedTuple):
    """Row i is the `lengths[i]` items of `array` from `starts[i]` on."""

    array: NDArray[Any]
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def packed(cls, array: NDArray[Any], lengths: NDArray[np.int64] | None = None) -> "Items":
        """Rows end to end. By default each is one item."""
        lengths = np.ones(len(array), np.int64) if lengths is None else lengths
        return cls(array, lengths.cumsum() - lengths, lengths)

    def take(self, which: NDArray[Any]) -> "Items":
        return Items(self.array, self.starts[which], self.lengths[which])

    def each(self) -> Iterator[NDArray[Any]]:
        ends = self.starts + self.lengths
        return (self.array[a:b] for a, b in zip(self.starts.tolist(), ends.tolist(), strict=True))

    def gathered(self) -> NDArray[Any]:
        """A copy of the rows, end to end."""
        shifts = self.starts - (self.lengths.cumsum() - self.lengths)
        return np.asarray(self.array[shifts.repeat(self.lengths) + np.arange(self.lengths.sum())])

    def checksums(self) -> NDArray[np.uint32]:
        """The CRC-32 of each row."""
        rows = self._replace(array=as_bytes(self.array)).each()
        return np.fromiter((deflate.crc32(row) & 0xFFFFFFFF for row in rows), np.uint32)


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of each row of an array."""
    return np.ascontiguousarray(array).reshape(len(array), math.prod(array.shape[1:])).view("u1")


class Shard(ABC):
    """Rows that have the same outputs. It can be pickled, and read by several threads at once."""

    specs: OutputSpecs
    is_remote = False
    is_mapped = True  # every read gives the same array

    @abstractmethod
    def read(self, output: str, slots: Slots) -> tuple[Items, Slots]:
        """These rows, and those of the slots that fail their checksums."""

    @abstractmethod
    def damage(self, output: str, row: str) -> DataError:
        """The error for a row that has failed its checksum."""

    def lengths(self, output: str, slots: Slots) -> NDArray[np.int64]:
        """How many items each of these rows has."""
        return self.read(output, slots)[0].lengths

    def byte_ranges(self, output: str, slots: Slots) -> list[ByteRanges]:
        """What these rows need of files, so that it can be read ahead."""
        return []


class Places(NamedTuple):
    """Where each of some rows is stored."""

    shards: list[Shard]
    numbers: NDArray[np.int32]  # each row's shard, counted from 1; 0 where it is not stored
    slots: Slots

    @classmethod
    def nowhere(cls, count: int) -> "Places":
        return cls([], np.zeros(count, np.int32), np.zeros(count, np.int64))

    @property
    def absent(self) -> NDArray[np.bool_]:
        return np.asarray(self.numbers == 0)

    def add(self, shard: Shard, rows: NDArray[np.int64], slots: Slots) -> None:
        if len(rows):
            self.shards.append(shard)
            self.numbers[rows], self.slots[rows] = len(self.shards), slots

    def take(self, rows: NDArray[np.int64]) -> "Places":
        return Places(self.shards, self.numbers[rows], self.slots[rows])

    def or_else(self, other: "Places") -> "Places":
        """These places, and for the absent rows those of `other`."""
        if not self.shards:
            return other
        both = Places(list(self.shards), self.numbers.copy(), self.slots.copy())
        for shard, rows, slots in other.by_shard():
            wanted = self.numbers[rows] == 0
            both.add(shard, rows[wanted], slots[wanted])
        return both

    def by_shard(self) -> Iterator[tuple[Shard, NDArray[np.int64], Slots]]:
        """Each shard, with its rows and their slots."""
        numbers = self.numbers.astype(np.min_scalar_type(len(self.shards)))  # for a radix sort
        ends = np.bincount(numbers, minlength=len(self.shards) + 1).cumsum()
        _, *groups, _ = np.split(numbers.argsort(kind="stable"), ends)
        for shard, rows in zip(self.shards, groups, strict=True):
            if len(rows):
                yield shard, rows, self.slots[rows]


def failing(items: Items, slots: Slots, sums: NDArray[Any], checked: NDArray[np.bool_]) -> Slots:
    """The slots whose rows lack their sums. `checked` spares a mapped row a second check."""
    if (known := checked[slots]).all():
        return slots[:0]
    items, slots = items.take(~known), slots[~known]
    inside = (items.starts >= 0) & (items.starts <= len(items.array) - items.lengths)
    good = inside & (items.checksums() == sums[slots])
    checked[slots[good]] = True
    return slots.compress(~good)
