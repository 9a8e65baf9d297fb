"""Named columns, and which of their rows a view shows. `Dataset` is its public face."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.sizes import SameSizeColumn, all_sizes
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.items import sharing_items
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.names import NumberedNames
from pixfeed._dataset.selection import Index, Selection
from pixfeed._image.crops import Size
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.batch import Reference
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.spec import Field, Kind, Rows
from pixfeed._util.digest import OTHER_FINGERPRINTS, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError, Message, Option
from pixfeed._util.lazy import lazy

_SAMPLED_ROWS = 8  # enough to notice most collections of mixed sizes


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
    new_fields: tuple[str, ...] = ()  # those that earlier versions did not find in this source
    former_labels: Callable[[], Column] | None = None  # that earlier versions wrongly found in it
    layout: str | None = None  # the name that `layout=` takes
    decisions: tuple[str, ...] = ()  # what was inferred and why; each a Message with its option
    options: str | None = None  # those of `pf.open` that chose its rows and fields among files
    warnings: tuple[str, ...] = ()  # Messages on what is unused, which `pf.open` says as one

    @property
    def paths(self) -> Strings | None:
        """The names, if every row has one. In a concat, the rows that are no files have ""."""
        has_all = self.names is not None and np.diff(self.names.bounds).all()
        return self.names if has_all else None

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
            new_fields=tuple(distinct(name for each in origins for name in each.new_fields)),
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
        metadata: Metadata | None = None,
        names: Column | None = None,
    ) -> None:
        self.columns = dict(columns)
        self.origin = origin
        self.classes = None if classes is None else list(classes)
        self.selection = selection or Selection(len(next(iter(columns.values()))))
        self.cached = cached  # whether columns derived from these are to be cached too
        self.metadata = metadata or Metadata()
        self._names = names  # as users see them, where that is not as in `origin.names`

    def __len__(self) -> int:
        return self.selection.length

    def replace(self, **changes: Any) -> "Table":
        """A copy with other values for some of the constructor's arguments."""
        kept = "columns", "origin", "classes", "selection", "cached", "metadata"
        arguments: dict[str, Any] = {name: getattr(self, name) for name in kept}
        arguments["names"] = self._names
        return Table(**arguments | changes)

    def select(self, rows: Index) -> "Table":
        return self.replace(selection=self.selection.select(rows))

    def column(self, name: str) -> Column:
        """A field, or else a column of the metadata."""
        return self.columns[name] if name in self.columns else self.metadata.columns[name]

    def values(self, name: str) -> NDArray[Any]:
        """All rows of a plain field, or of a column of the metadata."""
        return self.column(name).read(self.selection.all_rows())

    @property
    def names(self) -> Column:
        """Each row's path within the source, or else its number there."""
        if self._names is not None:
            return self._names
        if self.origin.names is not None:
            return TextColumn(self.origin.names)
        return NumberedNames(self.origin.source, len(next(iter(self.columns.values()))))

    def sizes(self) -> Sizes:
        """The main image's height and width in each row, or zeros where it cannot be read."""
        column, rows = self.columns[main_image(self.columns)], self.selection.all_rows()
        if column.spec.kind == Kind.LATENT:
            return column.sizes(rows)
        index = all_sizes(column, self.origin.source)
        return index.sizes.take(index.of_row[rows], 0)

    @lazy
    def fingerprint(self) -> str:
        columns = sorted((name, c.spec.kind, c.fingerprint()) for name, c in self.columns.items())
        return digest(*columns, self.selection.fingerprint())[:16]

    def other_fingerprints(self) -> Iterator[str]:
        """Those that a state of these rows may have, from an earlier version or another copy."""
        kept = {name: c for name, c in self.columns.items() if name not in self.origin.new_fields}
        yield self.replace(columns=kept).fingerprint
        if self.origin.former_labels:
            yield self.replace(columns=kept | {"label": self.origin.former_labels()}).fingerprint
        (context := contextvars.copy_context()).run(OTHER_FINGERPRINTS.set, True)
        for columns in self.columns, kept:
            yield context.run(getattr, self.replace(columns=columns), "fingerprint")

    @sharing_items()
    def read(self, rows: Rows, names: Iterable[str]) -> dict[str, Any]:
        """These fields as `data[rows]` gives them. `rows` may have any shape."""
        stored, result = self.selection(rows.ravel()), {}
        for name in names:
            column = self.columns[name]
            if not len(stored):
                shape, dtype = self.fields[name]
                values = np.empty([0, *(side or 0 for side in shape)], dtype)
            elif column.spec.kind == Kind.LATENT:
                if column.spec.varies and not column.buckets:
                    column = _held_to(column, int(stored[0]), _size(column, int(stored[0])))
                values = column.read(stored)[:, 0, 0].astype(column.spec.field.dtype)
            else:
                values = column.read(stored)
            values = values.reshape(rows.shape + values.shape[1:])
            result[name] = values.tolist() if values.dtype == object else values[()]
        return result

    @lazy
    def fields(self) -> dict[str, Field]:
        """Shapes are inferred from up to eight images."""
        fields = {}
        for name, column in self.columns.items():
            sizes = set(self._sampled_sizes[name].values())
            spec = column.spec.with_size(*sizes.pop()) if len(sizes) == 1 else column.spec
            fields[name] = spec.field
        return fields

    @lazy
    def uniform_columns(self) -> dict[str, Column]:
        """The columns, each in buckets or else held to the size of its first readable row."""
        columns = dict(self.columns)
        for name, column in self.columns.items():
            if column.spec.varies and not column.buckets:
                first = self.selection.row(0)
                sizes = self._sampled_sizes[name] or {first: _size(column, first)}  # that raises
                columns[name] = _held_to(column, *next(iter(sizes.items())))
        return columns

    def storable_column(self, name: str, verb: str) -> Column:
        """One of `uniform_columns`, unless it is clear already that its rows differ in size."""
        column, sizes = self.columns[name], self._sampled_sizes[name]
        for odd in (row for row, size in sizes.items() if size != sizes[min(sizes)]):
            names = f"{column.name(min(sizes))} and {column.name(odd)}"
            verb = "encode" if column.spec.kind == Kind.LATENT else verb
            problem, resize = (
                f"The images differ in size, such as {names}.",
                Option("resize", python="resize"),
            )
            raise DataError(Message(problem, "Call {} before {}.", resize, verb))
        return self.uniform_columns[name]

    def refuse_latents(self, asker: str, remedy: str) -> None:
        for name, column in self.columns.items():
            if column.spec.kind == Kind.LATENT:
                raise ValueError(f"{asker} works on pixels, but {name!r} is a latent. {remedy}.")

    @lazy
    @sharing_items()
    def _sampled_sizes(self) -> dict[str, dict[int, Size]]:
        """The sizes of a few readable rows, for each field that varies and has no buckets."""
        found: dict[str, dict[int, Size]] = {name: {} for name in self.columns}
        for name, column in self.columns.items():
            if column.spec.varies and not column.buckets:
                for row in self.selection(evenly_spaced(len(self), _SAMPLED_ROWS)).tolist():
                    with contextlib.suppress(BadRowError):  # reported when the row is asked for
                        found[name][row] = _size(column, row)
        return found


def main_image(columns: Mapping[str, Column]) -> str:
    """The field that decides a row's size: "image", or else the first other image, or a mask."""
    specs = {name: column.spec for name, column in columns.items() if column.spec.is_pixels}
    names = [name for name, spec in specs.items() if len(spec.field.shape) >= 3]
    if not names:
        raise ValueError("The dataset has no image, so its rows have no height and width.")
    return min(names, key=lambda name: (name != "image", specs[name].kind != Kind.IMAGE, name))


def _held_to(column: Column, row: int, size: Size) -> Column:
    return SameSizeColumn(column, Reference(column.name(row), size))


def _size(column: Column, row: int) -> Size:
    """Unlike `Column.sizes`, it does not believe the header of a file that seems damaged."""
    first_frame = column.fetch(np.array([row], np.int64)).as_stills().take(slice(1))
    height, width = first_frame.sizes()[0].tolist()
    return height, width
