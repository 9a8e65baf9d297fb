"""The images of remote Parquet shards, fetched a row group at a time when they are first needed.

Each group is kept in the cache folder, where the ranks of a machine share it.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_entries import least_recently_used, list_entries, remove
from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.files import ByteRanges, File, FileSet
from pixfeed._io.image_cells import (
    PATH,
    THREADS,
    Cells,
    ImageCells,
    IndexedCells,
    copied,
    is_copied,
)
from pixfeed._io.packed import Spans
from pixfeed._io.parquet import ParquetShard, check_column, checked_pieces, is_arrow, open_shard
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

_PREFIX = "groups-"  # of a shard's folder among the expansions
_RESERVE = 1 << 30  # bytes of the disk; with less free, older groups make room
_ATTEMPTS = 3


def image_cells(sources: FileSet, key: str) -> ImageCells:
    """Earlier versions copied remote shards whole. Latents are found by those copies' identity."""
    are_remote = all(file.is_remote and not is_arrow(file) for file in sources)
    if are_remote and not all(is_copied(file, key) for file in sources):
        return RowGroupCells(sources, key)
    return IndexedCells(sources, key)


class RowGroupCells(ImageCells):
    is_lazy = True

    def __init__(self, sources: FileSet, key: str) -> None:
        shards = list(ordered_map(partial(_describe, key), sources, THREADS))
        super().__init__(sources, key, [int(groups[:, 0].sum()) for groups in shards])
        rows, self._bytes, self._may_link = np.concatenate(shards).T
        self._group_starts = np.cumsum([0, *rows])
        self._first_groups = np.cumsum([0, *map(len, shards)])
        self._cells: dict[int, Cells] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cells": {}}  # another machine has another cache folder

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        none, groups = rows[:0], np.unique(self._group_of(rows))
        return [ByteRanges(self._sources, none, none, none, partial(self._fetch, groups))]

    def _stored(self, rows: NDArray[np.int64]) -> tuple[Spans, NDArray[np.uint8]]:
        groups, which = np.unique(self._group_of(rows), return_inverse=True)
        within = (rows - self._group_starts[groups[which]]).tolist()
        for attempts_left in reversed(range(_ATTEMPTS)):
            cells = self._fetch(groups)
            places = zip((cells[i] for i in which.tolist()), within, strict=True)
            found = [(its.offsets[i], its.sizes[i], its.kinds[i]) for its, i in places]
            offsets, sizes, kinds = np.array(found, np.int64).reshape(-1, 3).T
            try:
                spans = FileSet.of(its.file for its in cells).read(which, offsets, sizes)
                break
            except DataError:  # a group was removed from the cache folder meanwhile
                if not attempts_left:
                    raise
                for group in groups.tolist():
                    self._cells.pop(group, None)
        return spans, kinds.astype(np.uint8)

    def _all_sizes(self) -> NDArray[np.int64]:
        sizes = []
        with progress(f"Fetching {self._key!r} of {self._sources.root}", len(self)) as advance:
            for cells in ordered_map(self._load, range(len(self._bytes)), THREADS):
                sizes.append(cells.sizes)
                advance(len(cells.sizes))
        return np.concatenate(sizes)

    def _linked_rows(self) -> NDArray[np.int64]:
        groups = np.flatnonzero(self._may_link)
        pairs = zip(self._group_starts[groups], self._fetch(groups), strict=True)
        return np.concatenate(
            [groups[:0], *(i + np.flatnonzero(c.kinds == PATH) for i, c in pairs)]
        )

    def _group_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(np.searchsorted(self._group_starts, rows, "right") - 1)

    def _fetch(self, groups: NDArray[np.int64]) -> list[Cells]:
        numbers = groups.tolist()
        missing = [group for group in numbers if group not in self._cells]
        new = dict(zip(missing, ordered_map(self._load, missing, THREADS), strict=True))
        return [new.get(group) or self._load(group) for group in numbers]

    def _load(self, group: int) -> Cells:
        if (cells := self._cells.get(group)) is None:
            shard = int(np.searchsorted(self._first_groups, group, "right")) - 1
            source, number = self._sources[shard], group - int(self._first_groups[shard])
            name = f"{_PREFIX}{digest(source.source_version(), self._key)}/{number}"
            cells = self._cells[group] = copied(name, source, self._pieces(source, number, group))
        return cells

    def _pieces(self, source: File, number: int, group: int) -> Iterator[Any]:
        _make_room(int(self._bytes[group]))
        rows = int(self._group_starts[group + 1] - self._group_starts[group])
        with open_shard(source) as shard:
            assert isinstance(shard, ParquetShard)
            yield from checked_pieces(shard.group_pieces(self._key, number), rows)


def _describe(key: str, file: File) -> NDArray[np.int64]:
    """For each row group: its rows, its bytes, and whether a row may have a path and no bytes."""
    found = []
    with open_shard(file) as shard:
        assert isinstance(shard, ParquetShard)
        check_column(shard, key, file)
        for group in shard.groups:
            size = sum(chunk.total_uncompressed_size for chunk in shard.chunks(group, [key]))
            counts = [chunk.statistics for chunk in shard.chunks(group, [f"{key}.bytes"])]
            may_link = any(each is None or each.null_count != 0 for each in counts)
            found.append((group.num_rows, size, may_link))
        groups = np.array(found, np.int64).reshape(-1, 3)
        if groups[:, 0].sum() != shard.num_rows or (groups < 0).any():
            raise ValueError("its row groups do not add up to its rows")
    return groups


def _make_room(size: int) -> None:
    """Removes a quarter of all kept row groups, those of the shards that were used longest ago."""
    if shutil.disk_usage(cache_folder()).free < THREADS * size + _RESERVE:
        kept = [entry for entry in list_entries() if entry.name.startswith(f"expanded/{_PREFIX}")]
        for entry in least_recently_used(kept, 0.75 * sum(entry.size for entry in kept)):
            remove(entry)
