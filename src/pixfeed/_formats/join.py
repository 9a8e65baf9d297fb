"""Joins sources, a field each: to one another, or to a table that is open already."""

import itertools
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.metadata import Metadata, column_of, packed_values
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.images.samples import TEXT_SUFFIXES, has_row_suffix
from pixfeed._formats.images.stems import spelled_like
from pixfeed._formats.images.text import fold_path
from pixfeed._formats.images.turns import disagreeing_turn
from pixfeed._io.listing import natural_key
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError, warn

DICT = "the dict"  # the source of values that were given by name
_ARRAY_SUFFIXES = ".npy", ".npz", ".safetensors"
_NUMBERED = re.compile(r"#\d+$")  # ends the name of a row that is no file


def join(parts: Mapping[str, Table]) -> Table:
    """Sources of files are matched by stem, in the order of the first; all others by row."""
    paths = {field: own for field, part in parts.items() if (own := _paths(part)) is not None}
    orders = _match_stems(paths, parts) if len(paths) > 1 else {}
    selections = {
        field: part.selection.select(orders[field]) if field in orders else part.selection
        for field, part in parts.items()
    }
    columns = {
        field: selected(column_for(field, parts[field]), selections[field]) for field in parts
    }

    first = next(iter(paths or parts))
    for field, column in columns.items():
        if len(column) != len(columns[first]):
            raise DataError(
                f"{first!r} has {len(columns[first]):,} rows ({parts[first].origin.source}), but "
                f"{field!r} has {len(column):,} ({parts[field].origin.source}). Give sources "
                "that belong together."
            )
    if paths and (bare := [field for field in parts if field not in paths]):
        _warn_of_order(paths[first], parts[first], bare[0])
    _warn_of_turn({f: (column_for(f, parts[f]), selections[f]) for f in parts})
    ends = (_part_ends(part.origin.parts, selections[field]) for field, part in parts.items())
    some_names = (
        p.origin.names and p.origin.names.take(p.selection.all_rows()) for p in parts.values()
    )
    origin = Origin.merged([part.origin for part in parts.values()], " and ")._replace(
        names=Strings.of(paths[first]) if paths else next(filter(None, some_names), None),
        parts=next((each for each in ends if each is not None), None),
    )
    classes = parts["label"].classes if "label" in parts else None
    cached = any(part.cached for part in parts.values())
    metadata = Metadata.merged([parts[n].metadata.selected(selections[n]) for n in parts])
    names = selected(parts[first].names, selections[first])
    return Table(columns, origin, classes, None, cached, metadata, names)


def join_to(table: Table, parts: Mapping[str, Table]) -> Table:
    """The table with a field for each part. A part of files may have some that the table lacks."""
    own, source = _paths(table), table.origin.source
    selections = {}
    for field, part in parts.items():
        paths = _paths(part)
        if paths and (rows := _matched(own, paths, table, part)) is not None:
            selections[field] = part.selection.select(rows)
            continue
        if len(part) != len(table):
            raise DataError(
                f"{source} has {len(table):,} rows, but {field!r} has {len(part):,} "
                f"({part.origin.source}). Give a value for each row, or join before select."
            )
        if own or paths:
            _warn_of_order(own or paths or [], table if own else part, field if own else source)
        selections[field] = part.selection

    columns = {name: selected(column, table.selection) for name, column in table.columns.items()}
    columns |= {f: selected(column_for(f, part), selections[f]) for f, part in parts.items()}
    images = {name: (c, table.selection) for name, c in table.columns.items() if name == "image"}
    _warn_of_turn(images | {f: (column_for(f, parts[f]), selections[f]) for f in parts})
    names = table.origin.names
    origin = Origin.merged([table.origin, *(part.origin for part in parts.values())], " and ")
    origin = origin._replace(
        names=names and names.take(table.selection.all_rows()),
        parts=_part_ends(table.origin.parts, table.selection),
    )
    metadata = [table.metadata.selected(table.selection)]
    metadata += [part.metadata.selected(selections[field]) for field, part in parts.items()]
    return Table(
        columns,
        origin,
        parts.get("label", table).classes,
        cached=table.cached,
        metadata=Metadata.merged(metadata),
        names=selected(table.names, table.selection),
    )


def keyed_values(source: Any) -> tuple[Strings | None, Any]:
    """The names and the values of a dict, or of a pandas Series by name. Else None and itself."""
    names = list(source.keys()) if hasattr(source, "keys") and hasattr(source, "items") else []
    is_table = hasattr(source, "columns")
    if is_table or not (names and all(isinstance(name, str) for name in names)):
        if isinstance(source, dict):
            raise TypeError("A dict needs the keys of data.names. To join by row, give a list.")
        return None, source
    return Strings.of(names), [value for _, value in source.items()]


def with_numbers(field: str, part: Table) -> Table:
    """A table's cells are read as text. Where they all spell numbers, they become those."""
    column = column_for(field, part)
    if field == "caption" or not column.spec.dtype.hasobject or part.origin.format is not None:
        return part
    try:
        cells = column.read(np.arange(len(column), dtype=np.int64)).tolist()
        values = packed_values([_number(cell) if cell else None for cell in cells])
    except ValueError:
        return part
    return part if isinstance(values, Strings) else part.replace(columns={field: column_of(values)})


def _number(cell: str) -> object:
    try:
        return json.loads(cell)
    except ValueError:
        if cell.isdecimal():  # with leading zeros, it is a name
            raise
        return float(cell)


def warn_of_dropped(datasets: Mapping[str, Table], result: Table) -> None:
    """Each source of a dict gives one field, so a Dataset's others are lost."""
    taken = {id(column_for(field, part)) for field, part in datasets.items()}
    for field, part in datasets.items():
        others = (name for name, column in part.columns.items() if id(column) not in taken)
        if dropped := [name for name in others if name not in result.columns]:
            warn(
                f"The Dataset given as {field!r} also has {', '.join(map(repr, dropped))}, which "
                "a dict of sources leaves out. To keep all fields, use data.join(name=source); "
                "to leave them out, list the others in fields=."
            )
            return


def column_for(field: str, part: Table) -> Column:
    """The column that a source contributes as this field."""
    columns = part.columns
    if field in columns:
        return columns[field]
    if len(columns) == 1:
        return next(iter(columns.values()))
    if "image" in columns and field not in ("label", "caption"):
        return columns["image"]
    raise DataError(
        f"{part.origin.source} has no field {field!r}, only {', '.join(columns)}. Give another "
        "source for it, or use one of those names."
    )


def _part_ends(ends: Rows | None, selection: Selection) -> Rows | None:
    """Where the parts of a concat end within a selection. None if it reorders the parts."""
    if ends is None or not selection.steps:
        return ends
    numbers = ends.searchsorted(selection.all_rows(), "right")
    if (np.diff(numbers) < 0).any():
        return None
    return np.bincount(numbers, minlength=len(ends)).cumsum(dtype=np.int64)


def _paths(part: Table) -> list[str] | None:
    """Each row's file; with its shard's name in front, if `data.names` has that."""
    if (paths := part.origin.paths) is None:
        return None
    rows = part.selection.all_rows()
    pairs = zip(part.names.read(rows).tolist(), paths.take(rows), strict=True)
    return [name if name.endswith(path) else path for name, path in pairs]


def _warn_of_order(paths: list[str], files: Table, bare: str) -> None:
    """Whoever made the bare values has probably counted 9, 10, and not 1, 10, 2."""
    for before, after in itertools.pairwise(paths):
        if before > after:  # the order is the user's own
            return
    for before, after in itertools.pairwise(paths):
        if len(before) != len(after) and natural_key(before) > natural_key(after):
            warn(
                f"{bare!r} is joined by row, but the files of {files.origin.source} are in the "
                f"order of their names: {before} comes before {after}. Make sure that it follows "
                "data.names, or give a table with the column file_name."
            )
            return


def _warn_of_turn(fields: dict[str, tuple[Column, Selection]]) -> None:
    columns = [fields[name] for name in sorted(fields, key=lambda name: name != "image")]
    if columns and (message := disagreeing_turn(columns, columns[0][1].length)):
        warn(message)


def _matched(
    own: list[str] | None, paths: list[str], table: Table, part: Table
) -> list[int] | None:
    """The part's row for each of the table's, by `data.names` or else by stem. None if by row."""
    stored, source = table.selection.all_rows(), table.origin.source
    names = table.names.read(stored).tolist()
    rows = {path: row for row, path in enumerate(paths)}
    lacking = next((name for name in names if name not in rows), None)
    # Rows are told apart by their files, or else by their places. A view may show one twice.
    shared = _repeated(dict(zip(own or stored.tolist(), names, strict=True)).values())
    if lacking is None and shared is None and len(rows) == len(paths):
        return [rows[name] for name in names]
    if own is not None and not (shared and part.origin.source == DICT):
        return _partners(own, paths, table, part)
    if part.origin.source != DICT and not any(map(_NUMBERED.search, paths)):
        return None
    if shared is not None:
        raise DataError(
            f"Two rows of {source} are called {shared}, so {part.origin.source} cannot tell them "
            "apart. Join before concat, or give an array with a value for each row."
        )
    if lacking is not None:
        raise DataError(
            f"{lacking} has no partner in {part.origin.source}. Give a value for each of "
            "data.names, or an array with a value for each row."
        )
    raise DataError(f"{part.origin.source} names {_repeated(paths)} twice. Remove one.")


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _partners(own: list[str], paths: list[str], table: Table, part: Table) -> list[int]:
    """For each of the table's files, the row of the part that has its stem."""
    distinct = list(dict.fromkeys(own))
    stems = _stems({"own": distinct, "other": paths})
    rows: dict[str, int] = {}
    for row, stem in enumerate(stems["other"]):
        if rows.setdefault(stem, row) != row:
            raise _ambiguous(f"{paths[row]} in {part.origin.source}", paths[rows[stem]])
    partners, takers = {}, dict[str, str]()
    for path, stem in zip(distinct, stems["own"], strict=True):
        if takers.setdefault(stem, path) != path:
            raise _ambiguous(f"{path} in {table.origin.source}", takers[stem])
        if stem not in rows:
            raise DataError(
                f"{path} in {table.origin.source} has no partner in {part.origin.source}. Add "
                "one of the same stem there, or leave this row out with select."
            )
        partners[path] = rows[stem]
    return [partners[path] for path in own]


def _ambiguous(one: str, other: str) -> DataError:
    return DataError(
        f"{one} and {other} have the same stem, so their partner is ambiguous. Remove or rename "
        "one."
    )


def _stems(paths: dict[str, list[str]]) -> dict[str, list[str]]:
    stems = {field: [_stem(path) for path in names] for field, names in paths.items()}
    simplifications: list[Callable[[str], str]] = [posixpath.basename, fold_path]
    for simplify in simplifications:  # ignore folders and case, where names stay unique
        simpler = {field: list(map(simplify, names)) for field, names in stems.items()}
        if all(len(set(names)) == len(names) for names in simpler.values()):
            stems = simpler
    first = next(iter(stems.values()))
    return {field: spelled_like(names, first) for field, names in stems.items()}


def _match_stems(paths: dict[str, list[str]], parts: Mapping[str, Table]) -> dict[str, list[int]]:
    """The rows of each source in the order of the first. Sources already in it are left out."""
    stems = _stems(paths)

    def place(field: str, row: int) -> str:
        return f"{paths[field][row]} in {parts[field].origin.source}"

    rows = {field: {stem: row for row, stem in enumerate(names)} for field, names in stems.items()}
    first = next(iter(stems))
    for field, names in stems.items():
        for row, stem in enumerate(names):
            if rows[field][stem] != row:
                raise _ambiguous(place(field, row), paths[field][rows[field][stem]])
            if lacking := next((other for other in rows if stem not in rows[other]), None):
                raise DataError(
                    f"{place(field, row)} has no partner in {parts[lacking].origin.source}. "
                    "Add a file of the same stem there, or remove this one."
                )
    return {
        field: [rows[field][stem] for stem in stems[first]]
        for field, names in stems.items()
        if names != stems[first]
    }


def _stem(path: str) -> str:
    """The path without its suffix. A table may name "cat.1" for "cat.1.jpg"."""
    has_suffix = has_row_suffix(path) or path.lower().endswith((*TEXT_SUFFIXES, *_ARRAY_SUFFIXES))
    return posixpath.splitext(path)[0] if has_suffix else path
