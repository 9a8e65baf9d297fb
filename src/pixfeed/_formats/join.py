"""Joins several sources into one dataset, a field each."""

import posixpath
from collections.abc import Callable, Mapping

import numpy as np

from pixfeed._columns.column import Column, Rows
from pixfeed._columns.selected import selected
from pixfeed._dataset import Dataset, Origin
from pixfeed._errors import DataError
from pixfeed._formats.pictures.samples import TEXT_SUFFIXES, has_picture_suffix
from pixfeed._formats.pictures.text import fold_path
from pixfeed._selection import Selection
from pixfeed._storage.packed import Strings


def join(parts: Mapping[str, Dataset]) -> Dataset:
    """Sources of files are matched by stem, in the order of the first; all others by row."""
    paths = {field: names for field, part in parts.items() if (names := _paths(part)) is not None}
    orders = _match_stems(paths, parts) if len(paths) > 1 else {}
    selections = {
        field: part._selection.select(orders[field]) if field in orders else part._selection
        for field, part in parts.items()
    }
    columns = {
        field: selected(column_for(field, parts[field]), selections[field]) for field in parts
    }

    lead = next(iter(paths or parts))
    for field, column in columns.items():
        if len(column) != len(columns[lead]):
            raise DataError(
                f"{lead!r} has {len(columns[lead]):,} rows ({parts[lead]._origin.source}), but "
                f"{field!r} has {len(column):,} ({parts[field]._origin.source}). Give sources "
                "that belong together."
            )
    ends = (_part_ends(part._origin.parts, selections[field]) for field, part in parts.items())
    origin = Origin.merged([part._origin for part in parts.values()], " and ")._replace(
        names=Strings.of(paths[lead]) if paths else None,
        parts=next((each for each in ends if each is not None), None),
    )
    classes = parts["label"].classes if "label" in parts else None
    return Dataset(columns, origin, classes, caches=any(part._caches for part in parts.values()))


def column_for(field: str, part: Dataset) -> Column:
    """The one column that a source gives under this key."""
    columns = part._columns
    if field in columns:
        return columns[field]
    if len(columns) == 1:
        return next(iter(columns.values()))
    if "image" in columns and field not in ("label", "caption"):
        return columns["image"]
    raise DataError(
        f"{part._origin.source} has no field {field!r}, only {', '.join(columns)}. Give another "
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
    if part._origin.names is None:
        return None
    return list(part._origin.names.take(part._selection.all_rows()))


def _match_stems(paths: dict[str, list[str]], parts: Mapping[str, Dataset]) -> dict[str, list[int]]:
    """For each source whose order differs from the first one's, its row for each of those."""
    stems = {field: [_stem(path) for path in names] for field, names in paths.items()}
    simplifications: list[Callable[[str], str]] = [posixpath.basename, fold_path]
    for simplify in simplifications:  # what tells no files apart may differ
        simpler = {field: list(map(simplify, names)) for field, names in stems.items()}
        if all(len(set(names)) == len(names) for names in simpler.values()):
            stems = simpler

    def place(field: str, row: int) -> str:
        return f"{paths[field][row]} in {parts[field]._origin.source}"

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
                    f"{place(field, row)} has no partner in {parts[lacking]._origin.source}. Add "
                    "a file of the same stem there, or remove this one."
                )
    return {
        field: [rows[field][stem] for stem in stems[lead]]
        for field, names in stems.items()
        if names != stems[lead]
    }


def _stem(path: str) -> str:
    """The path without its suffix. A table may name "cat.1" for "cat.1.jpg"."""
    has_suffix = has_picture_suffix(path) or path.lower().endswith(TEXT_SUFFIXES)
    return posixpath.splitext(path)[0] if has_suffix else path
