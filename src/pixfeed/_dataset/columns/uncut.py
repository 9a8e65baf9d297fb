"""`resize(crop="random")`: images that cover their size, and wait for RandomCrop."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.bucketed import Sorting, check_bucket
from pixfeed._dataset.columns.column import Bucketing, Column, Rows
from pixfeed._dataset.columns.sizes import by_size
from pixfeed._image.crops import central, covering
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError
from pixfeed._util.lazy import lazy
from pixfeed._util.limits import MAX_PIXELS


class Covering(Sorting):
    """Sorts the rows by the size at which they just cover their bucket."""

    @lazy
    def bucketing(self) -> Bucketing:
        sizes = np.where(self._too_long[:, None], self.targets, self._covering)
        return by_size(sizes).take(self.originals.of_row.astype(np.int64))

    def check(self, rows: Rows) -> None:
        super().check(rows)
        for row in rows[self._too_long[self.originals.of_row[rows]]].tolist():
            height, width = self.originals.sizes[self.originals.of_row[row]]
            raise BadRowError(
                f"{self.lead.name(row)} is {width}x{height}, so thin that it would grow past "
                f'{MAX_PIXELS:,} pixels. Remove it, or give crop="cover".'
            )

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), "covering")

    @lazy
    def _covering(self) -> NDArray[np.int64]:
        return covering(self.originals.sizes, self.targets)

    @lazy
    def _too_long(self) -> NDArray[np.bool_]:
        return np.asarray(self._covering.prod(1) > MAX_PIXELS)


class UncutColumn(Column):
    """Has the shape and the buckets of `frame`, and reads as the centre of `whole`.

    The Loader and the cache take `uncut()` instead. An encoder must refuse a column for which
    that is not None, since latents cannot be cropped.
    """

    def __init__(self, frame: Column, whole: Column) -> None:
        self.field, self.kind = frame.field, frame.kind
        self._frame = frame  # never read
        self._whole = whole
        self._held: tuple[Bucketing, int] | None = None  # the row whose bucket it is held to

    def __len__(self) -> int:
        return len(self._whole)

    def name(self, row: int) -> str:
        return self._whole.name(row)

    def uncut(self) -> Column:
        return self._whole

    def bucketing(self) -> Bucketing | None:
        return self._frame.bucketing()

    def sized_like(self, row: int) -> Column:
        if (bucketing := self.bucketing()) is None:
            return self
        sized = UncutColumn(self._frame.sized_like(row), self._whole)
        sized._held = bucketing, row
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if self._held:
            check_bucket(self, *self._held, rows)
        for place, image in zip(out, self._whole.each(rows), strict=True):
            left, top, right, bottom = central(image.shape[-3:-1], place.shape[-3:-1])
            place[...] = image[..., top:bottom, left:right, :]

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        for i, row in enumerate(rows.tolist()):
            yield from Column.each(self.sized_like(row), rows[i : i + 1])

    def fingerprint(self) -> str:
        if self._frame.uncut() is not None:  # the frame is the column that this one caches
            return self._frame.fingerprint()
        return digest(self._whole.fingerprint(), "uncut")

    def source_version(self) -> str:
        return self._whole.source_version()
