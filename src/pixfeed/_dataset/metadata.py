"""What a source says about its rows besides their fields: scores, addresses, other tags."""

import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.selection import Selection
from pixfeed._io.packed import Strings
from pixfeed._util.lazy import lazy


class Metadata:
    """Plain columns that are in no batch and no fingerprint. They have the rows of the fields.

    `gather` is called at the first use, and must be picklable.
    """

    def __init__(self, gather: Callable[[], Mapping[str, Column]] = dict) -> None:
        self._gather = gather

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> "Metadata":
        return cls(partial(dict, columns))

    @classmethod
    def merged(cls, parts: Sequence["Metadata"]) -> "Metadata":
        """Side by side. Where two have a name, the first keeps it."""
        return cls(partial(_merged, parts))

    @classmethod
    def concatenated(cls, parts: Sequence["Metadata"], lengths: Sequence[int]) -> "Metadata":
        """End to end. The rows of a part that lacks a column count as missing there."""
        return cls(partial(_concatenated, parts, lengths))

    @lazy
    def columns(self) -> dict[str, Column]:
        return dict(self._gather())

    def selected(self, selection: Selection) -> "Metadata":
        return Metadata(partial(_selected, self, selection))


def packed_values(values: Sequence[object]) -> NDArray[Any] | Strings:
    """A column's values as numbers if they all are, and else as text. None is a missing value.

    That is NaN among numbers, and "" among texts. Lists and dicts become JSON, unless they are all
    lists of equally many numbers.
    """
    present = [value for value in values if value is not None]
    if all(isinstance(value, numbers.Real | np.bool_ | list) for value in present):
        try:
            known = np.array(present)
        except ValueError:  # lists of different lengths
            known = np.array([], object)
        if known.dtype.kind in "biuf":
            if len(known) == len(values):
                return known
            filled = np.full((len(values), *known.shape[1:]), np.nan)
            filled[[value is not None for value in values]] = known
            return filled
    return Strings.of(map(_as_text, values))


def column_of(values: NDArray[Any] | Strings) -> Column:
    return TextColumn(values) if isinstance(values, Strings) else ArrayColumn(values)


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return (value or "").encode(errors="replace").decode()
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()


def _merged(parts: Sequence[Metadata]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for part in parts:
        columns |= {name: column for name, column in part.columns.items() if name not in columns}
    return columns


def _selected(metadata: Metadata, selection: Selection) -> dict[str, Column]:
    return {name: selected(column, selection) for name, column in metadata.columns.items()}


def _concatenated(parts: Sequence[Metadata], lengths: Sequence[int]) -> dict[str, Column]:
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        values: list[object] = []
        for part, length in zip(parts, lengths, strict=True):
            column, rows = part.columns.get(name), np.arange(length, dtype=np.int64)
            values += [None] * length if column is None else column.read(rows).tolist()
        columns[name] = column_of(packed_values(values))
    return columns
