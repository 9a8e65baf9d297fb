"""Images at a half, a quarter, and so on of their size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.cached import cached
from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._kernels.levels import reduce_bytes
from pixfeed._util.digest import digest

_PIECE = 1 << 22  # bytes of full-size images held at a time


def at_level(column: Column, level: int, cache: bool) -> Column:
    """The column halved `level` times, which its sides must allow: as stored, or else computed."""
    if level == 0 or column.kind == "plain":
        return column
    if column.uncut() is not None:
        raise ValueError(
            'Lower levels are made of one fixed crop, but crop="random" leaves that open. Resize '
            'with crop="cover".'
        )
    if level <= len(stored := column.lower_levels()):
        return stored[level - 1]
    reduced = ReducedColumn(column, level)
    return cached(reduced) if cache else reduced


class ReducedColumn(Column):
    """As in ProGAN, a pixel is the mean of its block at full size, rounded once, halves to even.

    A mask takes the id at the centre of the block.
    """

    def __init__(self, inner: Column, level: int) -> None:
        *frames, height, width, channels = inner.field.shape
        self.field = Field((*frames, height >> level, width >> level, channels), inner.field.dtype)
        self.kind = inner.kind
        self._inner = inner
        self._level = level

    def __len__(self) -> int:
        return len(self._inner)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        count = max(_PIECE // (out[:1].nbytes << 2 * self._level), 1)
        room = np.empty((min(count, len(rows)), *self._inner.field.shape), out.dtype)
        for start in range(0, len(rows), count):
            part = rows[start : start + count]
            self._inner.read_into(part, room[: len(part)])
            self._reduce(room[: len(part)], out[start : start + count])

    def name(self, row: int) -> str:
        return self._inner.name(row)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), "level", self._level)

    def source_version(self) -> str:
        return self._inner.source_version()

    def _reduce(self, full: NDArray[Any], out: NDArray[Any]) -> None:
        factor, (height, width, channels) = 1 << self._level, out.shape[-3:]
        if self.kind == "mask":
            out[...] = full[..., factor // 2 :: factor, factor // 2 :: factor, :]
        elif out.dtype == np.uint8:
            lines = full.reshape(-1, height * factor, width * factor * channels)
            reduce_bytes(lines, channels, self._level, out.reshape(-1, height, width * channels))
        else:
            blocks = full.reshape(*out.shape[:-3], height, factor, width, factor, channels)
            means = blocks.sum(-4, np.float64).sum(-2) / factor**2
            out[...] = means if out.dtype.kind == "f" else np.rint(means)
