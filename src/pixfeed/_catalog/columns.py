"""Small conversions that particular datasets and recipes need."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._dataset.columns.resized import ResizedColumn
from pixfeed._image.resizing import Resizing
from pixfeed._kernels.gather import gather
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError, Message


class _ConvertedColumn(DenseColumn):
    """Its row `i` is made from row `i` of `inner`, whose rows have one shape."""

    def __init__(self, inner: Column, spec: FieldSpec) -> None:
        super().__init__(spec)
        self._inner = inner

    def __len__(self) -> int:
        return len(self._inner)

    def source_version(self) -> str:
        return self._inner.source_version()


class BinaryColumn(_ConvertedColumn):
    """Scales uint8 images of 0 and 1 to 0 and 255."""

    def __init__(self, inner: Column, source: str) -> None:
        super().__init__(inner, inner.spec)
        self.rows_per_chunk = inner.rows_per_chunk
        self._source = source

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        values = self._inner.read(rows)
        if values.max(initial=0) > 1:
            row = rows[values.reshape(len(rows), -1).max(axis=1).argmax()]
            raise DataError(
                f"The pixels of {self._source} should be 0 or 1, but {self.name(int(row))} has "
                f"{values.max()}. Use the published file, or open this one by its path."
            )
        np.negative(values, out)  # -1 wraps to 255

    def fingerprint(self) -> str:
        return digest("binary", self._inner.fingerprint())


class RangeCheckedColumn(_ConvertedColumn):
    """Converts to `dtype`. Values must be in 0..`high`, and whole if `dtype` is an integer type.

    `where` names the data in errors. Behind a cache, each row is checked and converted only once.
    """

    def __init__(
        self, inner: Column, dtype: DTypeLike, high: float, where: str, remedy: str
    ) -> None:
        super().__init__(inner, inner.spec._replace(dtype=np.dtype(dtype)))
        self.rows_per_chunk = inner.rows_per_chunk
        self._high = high
        self._where = where
        self._remedy = remedy

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        values = self._inner.read(rows)
        if not (values.min(initial=0) >= 0 and values.max(initial=0) <= self._high):
            raise self._error(rows, values, ~((values >= 0) & (values <= self._high)))
        out[...] = values
        may_truncate = out.dtype != values.dtype and out.dtype.kind != "f"
        if may_truncate and (truncated := out != values).any():
            raise self._error(rows, values, truncated)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), self.spec.dtype.name, float(self._high))

    def _error(self, rows: Rows, values: NDArray[Any], wrong: NDArray[np.bool_]) -> DataError:
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        numbers = "numbers" if self.spec.dtype.kind == "f" else "whole numbers"
        problem = (
            f"{self._where} should hold {numbers} from 0 to {self._high:g}, but row "
            f"{rows[first[0]]} has {values[first]:g}."
        )
        return DataError(Message(problem, "{}", self._remedy))


class PaddedColumn(_ConvertedColumn):
    """Adds `border` black pixels on each side of (H, W, C) images."""

    def __init__(self, inner: Column, border: int) -> None:
        height, width, _ = inner.spec.shape
        super().__init__(inner, inner.spec.with_size(height + 2 * border, width + 2 * border))
        self._border = border

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        inside = slice(self._border, -self._border or None)
        out.fill(0)
        out[:, inside, inside] = self._inner.read(rows)

    def name(self, row: int) -> str:
        return self._inner.name(row)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), "border", self._border)


class MirroredColumn(_ConvertedColumn):
    """Mirrors the rows from `first` on."""

    worth_caching = False

    def __init__(self, inner: Column, first: int) -> None:
        super().__init__(inner, inner.spec.with_size(*inner.row_shape(0)[-3:-1]))
        self._first = first

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[...] = compute(self._inner.fetch(rows).mirrored(rows >= self._first))

    def name(self, row: int) -> str:
        return self._inner.name(row)

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), "mirrored", self._first)


class HalfColumn(ResizedColumn):
    """Resizes the left or the right half of each image file. The right one has any odd column."""

    def __init__(self, inner: Column, resizing: Resizing, *, right: bool) -> None:
        super().__init__(inner, resizing)
        self._right = right

    def fetch(self, rows: Rows) -> LazyBatch:
        images = self.inner.fetch(rows)
        heights, widths = images.sizes().T
        for row in rows[widths < 2].tolist():
            raise BadRowError(f"{self.name(row)} is one pixel wide, so has no halves. Remove it.")
        zeros, middles = np.zeros_like(widths), widths // 2
        lefts, rights = (middles, widths) if self._right else (zeros, middles)
        return images.resized(self._resizing, boxes=np.stack([lefts, zeros, rights, heights], 1))

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), "right half" if self._right else "left half")


class ChannelsColumn(DenseColumn):
    """Stacks grey (H, W, 1) images: channel `c` of row `i` is row `picks[i, c]` of `inner`."""

    def __init__(self, inner: Column, picks: NDArray[np.integer]) -> None:
        super().__init__(inner.spec._replace(shape=(*inner.spec.shape[:2], picks.shape[1])))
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


class OneHotColumn(DenseColumn):
    """Class numbers as vectors, made as they are read: ImageNet's would take 5 GB.

    No number may be negative. A number of `width` or more gives a vector of zeros.
    """

    worth_caching = False

    def __init__(self, numbers: NDArray[np.int64], width: int) -> None:
        super().__init__(FieldSpec((width,), np.dtype(np.float32)))
        self._numbers = ArrayColumn(numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        numbers = self._numbers.read(rows)
        in_range = np.flatnonzero(numbers < out.shape[1])
        out.fill(0)
        out[in_range, numbers[in_range]] = 1

    def fingerprint(self) -> str:
        return digest((0, len(self)), self.spec.shape, "one-hot", self._numbers.fingerprint())

    def source_version(self) -> str:
        return digest(self._numbers.source_version())
