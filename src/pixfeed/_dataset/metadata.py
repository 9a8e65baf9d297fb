"""What a source says about its rows besides their fields: scores, addresses, other tags."""

import json
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.selection import Selection
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.sources import grouped, locate
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import digest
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


def as_texts(values: NDArray[Any]) -> list[str]:
    """Numbers, for a column that has text in other rows."""
    return ["" if _is_nan(value) else _as_text(value) for value in values.tolist()]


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
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return {name: _EndToEnd([part.columns.get(name) for part in parts], lengths) for name in names}


class _EndToEnd(DenseColumn):
    """Numbers if all parts have numbers of one shape, and else text. A part may be None."""

    def __init__(self, parts: Sequence[Column | None], lengths: Sequence[int]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *lengths], dtype=np.int64)
        self.children = [part for part in parts if part is not None]
        shapes, dtypes = zip(*(part.spec[:2] for part in self.children), strict=True)
        if len(set(shapes)) > 1 or any(dtype.hasobject for dtype in dtypes):
            super().__init__(FieldSpec((), np.dtype(object)))
            return
        has_gaps = any(part is None and n for part, n in zip(parts, lengths, strict=True))
        super().__init__(FieldSpec(shapes[0], np.result_type(*dtypes, *[np.float64] * has_gaps)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        numbers, within = locate(self._starts, rows)
        for number, places in grouped(numbers):
            if (part := self._parts[number]) is None:
                out[places] = "" if out.dtype.hasobject else np.nan
            elif part.spec.dtype.hasobject or not out.dtype.hasobject:
                out[places] = part.read(within[places])
            else:
                out[places] = np.array(as_texts(part.read(within[places])), object)

    def fingerprint(self) -> str:
        return digest(self._starts, *(None if p is None else p.fingerprint() for p in self._parts))


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)
