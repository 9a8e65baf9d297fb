"""Joins shards, and reads those that are remote side by side."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from pixfeed._dataset.columns.chunked import ChunkedColumn
from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.columns.concatenated import ConcatenatedColumn, concatenated
from pixfeed._dataset.columns.pyramid import PyramidColumn
from pixfeed._dataset.columns.ranged import RangedColumn
from pixfeed._util.threads import thread_pool

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 32


def joined_shards(shards: Sequence[Column]) -> Column:
    """The shards end to end, wherever they lie."""
    is_remote = len(shards) > 1 and any(map(_is_remote, shards))
    return _RemoteShards(shards) if is_remote else concatenated(shards)


class _RemoteShards(ConcatenatedColumn):
    """Waits for all shards of a batch at once."""

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        def read(group: tuple[int, Rows, Rows]) -> None:
            number, places, within = group
            out[places] = self._shards[number].read(within)

        _at_once(read, self._split(rows))

    def _fingerprints(self, shards: Iterable[Column]) -> list[str]:
        return _at_once(lambda shard: shard.fingerprint(), shards)


def _is_remote(column: Column) -> bool:
    if isinstance(column, PyramidColumn):
        return _is_remote(column.levels[0])
    return column.is_remote if isinstance(column, ChunkedColumn) else type(column) is RangedColumn


def _at_once(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with thread_pool(_THREADS, "shards") as threads:
        return list(threads.map(work, items))
