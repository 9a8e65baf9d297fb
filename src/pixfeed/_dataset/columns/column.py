"""One field of all rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch, check_one_length
from pixfeed._transforms.lazy.executor import compute, each
from pixfeed._transforms.lazy.sources import Array, Reader, Request, Sizes, row_number
from pixfeed._transforms.lazy.videos import VideoFrames
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.buffers import Allocate
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError


class StoredChoices(NamedTuple):
    """The captions of row i are the rows `bounds[i]` to `bounds[i + 1]` of `column`.

    A row with one caption may have none there.
    """

    bounds: Rows
    column: "Column"


class Column(ABC):
    """`fetch` is the one way in which a column gives values.

    A column can be pickled, and read by several threads at once. `rows` is always a contiguous
    vector that is in range, and not empty where it is fetched.
    """

    spec: FieldSpec
    children: Sequence["Column"] = ()  # the columns that it is made of
    rows_per_chunk = 1  # how many neighbouring rows cost no more to read than one
    worth_caching = True
    choices: StoredChoices | None = None  # for a text encoder's output, if they are all stored

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, rows: Rows) -> LazyBatch:
        """Describes these rows. A bad one raises BadRowError, now or when the batch is computed."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the values cheaply, wherever they lie. Saved states depend on it."""

    def source_version(self) -> str:
        """Differs after any edit to the source. With the fingerprint, it keys a cache.

        Users' latents are found by it, so it never changes, and covers no library's version.
        """
        return digest(*(child.source_version() for child in self.children))

    def name(self, row: int) -> str:
        """Where a user finds this row, for messages."""
        return row_number(row)

    def sizes(self, rows: Rows) -> Sizes:
        """The height and width that `fetch` gives each row, or zeros where it cannot be read."""
        if self.spec.is_one_size:
            return np.full((len(rows), 2), self.spec.shape[-3:-1], np.int64)
        return sizes_or_zeros(lambda some: self.fetch(some).sizes(), rows)

    def lengths(self, rows: Rows) -> Rows:
        """How many frames each of these clips has, or 0 where that cannot be read."""
        if not self.spec.length_varies:
            return np.full(len(rows), self.spec.shape[-4], np.int64)
        if not len(rows):
            return rows
        found = isolate_bad_rows(lambda some: self.fetch(some).lengths(), rows)
        return np.concatenate([[0] if isinstance(n, DataError) else n for _, n in found])

    def timeline(self, row: int) -> Timeline | None:
        """When each frame is shown, if the row is a whole video that can be read."""
        return None

    @property
    def has_length_buckets(self) -> bool:
        """Whether its clips differ in length, but not within a bucket."""
        buckets = self.buckets if self.spec.length_varies else None
        return buckets is not None and buckets.lengths is not None

    @property
    def buckets(self) -> BucketIndex | None:
        """Which rows may share a batch, if they are in buckets. It may read every header."""
        return None

    @property
    def is_remote(self) -> bool:
        """Whether it is worth reading side by side with other shards."""
        return any(child.is_remote for child in self.children)

    @property
    def runs_user_code(self) -> bool:
        """Whether its rows are made by the user's code, which gives all fields at once."""
        return any(child.runs_user_code for child in self.children)

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        """What these rows need of files, so that it can be read ahead."""
        return []

    def lower_levels(self) -> Sequence["Column"]:
        """The same images halved once, twice and so on, as far as those are stored."""
        return ()

    def read(self, rows: Rows, allocate: Allocate = np.empty) -> Array:
        """These rows in one array. Of an uncropped field, it has the centres."""
        if not len(rows):
            return np.empty((0, *(side or 0 for side in self.spec.shape)), self.spec.dtype)
        lazy = self.fetch(rows)
        if self.spec.length_varies:
            check_one_length(self.lengths(rows), lambda place: self.name(int(rows[place])))
        if self.spec.varies and self.buckets:
            self._check_one_bucket(rows, self.buckets)
        return compute(self._centred(lazy, rows[0]) if self.spec.uncropped else lazy, allocate)

    def each(self, rows: Rows) -> Iterator[Array]:
        """As `read`, but one by one at their own sizes. The next may overwrite a writeable one."""
        if self.spec.uncropped or not len(rows):
            return (self.read(row)[0] for row in rows[:, np.newaxis])
        return each(self.fetch(rows))

    def each_frame(self, row: int) -> Iterator[Array]:
        """The frames of one clip. A video is decoded only as far as they are taken."""
        lazy = self.fetch(rows := np.array([row], np.int64))
        if isinstance(lazy.source, VideoFrames) and lazy.is_whole_rows:
            return lazy.source.each_frame(Request(lazy.rows))
        return iter(next(self.each(rows)))

    def row_shape(self, row: int) -> tuple[int, ...]:
        """The shape in which `read` gives this row. Pixels are not read for that."""
        spec, rows = self.spec, np.array([row], np.int64)
        if spec.length_varies:
            spec = spec.with_length(self.lengths(rows)[0])
        if spec.varies and len(spec.field.shape) >= 3:
            spec = spec.with_size(*(self.crop_size(row) if spec.uncropped else self.sizes(rows)[0]))
        return tuple(map(int, self.fetch(rows).shape[1:] if spec.varies else spec.shape))

    def crop_size(self, row: int) -> tuple[int, int]:
        """The height and width to which a row of an uncropped field is to be cropped."""
        height, width = self.buckets.size_of(row) if self.buckets else self.spec.shape[-3:-1]
        return height, width

    def _centred(self, lazy: LazyBatch, row: int) -> LazyBatch:
        size = self.crop_size(row)
        return lazy.cropped((lazy.sizes() - size) // 2, size)

    def _check_one_bucket(self, rows: Rows, buckets: BucketIndex) -> None:
        for odd in rows[buckets.of_row[rows] != buckets.of_row[rows[0]]].tolist():
            first, second = (
                f"{self.name(row)} is {buckets.size_of(row)[1]}x{buckets.size_of(row)[0]}"
                for row in (int(rows[0]), odd)
            )
            raise DataError(
                f"Rows of different buckets cannot be stacked: {first}, but {second}. Read them "
                "one by one, or through a pf.Loader, which batches them by size."
            )


class DenseColumn(Column):
    """Rows of one shape, which a subclass writes into a buffer."""

    def __init__(self, spec: FieldSpec) -> None:
        self.spec = spec

    @abstractmethod
    def read_into(self, rows: Rows, out: Array) -> None:
        """Fills the contiguous array `out`."""

    def fetch(self, rows: Rows) -> LazyBatch:
        reader = Reader(self.read_into, self.spec, self.name, self.rows_per_chunk, self.is_remote)
        return LazyBatch(reader, rows)


class WrapperColumn(Column):
    """Has the rows of `inner`, and forwards whatever a subclass leaves alone."""

    def __init__(self, inner: Column, spec: FieldSpec | None = None) -> None:
        self.inner, self.children = inner, (inner,)
        self.spec = spec or inner.spec
        self.rows_per_chunk = inner.rows_per_chunk

    def __len__(self) -> int:
        return len(self.inner)

    def fetch(self, rows: Rows) -> LazyBatch:
        return self.inner.fetch(rows)

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self.inner.byte_ranges(rows)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def source_version(self) -> str:
        return self.inner.source_version()

    def name(self, row: int) -> str:
        return self.inner.name(row)

    def sizes(self, rows: Rows) -> Sizes:
        return super().sizes(rows) if self.spec.is_one_size else self.inner.sizes(rows)

    def lengths(self, rows: Rows) -> Rows:
        return self.inner.lengths(rows) if self.spec.length_varies else super().lengths(rows)

    def timeline(self, row: int) -> Timeline | None:
        return self.inner.timeline(row)

    @property
    def buckets(self) -> BucketIndex | None:
        return self.inner.buckets


def sizes_or_zeros(read_sizes: Callable[[Rows], Sizes], rows: Rows) -> Sizes:
    """What `read_sizes` gives for the good rows, and zeros for the bad ones."""
    zeros = np.zeros((1, 2), np.int64)
    found = isolate_bad_rows(read_sizes, rows) if len(rows) else ()
    return np.concatenate(
        [zeros[:0], *(zeros if isinstance(s, DataError) else s for _, s in found)]
    )
