"""Shards, end to end."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._util.digest import digest, spread


class ConcatenatedColumn(Column):
    """All of `shards` have the same field and kind."""

    def __init__(self, shards: Sequence[Column]) -> None:
        self.field, self.kind = shards[0].field, shards[0].kind
        self.rows_per_chunk = max(shard.rows_per_chunk for shard in shards)
        self._shards = tuple(shards)
        self._starts = np.cumsum([0, *map(len, shards)], dtype=np.int64)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        for number, places, within in self._split(rows):
            shard = self._reader(number, within)
            if places[-1] - places[0] < len(places) and shard.field.dtype == out.dtype:
                shard.read_into(within, out[places[0] : places[-1] + 1])
            else:
                values = np.empty((len(places), *out.shape[1:]), shard.field.dtype)
                shard.read_into(within, values)
                out[places] = values

    def lower_levels(self) -> Sequence[Column]:
        by_level = zip(*(shard.lower_levels() for shard in self._shards), strict=False)
        return [type(self)(shards) for shards in by_level]

    def fingerprint(self) -> str:
        sample = (self._shards[number] for number in spread(len(self._shards), 64))
        return digest(self._starts, *self._fingerprints(sample))

    def source_version(self) -> str:
        return digest(*(shard.source_version() for shard in self._shards))

    def _fingerprints(self, shards: Iterable[Column]) -> list[str]:
        return [shard.fingerprint() for shard in shards]

    def _split(self, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """Each shard that has any of these rows, their places in `rows`, and its own numbers."""
        numbers = self._starts.searchsorted(rows, "right") - 1
        within = rows - self._starts[numbers]
        return ((number, places, within[places]) for number, places in grouped(numbers))

    def _reader(self, number: int, within: Rows) -> Column:
        return self._shards[number]


def concatenated(shards: Sequence[Column]) -> Column:
    return shards[0] if len(shards) == 1 else ConcatenatedColumn(shards)


def grouped(numbers: Rows) -> Iterator[tuple[int, Rows]]:
    """Each distinct number, with the places where it stands, both in rising order."""
    order = numbers.argsort(kind="stable")
    ranked = numbers[order]
    firsts = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist()][: len(order)]
    distinct, bounds = ranked[firsts], [*firsts, len(order)]
    return ((n, order[bounds[i] : bounds[i + 1]]) for i, n in enumerate(distinct.tolist()))
