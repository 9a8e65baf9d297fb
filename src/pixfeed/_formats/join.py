"""Joins several sources into one dataset, a field each."""

import posixpath
from collections.abc import Callable, Mapping

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.images.samples import TEXT_SUFFIXES, has_image_suffix
from pixfeed._formats.images.text import fold_path
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError


def join(parts: Mapping[str, Dataset]) -> Dataset:
    """Sources of files are matched by stem, in the order of the first; all others by row."""
    paths = {field: names for field, part in parts.items() if (names := _paths(part)) is not None}
    orders = _match_stems(paths, parts) if len(paths) > 1 else {}
    selections = {
        field: table_of(part).selection.select(orders[field])
        if field in orders
        else table_of(part).selection
        for field, part in parts.items()
    }
    columns = {
        field: selected(column_for(field, parts[field]), selections[field]) for field in parts
    }

    lead = next(iter(paths or parts))
    for field, column in columns.items():
        if len(column) != len(columns[lead]):
            raise DataError(
                f"{lead!r} has {len(columns[lead]):,} rows ({table_of(parts[lead]).origin.source}), but "
                f"{field!r} has {len(column):,} ({table_of(parts[field]).origin.source}). Give sources "
                "that belong together."
            )
    ends = (
        _part_ends(table_of(part).origin.parts, selections[field]) for field, part in parts.items()
    )
    origin = Origin.merged([table_of(part).origin for part in parts.values()], " and ")._replace(
        names=Strings.of(paths[lead]) if paths else None,
        parts=next((each for each in ends if each is not None), None),
    )
    classes = parts["label"].classes if "label" in parts else None
    return Dataset(
        Table(
            columns, origin, classes, cached=any(table_of(part).cached for part in parts.values())
        )
    )


def column_for(field: str, part: Dataset) -> Column:
    """The one column that a source gives under this key."""
    columns = table_of(part).columns
    if field in columns:
        return columns[field]
    if len(columns) == 1:
        return next(iter(columns.values()))
    if "image" in columns and field not in ("label", "caption"):
        return columns["image"]
    raise DataError(
        f"{table_of(part).origin.source} has no field {field!r}, only {', '.join(columns)}. Give another "
        "source for it, or use one of those names."
    )


def _part_ends(ends: Rows | None, selection: Selection) -> Rows | None:
    """Where a concat's parts end among these rows of it, unless they are mingled."""
    if ends is None or not selection.steps:
        return ends
    numbers = ends.searchsorted(selection.all_rows(), "right")
    if (np.diff(numbers) < 0).any():
        return None
    return np.bincount(numbers, minlength=len(ends)).cumsum(dtype=np.int64)


def _paths(part: Dataset) -> list[str] | None:
    if table_of(part).origin.names is None:
        return None
    return list(table_of(part).origin.names.take(table_of(part).selection.all_rows()))


def _match_stems(paths: dict[str, list[str]], parts: Mapping[str, Dataset]) -> dict[str, list[int]]:
    """For each source whose order differs from the first one's, its row for each of those."""
    stems = {field: [_stem(path) for path in names] for field, names in paths.items()}
    simplifications: list[Callable[[str], str]] = [posixpath.basename, fold_path]
    for simplify in simplifications:  # what tells no files apart may differ
        simpler = {field: list(map(simplify, names)) for field, names in stems.items()}
        if all(len(set(names)) == len(names) for names in simpler.values()):
            stems = simpler

    def place(field: str, row: int) -> str:
        return f"{paths[field][row]} in {table_of(parts[field]).origin.source}"

    rows = {field: {stem: row for row, stem in enumerate(names)} for field, names in stems.items()}
    lead = next(iter(stems))
    for field, names in stems.items():
        for row, stem in enumerate(names):
            if rows[field][stem] != row:
                raise DataError(
                    f"{place(field, row)} and {paths[field][rows[field][stem]]} have the same "
                    "stem, so their partner is ambiguous. Remove or rename one."
                )
            if lacking := next((other for other in rows if stem not in rows[other]), None):
                raise DataError(
                    f"{place(field, row)} has no partner in {table_of(parts[lacking]).origin.source}. Add "
                    "a file of the same stem there, or remove this one."
                )
    return {
        field: [rows[field][stem] for stem in stems[lead]]
        for field, names in stems.items()
        if names != stems[lead]
    }


def _stem(path: str) -> str:
    """The path without its suffix. A table may name "cat.1" for "cat.1.jpg"."""
    has_suffix = has_image_suffix(path) or path.lower().endswith(TEXT_SUFFIXES)
    return posixpath.splitext(path)[0] if has_suffix else path
