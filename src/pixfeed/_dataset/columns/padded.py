"""Another column's images, within a black border."""

from typing import Any

from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._util.digest import digest


class PaddedColumn(Column):
    """`inner` is (H, W, C), of one size. Each side gains `border` zeros."""

    def __init__(self, inner: Column, border: int) -> None:
        (height, width, channels), dtype = inner.field
        self.field = Field((height + 2 * border, width + 2 * border, channels), dtype)
        self.kind = inner.kind
        self._inner = inner
        self._border = border

    def __len__(self) -> int:
        return len(self._inner)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        inside = slice(self._border, -self._border or None)
        out.fill(0)
        out[:, inside, inside] = self._inner.read(rows)

    def name(self, row: int) -> str:
        return self._inner.name(row)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), "border", self._border)

    def source_version(self) -> str:
        return self._inner.source_version()
