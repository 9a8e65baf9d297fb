"""What every column offers."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.stacking import stacked
from pixfeed._transforms.spec import Field as Field
from pixfeed._transforms.spec import FieldSpec
from pixfeed._transforms.spec import Kind as Kind
from pixfeed._transforms.spec import Rows as Rows
from pixfeed._util.errors import BadRowError

InMemory = tuple[NDArray[Any], Rows]


class Bucketing(NamedTuple):
    """Which of a few sizes each row of a column has. A bad row has one too."""

    sizes: NDArray[np.int64]  # (buckets, 2): height and width, all different
    of_row: NDArray[np.integer]  # each row's place in `sizes`

    def take(self, rows: Rows) -> "Bucketing":
        """For a column of these rows. Some buckets may then be empty."""
        return Bucketing(self.sizes, self.of_row[rows])


class Column(ABC):
    """One field of all rows. It can be pickled, and read by several threads at once.

    `rows` is always a contiguous vector that the caller has checked to be in range. Text has the
    object dtype; numbers are in the machine's byte order.
    """

    field: Field
    kind: Kind
    rows_per_chunk = 1  # how many neighbouring rows cost no more to read than one

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        """Fills the contiguous array `out`. A row whose bytes are bad raises BadRowError."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the values cheaply, wherever they lie. Saved states depend on it."""

    @abstractmethod
    def source_version(self) -> str:
        """Differs after any edit to the source. With the fingerprint, it keys a cache.

        Users' latents are found by it, so it never changes, and covers no library's version.
        """

    def read(self, rows: Rows) -> NDArray[Any]:
        """These rows in a new array."""
        values = np.empty((len(rows), *self.field.shape), self.field.dtype)
        self.read_into(rows, values)
        return values

    def name(self, row: int) -> str:
        """Where a user finds this row, for messages."""
        return f"row {row}"

    def in_memory(self, rows: Rows) -> InMemory | None:
        """An array that holds these rows, if one exists, and their places: it saves a copy."""
        return None

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        """These rows one by one, each at its own size. The next may overwrite a writeable one."""
        out = np.empty((1, *self.field.shape), self.field.dtype)
        for i in range(len(rows)):
            self.read_into(rows[i : i + 1], out)
            yield out[0]

    def stacks(self, rows: Rows) -> Iterator[NDArray[Any]]:
        """As `each`, with a first axis: neighbours of one size may come together."""
        return stacked(self.each(rows), self.field.dtype)

    def lower_levels(self) -> Sequence["Column"]:
        """The same images halved once, twice and so on, as far as those are stored."""
        return ()

    def sized_like(self, row: int) -> "Column":
        """This column with the shape of `row`. Only such a column is read if a side is None."""
        return self

    def bucketing(self) -> Bucketing | None:
        """The rows' sizes, if they are in buckets. The first call may read every header.

        The sides of such a column are None. `sized_like` gives a column that reads the rows of
        one bucket, under the same numbers, and has no bucketing itself.
        """
        return None

    def uncut(self) -> "Column | None":
        """The images before their crop, if that is left to RandomCrop: see `UncutColumn`."""
        return None

    def survey(self, rows: Rows) -> NDArray[np.int64]:
        """The (height, width) of each of these images, or zeros where it cannot be read."""
        sizes = np.zeros((len(rows), 2), np.int64)
        for size, row in zip(sizes, rows.tolist(), strict=True):
            with contextlib.suppress(BadRowError):  # reported when the row is read
                size[:] = self.sized_like(row).field.shape[-3:-1]
        return sizes

    def sizes(self, rows: Rows) -> NDArray[np.int64]:
        return self.survey(rows)

    @property
    def spec(self) -> FieldSpec:
        return FieldSpec(*self.field, Kind(self.kind), self.uncut() is not None)

    @property
    def buckets(self) -> Bucketing | None:
        return self.bucketing()


class DenseColumn(Column):
    """Rows of one shape, which a subclass writes into a buffer."""

    def __init__(self, spec: FieldSpec) -> None:
        self.field, self.kind = Field(spec.shape, spec.dtype), spec.kind
