"""Columns end to end: the shards of one source, or the parts of `pf.concat`."""

from collections.abc import Iterator, Sequence

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.levels import at_level
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.columns.sizes import all_sizes
from pixfeed._dataset.selection import Selection
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import interleave
from pixfeed._transforms.lazy.sources import REMOTE_THREADS, ArrayRows, Sizes, grouped, locate
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.lazy import lazy
from pixfeed._util.threads import ordered_map

_MAX_DEPTH = 16  # of concats within concats; deeper ones are flattened, to spare the stack


class ConcatenatedColumn(Column):
    """Shards, which share one spec unless `spec` is given."""

    def __init__(self, children: Sequence[Column], spec: FieldSpec | None = None) -> None:
        self.children, self.spec = tuple(children), spec or children[0].spec
        self.rows_per_chunk = max(child.rows_per_chunk for child in children)
        self.starts = np.cumsum([0, *map(len, children)], dtype=np.int64)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}

    def fetch(self, rows: Rows) -> LazyBatch:
        if self._mapped is not None:
            return LazyBatch(self._mapped, rows)
        parts = [(places, child.fetch(within)) for child, places, within in self._split(rows)]
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return [each for child, _, own in self._split(rows) for each in child.byte_ranges(own)]

    def sizes(self, rows: Rows) -> Sizes:
        sizes = np.empty((len(rows), 2), np.int64)
        for child, places, within in self._split(rows):
            sizes[places] = child.sizes(within)
        return sizes

    def lengths(self, rows: Rows) -> Rows:
        lengths = np.empty(len(rows), np.int64)
        for child, places, within in self._split(rows):
            lengths[places] = child.lengths(within)
        return lengths

    def timeline(self, row: int) -> Timeline | None:
        [(child, _, [within])] = self._split(np.array([row], np.int64))
        return child.timeline(int(within))

    def lower_levels(self) -> Sequence[Column]:
        by_level = zip(*(child.lower_levels() for child in self.children), strict=False)
        return [ConcatenatedColumn(shards) for shards in by_level]

    def fingerprint(self) -> str:
        sample = [self.children[number] for number in evenly_spaced(len(self.children), 64)]
        threads = REMOTE_THREADS if self.is_remote else 0
        return digest(self.starts, *ordered_map(lambda shard: shard.fingerprint(), sample, threads))

    @lazy
    def _mapped(self) -> ArrayRows | None:
        """All rows as one source, if they are arrays, so that a batch costs nothing for each."""
        arrays = [child.mapped for child in self.children if isinstance(child, ArrayColumn)]
        usable = [array for array in arrays if array is not None and array.dtype == self.spec.dtype]
        if len(usable) == len(self.children) and ArrayRows.share_layout(usable):
            return ArrayRows(usable, self.name)
        return None

    def _split(self, rows: Rows) -> Iterator[tuple[Column, Rows, Rows]]:
        """Each child that has any of these rows, their places in `rows`, and its own numbers."""
        numbers, within = locate(self.starts, rows)
        return ((self.children[n], places, within[places]) for n, places in grouped(numbers))


def concatenated(shards: Sequence[Column]) -> Column:
    return shards[0] if len(shards) == 1 else ConcatenatedColumn(shards)


class PartsColumn(ConcatenatedColumn):
    """Unlike shards, parts may differ in height, width and length, or be in buckets.

    If one part is in buckets, each of the others must be too, or have one size.
    """

    def __init__(self, parts: Sequence[Column], spec: FieldSpec, numbers: Sequence[int]) -> None:
        parts = [_Flattened(part) if _depth(part) >= _MAX_DEPTH else part for part in parts]
        super().__init__(parts, spec)
        self.depth: int = 1 + max(map(_depth, parts))
        self._numbers = numbers  # as the user counts the parts, of which some may be empty

    def name(self, row: int) -> str:
        [number], [within] = locate(self.starts, np.array([row]))
        return f"{self.children[number].name(int(within))} (part {self._numbers[number]})"

    @lazy
    def buckets(self) -> BucketIndex | None:
        parts = self.children
        # Whole videos stay out of buckets by length, since nearly each would have its own.
        by_length = self.spec.length_varies and all(
            part.has_length_buckets or not (part.spec.length_varies or part.timeline(0))
            for part in parts
        )
        if not (by_length or any(part.buckets for part in parts)):
            return None
        own = [part.buckets or all_sizes(part) for part in parts]
        is_grid = self.spec.kind == Kind.LATENT and len(self.spec.shape) >= 5
        if is_grid and not all(part.buckets for part in parts):
            own = list(map(_by_latent_size, parts, own))
        merged = BucketIndex.by_size(np.concatenate([index.sizes for index in own]))
        tables = np.split(merged.of_row, np.cumsum([len(index.sizes) for index in own]))
        of_row = [table[index.of_row] for table, index in zip(tables, own, strict=False)]
        index = BucketIndex(merged.sizes, np.concatenate(of_row))
        return index.by_length(self.lengths(np.arange(len(self)))) if by_length else index

    def lower_levels(self) -> Sequence[Column]:
        """A part that stores its levels gives those, as it would alone."""
        most = 0 if self.spec.varies else max(len(part.lower_levels()) for part in self.children)
        levels = ([at_level(p, level) for p in self.children] for level in range(1, most + 1))
        return [
            PartsColumn(p, p[0].spec._replace(dtype=self.spec.dtype), self._numbers) for p in levels
        ]

    def fingerprint(self) -> str:
        return digest("parts", self.starts, *(part.fingerprint() for part in self.children))


class _Flattened(SelectedColumn):
    """The rows and the identity of nested concats, read from their innermost parts."""

    def __init__(self, column: Column) -> None:
        leaves, rows = _leaves(column)
        parts = PartsColumn(leaves, column.spec, range(len(leaves)))
        super().__init__(parts, Selection(len(rows), (rows,)))
        self._identity = column.fingerprint(), column.source_version()
        self.buckets = column.buckets

    def fingerprint(self) -> str:
        return self._identity[0]

    def source_version(self) -> str:
        return self._identity[1]


def _depth(column: Column) -> int:
    if type(column) in (SelectedColumn, _Flattened):
        return _depth(column.children[0])
    return column.depth if isinstance(column, PartsColumn) else 0


def _leaves(column: Column) -> tuple[list[Column], Rows]:
    """Columns that are no concats, and this one's rows among theirs, end to end."""
    if not _depth(column):
        return [column], np.arange(len(column), dtype=np.int64)
    if isinstance(column, SelectedColumn):
        leaves, rows = _leaves(column.inner)
        return leaves, rows[column.selection.all_rows()]
    leaves, parts, count = [], [], 0
    for own, rows in map(_leaves, column.children):
        leaves += own
        parts.append(rows + count)
        count += sum(map(len, own))
    return leaves, np.concatenate(parts)


def _by_latent_size(part: Column, index: BucketIndex) -> BucketIndex:
    """Buckets have the sizes of the images, but a part without any has that of its latents."""
    numbers, rows = np.unique(index.of_row, return_index=True)
    sizes = np.zeros_like(index.sizes)
    sizes[numbers] = part.sizes(rows.astype(np.int64))
    are_distinct = len(np.unique(sizes[numbers], axis=0)) == len(numbers)
    return BucketIndex(sizes, index.of_row) if are_distinct else index
