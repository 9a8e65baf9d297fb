"""Grey images of another column, as the channels of one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn, gather
from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._util.digest import digest


class ChannelsColumn(Column):
    """Channel c of row i is the row `picks[i, c]` of `inner`, which is (H, W, 1)."""

    def __init__(self, inner: Column, picks: NDArray[np.integer]) -> None:
        self.field = Field((*inner.field.shape[:2], picks.shape[1]), inner.field.dtype)
        self.kind = inner.kind
        self._inner = inner
        self._picks = picks

    def __len__(self) -> int:
        return len(self._picks)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        count, height, width, channels = out.shape
        greys = self._inner.read(self._picks[rows].astype(np.int64).ravel())
        planes = greys.reshape(count, channels, height, width)
        gather(planes.transpose(0, 2, 3, 1), np.arange(count, dtype=np.int64), out)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), "channels", ArrayColumn(self._picks).fingerprint())

    def source_version(self) -> str:
        return digest(self._inner.source_version(), self._picks)
