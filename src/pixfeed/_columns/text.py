"""Rows of text, such as captions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.column import Column, Field, Rows
from pixfeed._digest import digest
from pixfeed._storage.packed import Strings


class TextColumn(Column):
    field = Field((), np.dtype(object))
    kind = "plain"

    def __init__(self, strings: Strings) -> None:
        self._strings = strings

    def __len__(self) -> int:
        return len(self._strings)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[:] = [self._strings[row] for row in rows.tolist()]

    def fingerprint(self) -> str:
        return digest(self._strings.buffer, self._strings.bounds)

    def stamp(self) -> str:
        return ""  # the fingerprint covers every byte
