"""The encoded images in one column of Parquet or Arrow shards.

To read one row, Parquet must decompress its whole row group. So the images are copied once into
the cache folder, end to end and followed by a table of their sizes. Those of an uncompressed Arrow
file are read where they lie.
"""

import contextlib
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.compressed import store_expansion
from pixfeed._io.files import ByteRanges, File, FileSet
from pixfeed._io.packed import Spans
from pixfeed._io.parquet import (
    ArrowShard,
    arrow,
    binary_spans,
    check_column,
    checked_pieces,
    footer,
    is_arrow,
    is_list,
    open_shard,
)
from pixfeed._util.digest import OTHER_FINGERPRINTS, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.lazy import lazy
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

BYTES, PATH, NULL = range(3)  # what is stored for a row
THREADS = 8  # that fetch remote shards or row groups, each of which is in memory meanwhile

_VERSION = 1
_LARGE = 1 << 28  # bytes of shards: too many to fetch for a fingerprint


class Cells(NamedTuple):
    """Where the images of one shard or row group lie."""

    file: File
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    kinds: NDArray[np.uint8]


class ImageCells(ByteRows):
    """A column of bytes, or of structs that have `bytes` or else the `path` of a file."""

    is_lazy = False  # whether the sizes of all images are unknown until all have been fetched

    def __init__(self, sources: FileSet, key: str, counts: list[int], noun: str = "row") -> None:
        self._sources, self._key, self._noun = sources, key, noun
        self._first_rows = np.cumsum([0, *counts])

    @abstractmethod
    def _stored(self, rows: NDArray[np.int64]) -> tuple[Spans, NDArray[np.uint8]]:
        """What these rows hold, and the kind of each."""

    @abstractmethod
    def _all_sizes(self) -> NDArray[np.int64]: ...

    @abstractmethod
    def _linked_rows(self) -> NDArray[np.int64]: ...

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def read(self, rows: NDArray[np.int64]) -> Spans:
        spans, kinds = self._stored(rows)
        if not kinds.any():
            return spans
        return Spans.of(
            bytes(data) if kind == BYTES else self._read_linked(row, kind, data)
            for row, kind, data in zip(rows.tolist(), kinds.tolist(), spans, strict=True)
        )

    def name(self, row: int) -> str:
        number = self._shard_of(row)
        place = f"{self._noun} {row - self._first_rows[number]}"
        return f"{self._key!r} in {place} of {self._sources[number]}"

    def fingerprint(self) -> str:
        """Large Parquet shards have two: of their images or, if they are remote, their footers."""
        has_two = self._sources.sizes.sum() > _LARGE and not is_arrow(self._sources[0])
        if has_two and self.is_lazy != OTHER_FINGERPRINTS.get():
            return self._of_footers
        return self._of_images

    def source_version(self) -> str:
        rows, versions = self._linked_rows(), []
        for row, path in zip(
            rows.tolist(), self._stored(rows)[0] if len(rows) else (), strict=True
        ):
            with contextlib.suppress(BadRowError):  # reported when the row is asked for
                versions.append(self._linked_file(row, path).source_version())
        return digest(self._sources.source_version(), *versions)

    @lazy
    def _of_images(self) -> str:
        sizes, (images, _) = self._all_sizes(), self._stored(evenly_spaced(len(self), 16))
        return digest(self._key, sizes, *(bytes(data[len(data) // 2 :][:4096]) for data in images))

    @lazy
    def _of_footers(self) -> str:
        sample = self._sources.take(evenly_spaced(len(self._sources), 64))
        footers = ordered_map(footer, sample, THREADS)
        return digest(self._key, self._first_rows, self._sources.sizes, *footers)

    def _shard_of(self, rows: Any) -> Any:
        return np.searchsorted(self._first_rows, rows, "right") - 1

    def _read_linked(self, row: int, kind: int, path: memoryview) -> bytes:
        if kind == NULL:
            raise BadRowError(f"{self.name(row)} is null. Remove that row.")
        file = self._linked_file(row, path)
        return file.read(0, file.size)

    def _linked_file(self, row: int, stored_path: memoryview) -> File:
        """The file at a path that is relative to the shard's folder or to the dataset's."""
        path, root = str(stored_path, "utf-8", "replace"), os.path.join(self._sources.root, "")
        folders = os.path.dirname(self._sources.names[self._shard_of(row)]), ""
        base = os.path.join(os.path.normpath(root), "")
        places = [os.path.normpath(os.path.join(base, folder, path)) for folder in folders]
        inside = [place[len(base) :] for place in places if place.startswith(base)]
        if found := next(filter(None, map(self._sources.find, inside)), None):
            return found
        raise BadRowError(
            f"{self.name(row)} has no bytes, and its path {path!r} "
            f"{'names no file in' if inside else 'leads outside'} {root}. Put the file there, or "
            "write the shards with the images embedded."
        )


class IndexedCells(ImageCells):
    """Finds every image when it is made. In a column of lists, each item is a row."""

    def __init__(self, sources: FileSet, key: str, are_lists: bool = False) -> None:
        def find(source: File) -> Cells:
            in_place = _in_place(source, key)
            return in_place or copied(_copy_key(source, key), source, _all(source, key))

        shards, found = [], ordered_map(find, sources, THREADS * sources[0].is_remote)
        with progress(f"Indexing {key!r} in {sources.root}", int(sources.sizes.sum())) as advance:
            for cells, size in zip(found, sources.sizes.tolist(), strict=True):
                shards.append(cells)
                advance(size)
        counts = [len(cells.sizes) for cells in shards]
        super().__init__(sources, key, counts, "item" if are_lists else "row")
        files, *tables = zip(*shards, strict=True)
        self._files = FileSet.of(files)
        self._offsets, self._sizes, self._kinds = map(np.concatenate, tables)

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        which = self._shard_of(rows)
        return [ByteRanges(self._files, which, self._offsets[rows], self._sizes[rows])]

    def _stored(self, rows: NDArray[np.int64]) -> tuple[Spans, NDArray[np.uint8]]:
        return self.byte_ranges(rows)[0].read(), self._kinds[rows]

    def _all_sizes(self) -> NDArray[np.int64]:
        return np.asarray(self._sizes)

    def _linked_rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(self._kinds == PATH)


def is_copied(source: File, key: str) -> bool:
    """Whether the cache folder has all of a shard's images."""
    return (cache_folder() / "expanded" / _copy_key(source, key)).exists()


def copied(cache_key: str, source: File, pieces: Iterable[Any]) -> Cells:
    """The images of these Arrow arrays, which are only read if `cache_key` is new."""

    def blocks() -> Iterator[bytes | memoryview]:
        pa, sizes, kinds = arrow(), [np.empty(0, np.int64)], [np.empty(0, np.uint8)]
        for parts, own_kinds in map(_parts, pieces):
            spans = binary_spans(pa.compute.coalesce(*(p.cast(pa.large_binary()) for p in parts)))
            yield spans.buffer.data
            sizes.append(spans.stops - spans.starts)
            kinds.append(own_kinds)
        for table in np.concatenate(sizes), np.concatenate(kinds), np.int64(sum(map(len, kinds))):
            yield table.tobytes()

    return _table(store_expansion(cache_key, str(source), blocks()))


def _copy_key(source: File, key: str) -> str:
    return digest(_VERSION, source.source_version(), key)


def _all(source: File, key: str) -> Iterator[Any]:
    with open_shard(source) as shard:
        check_column(shard, key, source)
        yield from checked_pieces(shard.pieces(key), shard.num_rows)


def _parts(values: Any) -> tuple[list[Any], NDArray[np.uint8]]:
    """The arrays of the bytes and perhaps the paths, and which of them each image has."""
    pa = arrow()
    parts = [values := values.flatten() if is_list(values.type) else values]
    if pa.types.is_struct(values.type):
        parts = [pa.compute.struct_field(values, name) for name in ("bytes", "path")]
    present = [part.is_valid().to_numpy(zero_copy_only=False) for part in parts]
    return parts, np.select(present, [BYTES, PATH][: len(parts)], NULL).astype(np.uint8)


def _in_place(source: File, key: str) -> Cells | None:
    """None unless all bytes lie in the file as they are."""
    if not is_arrow(source):
        return None
    pa, found = arrow(), [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint8))]
    with open_shard(source) as shard:
        assert isinstance(shard, ArrowShard)
        check_column(shard, key, source)
        for (values, *_), kinds in map(_parts, filter(len, shard.outlines(key))):
            width = {pa.binary(): np.int32, pa.large_binary(): np.int64}.get(values.type)
            if width is None or PATH in kinds or not len(values):
                return None
            _, offsets, data = values.buffers()
            if (start := shard.offset_of(data) if data else 0) is None:
                return None
            bounds = np.frombuffer(offsets, width, values.offset + len(values) + 1)[values.offset :]
            bounds = start + bounds.astype(np.int64)
            found.append((bounds[:-1], np.diff(bounds) * (kinds == BYTES), kinds))
    return Cells(source, *map(np.concatenate, zip(*found, strict=True)))


def _table(copy: File) -> Cells:
    rows = int(np.frombuffer(copy.read(max(copy.size - 8, 0), 8).ljust(8), np.int64)[0])
    start = copy.size - 8 - 9 * rows
    if 0 <= start < copy.size:
        table = copy.read(start, 9 * rows)
        sizes = np.frombuffer(table, np.int64, rows)
        if sizes.sum() == start and sizes.min(initial=0) == 0:
            kinds = np.frombuffer(table[8 * rows :], np.uint8)
            return Cells(copy, np.cumsum(sizes) - sizes, sizes, kinds)
    raise DataError(f"{copy}, in the cache folder, is damaged. Delete it: it will be made again.")
