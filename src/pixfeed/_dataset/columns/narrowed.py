"""Another column's pixels, held to a range and to a dtype."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError


class NarrowedColumn(Column):
    """Every value that is read must lie in 0..`high`, and be whole if `dtype` holds integers.

    Behind a cache, each row is checked and converted only once.
    """

    def __init__(
        self, inner: Column, dtype: DTypeLike, high: float, place: str, remedy: str
    ) -> None:
        self.field, self.kind = Field(inner.field.shape, np.dtype(dtype)), inner.kind
        self.rows_per_chunk = inner.rows_per_chunk
        self._inner = inner
        self._high = high
        self._place = place
        self._remedy = remedy

    def __len__(self) -> int:
        return len(self._inner)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        stored = self._inner.field.dtype
        values = out if stored == out.dtype else np.empty(out.shape, stored)
        self._inner.read_into(rows, values)
        if not (values.min(initial=0) >= 0 and values.max(initial=0) <= self._high):
            raise self._refusal(rows, values, ~((values >= 0) & (values <= self._high)))
        if values is not out:
            out[...] = values
            if out.dtype.kind != "f" and (cut := out != values).any():
                raise self._refusal(rows, values, cut)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), self.field.dtype.name, float(self._high))

    def source_version(self) -> str:
        return self._inner.source_version()

    def _refusal(self, rows: Rows, values: NDArray[Any], wrong: NDArray[np.bool_]) -> DataError:
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        numbers = "numbers" if self.field.dtype.kind == "f" else "whole numbers"
        return DataError(
            f"{self._place} should hold {numbers} from 0 to {self._high:g}, but row "
            f"{rows[first[0]]} has {values[first]:g}. {self._remedy}"
        )
