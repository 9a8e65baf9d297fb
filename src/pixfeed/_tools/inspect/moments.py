"""Mean and deviation in one pass, without the cancellation of a sum of squares."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._tools.inspect.reading import (
    as_rows,
    has_whole_videos,
    map_pieces,
    read_frames,
    read_stacks,
    row_name,
)
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message

_BLOCK = 1 << 16  # values that are widened to float64 at once, and so stay in the CPU's cache


class Moments(NamedTuple):
    """Of `size` values in each channel."""

    size: int
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]  # the sum of the squared distances from the mean
    low: NDArray[np.float64]
    high: NDArray[np.float64]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Moments":
        """`values` is (size, channels)."""
        channels = np.array(values.T, np.float64, order="C")
        low, high, mean = channels.min(1), channels.max(1), channels.mean(1)
        channels -= mean[:, None]
        return cls(len(values), mean, np.einsum("ij,ij->i", channels, channels), low, high)

    @property
    def std(self) -> NDArray[np.float64]:
        return np.sqrt(self.squares / self.size)

    def merged(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        size, gap = self.size + other.size, other.mean - self.mean
        return Moments(
            size,
            self.mean + gap * (other.size / size),
            self.squares + other.squares + gap**2 * (self.size * other.size / size),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def overall(self) -> "Moments":
        """All channels as one."""
        mean = self.mean.mean(keepdims=True)
        squares = (self.squares + self.size * (self.mean - mean) ** 2).sum(keepdims=True)
        low, high = self.low.min(keepdims=True), self.high.max(keepdims=True)
        return Moments(self.size * len(self.mean), mean, squares, low, high)


def measurable_fields(table: Table) -> list[str]:
    """The images and latents. Without any, the other numbers, such as points."""
    numeric = [
        name
        for name, (shape, dtype) in table.fields.items()
        if dtype.kind not in "OSUTc" and 0 not in shape
    ]
    images = [
        name for name in numeric if table.columns[name].spec.kind in (Kind.IMAGE, Kind.LATENT)
    ]
    return images or [name for name in numeric if name != "label"] or numeric


def measure(table: Table, fields: Sequence[str], threads: int) -> dict[str, Moments]:
    """By field. Channels are the last axis, and every pixel counts alike, whatever its image."""

    def blocks(field: str, piece: range) -> Iterator[Moments]:
        start, is_latent = piece.start, table.columns[field].spec.kind == Kind.LATENT
        if has_whole_videos(table, field, as_rows(piece)):
            for frame in (frame for row in piece for frame in read_frames(table, field, row)):
                yield from _blocks(frame[np.newaxis], False)
            return
        for values in read_stacks(table, field, as_rows(piece)):
            for moments in _blocks(values, is_latent):
                if not np.isfinite(moments.squares).all():
                    raise _not_finite(table, field, start, values)
                yield moments
            start += len(values)

    def work(piece: range) -> list[Moments]:
        with np.errstate(invalid="ignore", over="ignore"):
            return [functools.reduce(Moments.merged, blocks(field, piece)) for field in fields]

    def merged(first: list[Moments], second: list[Moments]) -> list[Moments]:
        return list(map(Moments.merged, first, second))

    try:
        totals = functools.reduce(merged, map_pieces(table, work, threads, "Measuring"))
    except DataError as error:
        raise DataError(Message(error, "`pixfeed check` lists all such rows.")) from error
    return dict(zip(fields, totals, strict=True))


def _blocks(rows: NDArray[Any], is_latent: bool) -> Iterator[Moments]:
    """A latent counts as a Loader draws it, so its own variance adds to that of the means."""
    parts = rows[:, 0].swapaxes(0, 1) if is_latent else rows[np.newaxis]  # means, deviations
    values, *deviations = (part.reshape(-1, math.prod(part.shape[1:][-1:])) for part in parts)
    step = max(_BLOCK // values.shape[1], 1)
    for start in range(0, len(values), step):
        moments = Moments.of(values[start : start + step])
        own = sum(
            (each[start : start + step].astype(np.float64) ** 2).sum(0) for each in deviations
        )
        yield moments._replace(squares=moments.squares + own)


def _not_finite(table: Table, field: str, start: int, values: NDArray[Any]) -> DataError:
    largest = abs(values.reshape(len(values), -1).astype(np.float64)).max(1)
    return DataError(
        f"{field!r} has a value of size {largest.max():g} in "
        f"{row_name(table, start + int(largest.argmax()))}, so it has no deviation. Mend that row."
    )
