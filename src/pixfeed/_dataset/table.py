"""Named columns, and which of their rows a view shows. `Dataset` is its public face."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._dataset.columns.latent import visible_field, visible_values
from pixfeed._dataset.selection import Index, Selection
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest, spread
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.lazy import lazy

_PROBED_ROWS = 8  # enough to notice most collections of mixed sizes


class Origin(NamedTuple):
    """Where a dataset's columns come from."""

    source: str  # as the user gave it
    ignored: int = 0  # how many of its files are not data
    names: Strings | None = None  # each row's path within the source, where rows are files
    license: str | None = None
    citation: str | None = None
    parts: Rows | None = None  # the row at which each part of a `pf.concat` ends
    format: str | None = None
    is_split: bool = False  # rows were taken out at random, so neighbours are not consecutive

    @classmethod
    def merged(cls, origins: Sequence["Origin"], between: str) -> "Origin":
        """That of a dataset made of these. Its `names` and `parts` are left to the caller."""

        def distinct(texts: Iterable[str | None]) -> Iterable[str]:
            return dict.fromkeys(filter(None, texts))

        return cls(
            between.join(distinct(each.source for each in origins)),
            sum({each.source: each.ignored for each in origins}.values()),
            license="; ".join(distinct(each.license for each in origins)) or None,
            citation="; ".join(distinct(each.citation for each in origins)) or None,
            is_split=any(each.is_split for each in origins),
        )


class Table:
    """Immutable. Its row `i` is row `selection(i)` of every column."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        origin: Origin,
        classes: Sequence[str] | None = None,
        selection: Selection | None = None,
        cached: bool = False,
    ) -> None:
        self.columns = dict(columns)
        self.origin = origin
        self.classes = None if classes is None else list(classes)
        self.selection = selection or Selection(len(next(iter(columns.values()))))
        self.cached = cached  # whether columns derived from these are to be cached too

    def __len__(self) -> int:
        return self.selection.length

    def replace(self, **changes: Any) -> "Table":
        """A copy with other values for some of the constructor's arguments."""
        names = "columns", "origin", "classes", "selection", "cached"
        return Table(**{name: getattr(self, name) for name in names} | changes)

    def select(self, rows: Index) -> "Table":
        return self.replace(selection=self.selection.select(rows))

    def values(self, name: str) -> NDArray[Any]:
        """All rows of one field."""
        values = self.read(np.arange(len(self), dtype=np.int64), [name])[name]
        return np.asarray(values, self.fields[name].dtype)

    @lazy
    def fingerprint(self) -> str:
        columns = sorted((name, c.kind, c.fingerprint()) for name, c in self.columns.items())
        return digest(*columns, self.selection.fingerprint())[:16]

    def read(self, chosen: Rows, names: Iterable[str]) -> dict[str, Any]:
        rows, result = self.selection(chosen.ravel()), {}
        for name in names:
            if len(rows):
                column = self.columns[name].sized_like(int(rows[0]))
                values = visible_values(column, column.read(rows))
            else:
                shape, dtype = self.fields[name]
                values = np.empty([0, *(side or 0 for side in shape)], dtype)
            values = values.reshape(chosen.shape + values.shape[1:])
            result[name] = values.tolist() if values.dtype == object else values[()]
        return result

    @lazy
    def fields(self) -> dict[str, Field]:
        fields = {}
        for name, column in self.columns.items():
            probed = {} if column.bucketing() else self._probe(column)
            found = {each.field for each in probed.values()}
            fields[name] = visible_field(column, found.pop() if len(found) == 1 else column.field)
        return fields

    @lazy
    def uniform_columns(self) -> dict[str, Column]:
        """The columns, each held to one shape: that of the first row that is readable."""
        first = self.selection.row(0)
        return {
            name: next(iter(self._probe(column).values()), None) or column.sized_like(first)
            for name, column in self.columns.items()
        }

    def settled(self, name: str, asker: str) -> Column:
        """A column with one shape, or with buckets."""
        column = self.columns[name]
        if column.bucketing():
            return column
        if None in self.fields[name].shape and len(sized := self._probe(column)) > 1:
            odd = next(row for row in sized if sized[row].field != sized[min(sized)].field)
            asker = "encode" if column.kind == "latent" else asker
            raise DataError(
                f"The images differ in size, such as {sized[odd].name(min(sized))} and "
                f"{sized[odd].name(odd)}. Call resize before {asker}."
            )
        return self.uniform_columns[name]

    def _probe(self, column: Column) -> dict[int, Column]:
        """The column sized like each of a few readable rows."""
        if None not in column.field.shape:
            return {0: column}
        sized = {}
        for row in self.selection(spread(len(self), _PROBED_ROWS)).tolist():
            with contextlib.suppress(BadRowError):  # reported when the row is asked for
                sized[row] = column.sized_like(row)
        return sized
