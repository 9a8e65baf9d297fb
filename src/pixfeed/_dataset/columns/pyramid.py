"""Images that are stored at several sizes."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, InMemory, Rows
from pixfeed._util.digest import digest


class PyramidColumn(Column):
    """Reads as its first level. Each further level is half the size of the one before."""

    def __init__(self, levels: Sequence[Column]) -> None:
        self.field, self.kind = levels[0].field, levels[0].kind
        self.rows_per_chunk = levels[0].rows_per_chunk
        self.levels = tuple(levels)

    def __len__(self) -> int:
        return len(self.levels[0])

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        self.levels[0].read_into(rows, out)

    def in_memory(self, rows: Rows) -> InMemory | None:
        return self.levels[0].in_memory(rows)

    def lower_levels(self) -> Sequence[Column]:
        return self.levels[1:]

    def fingerprint(self) -> str:
        return digest(*(level.fingerprint() for level in self.levels))

    def source_version(self) -> str:
        return digest(*(level.source_version() for level in self.levels))
