"""`data.names`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._dataset.selection import Index, Selection
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import digest

_READ_AT_ONCE = 1 << 16  # names


class Names:
    """Each row's name, indexed as a NumPy array is. A name is made only when it is asked for."""

    def __init__(self, column: Column, selection: Selection) -> None:
        self._column = column
        self._selection = selection

    def __len__(self) -> int:
        return self._selection.length

    def __getitem__(self, index: Index) -> Any:
        rows = self._selection.rows_at(index)
        return self._column.read(self._selection(rows.ravel())).reshape(rows.shape)[()]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _READ_AT_ONCE):
            yield from self[start : start + _READ_AT_ONCE]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other

    def __repr__(self) -> str:
        return f"Names([{', '.join(map(repr, self[:3]))}{', ...' * (len(self) > 3)}])"

    def tolist(self) -> list[str]:
        return list(self)


class NumberedNames(DenseColumn):
    """`source#row`, for rows that are no files."""

    def __init__(self, source: str, length: int) -> None:
        super().__init__(FieldSpec((), np.dtype(object)))
        self._source, self._length = source, length

    def __len__(self) -> int:
        return self._length

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[:] = [f"{self._source}#{row}" for row in rows.tolist()]

    def fingerprint(self) -> str:
        return digest(self._source, self._length)
