"""Images of 0 and 1, as black and white bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError


class BinaryColumn(Column):
    """Turns the 1 of a uint8 column into 255, which all else takes for white."""

    def __init__(self, inner: Column, source: str) -> None:
        self.field, self.kind, self.rows_per_chunk = inner.field, inner.kind, inner.rows_per_chunk
        self._inner = inner
        self._source = source

    def __len__(self) -> int:
        return len(self._inner)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        self._inner.read_into(rows, out)
        if out.max(initial=0) > 1:
            row = rows[out.reshape(len(rows), -1).max(axis=1).argmax()]
            raise DataError(
                f"The pixels of {self._source} should be 0 or 1, but {self.name(int(row))} has "
                f"{out.max()}. Use the published file, or read this one with pf.open."
            )
        np.negative(out, out)

    def fingerprint(self) -> str:
        return digest("binary", self._inner.fingerprint())

    def source_version(self) -> str:
        return self._inner.source_version()
