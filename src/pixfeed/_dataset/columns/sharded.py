"""A field whose rows lie in shards: an encoder's output, or a field of a saved dataset."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column
from pixfeed._io.files import ByteRanges
from pixfeed._io.shards import Places
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import interleave
from pixfeed._transforms.lazy.sources import REMOTE_THREADS, Array, ArrayRows, Sizes, grouped
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy
from pixfeed._util.threads import ordered_map


class Identity(NamedTuple):
    """What a stored column keeps of the one that it was made from."""

    fingerprint: str
    source_version: str
    name: Callable[[int], str]
    buckets: BucketIndex | None = None


class ShardedColumn(Column):
    """Ragged rows are padded with zeros to the length in `spec`."""

    def __init__(self, spec: FieldSpec, places: Places, output: str, identity: Identity) -> None:
        self.spec = spec
        self._places, self._output, self._identity = places, output, identity
        self.worth_caching = self.is_remote

    def __getstate__(self) -> dict[str, Any]:
        return {n: v for n, v in vars(self).items() if n not in ("_maps", "_checked_starts")}

    @lazy
    def _maps(self) -> dict[int, Array]:
        """By the number of their shard."""
        return {}

    @lazy
    def _checked_starts(self) -> Rows:
        """Each row's place in its map, or -1 until it has passed its checksum."""
        return np.full(len(self), -1, np.int64)

    def __len__(self) -> int:
        return len(self._places.slots)

    def fetch(self, rows: Rows) -> LazyBatch:
        if (checked := self._fetch_checked(rows)) is not None:
            return checked
        numbers = self._places.numbers[rows]
        if (numbers == numbers[0]).all():
            return self._fetch_from(int(numbers[0]), rows)

        def fetch(group: tuple[int, Rows]) -> tuple[Rows, LazyBatch]:
            return group[1], self._fetch_from(group[0], rows[group[1]])

        groups = list(grouped(numbers.astype(np.int64)))
        parts = list(ordered_map(fetch, groups, REMOTE_THREADS * self.is_remote))
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        parts = self._places.take(rows).by_shard()
        return [each for shard, _, at in parts for each in shard.byte_ranges(self._output, at)]

    def sizes(self, rows: Rows) -> Sizes:
        if self.spec.is_one_size:
            return super().sizes(rows)
        sizes = [shard.specs[self._output].shape[-3:-1] for shard in self._places.shards]
        return np.asarray(np.array([(0, 0), *sizes], np.int64)[self._places.numbers[rows]])

    def lengths(self, rows: Rows) -> Rows:
        lengths = [shard.specs[self._output].shape[-4] for shard in self._places.shards]
        return np.asarray(np.array([0, *lengths], np.int64)[self._places.numbers[rows]])

    def fingerprint(self) -> str:
        return self._identity.fingerprint

    def source_version(self) -> str:
        return self._identity.source_version

    def name(self, row: int) -> str:
        return self._identity.name(row)

    @property
    def buckets(self) -> BucketIndex | None:
        return self._identity.buckets

    @property
    def is_remote(self) -> bool:
        return any(shard.is_remote for shard in self._places.shards[:1])

    def _fetch_checked(self, rows: Rows) -> LazyBatch | None:
        """Rows that lie in maps and were read before need no call to their shards."""
        starts = self._checked_starts[rows]
        if starts.min() < 0:
            return None
        if len(self._places.shards) == 1:
            return self._in_arrays([self._maps[1]], starts, rows)
        numbers = self._places.numbers[rows]
        used = np.flatnonzero(np.bincount(numbers))
        arrays = [self._maps[number] for number in used.tolist()]
        if not ArrayRows.share_layout(arrays):
            return None
        starts += np.cumsum([0, *map(len, arrays)])[used.searchsorted(numbers)]
        return self._in_arrays(arrays, starts, rows)

    def _in_arrays(self, arrays: list[Array], starts: Rows, rows: Rows) -> LazyBatch:
        def name(start: int) -> str:
            return self.name(int(rows[(starts == start).argmax()]))

        return LazyBatch(ArrayRows(arrays, name), starts)

    def _fetch_from(self, number: int, rows: Rows) -> LazyBatch:
        if not number:
            raise self._absent(int(rows[0]))
        shard, slots = self._places.shards[number - 1], self._places.slots[rows]
        items, damaged = shard.read(self._output, slots)
        if len(damaged):
            raise shard.damage(self._output, self.name(int(rows[slots == damaged[0]][0])))
        if shard.specs[self._output].is_ragged:
            return LazyBatch.of(self._padded(list(items.each())))._replace(owned=False)
        if shard.is_mapped:
            self._maps[number] = items.array
            self._checked_starts[rows] = items.starts
        return self._in_arrays([items.array], items.starts, rows)

    def _padded(self, rows: list[Array]) -> Array:
        padded = np.zeros((len(rows), *self.spec.shape), self.spec.dtype)
        for out, row in zip(padded, rows, strict=True):
            out[: len(row)] = row
        return padded

    def _absent(self, row: int) -> DataError:
        return DataError(f"Nothing is stored of {self.name(row)}.")
