"""Images at a half, a quarter, and so on of their size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._kernels.levels import reduce_bytes
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import Reader
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import Message

_READ_AT_ONCE = 1 << 22  # bytes of full-size images


def at_level(column: Column, level: int) -> Column:
    """The column halved `level` times, which its sides must allow: as stored, or else computed."""
    if level == 0 or not column.spec.is_pixels:
        return column
    if column.spec.uncropped:
        problem = 'Lower levels are made of one fixed crop, but crop="random" leaves that open.'
        raise ValueError(Message(problem, "Resize with {crop}.", crop="cover"))
    stored = column.lower_levels()
    return stored[level - 1] if level <= len(stored) else ReducedColumn(column, level)


class PyramidColumn(WrapperColumn):
    """Stored levels, each half the size of the one before. It reads as the first."""

    def __init__(self, levels: Sequence[Column]) -> None:
        super().__init__(levels[0])
        self.children = tuple(levels)

    def lower_levels(self) -> Sequence[Column]:
        return self.children[1:]

    def fingerprint(self) -> str:
        return digest(*(level.fingerprint() for level in self.children))

    def source_version(self) -> str:
        return Column.source_version(self)


class ReducedColumn(WrapperColumn):
    """As in ProGAN, a pixel is the mean of its block at full size, rounded once, halves to even.

    A mask takes the id at the centre of the block.
    """

    def __init__(self, inner: Column, level: int) -> None:
        height, width = inner.spec.shape[-3:-1]
        super().__init__(inner, inner.spec.with_size(height >> level, width >> level))
        self.rows_per_chunk = 1
        self._level = level

    def fetch(self, rows: Rows) -> LazyBatch:
        return LazyBatch(Reader(self.read_into, self.spec, self.name), rows)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        count = max(_READ_AT_ONCE // (out[:1].nbytes << 2 * self._level), 1)
        buffer = np.empty((min(count, len(rows)), *self.inner.spec.shape), out.dtype)
        for start in range(0, len(rows), count):
            full = self.inner.read(rows[start : start + count], lambda shape, _: buffer[: shape[0]])
            self._reduce(full, out[start : start + count])

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), "level", self._level)

    def _reduce(self, full: NDArray[Any], out: NDArray[Any]) -> None:
        factor, (height, width, channels) = 1 << self._level, out.shape[-3:]
        if self.spec.kind == Kind.MASK:
            out[...] = full[..., factor // 2 :: factor, factor // 2 :: factor, :]
        elif out.dtype == np.uint8:
            lines = full.reshape(-1, height * factor, width * factor * channels)
            reduce_bytes(lines, channels, self._level, out.reshape(-1, height, width * channels))
        else:
            blocks = full.reshape(*out.shape[:-3], height, factor, width, factor, channels)
            means = blocks.sum(-4, np.float64).sum(-2) / factor**2
            out[...] = means if out.dtype.kind == "f" else np.rint(means)
