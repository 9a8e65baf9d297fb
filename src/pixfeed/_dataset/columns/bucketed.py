"""Another column's images or masks, each resized to its own bucket."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Bucketing, Column, Field, Rows
from pixfeed._dataset.columns.resized import ResizedColumn
from pixfeed._dataset.columns.sizes import by_size, sizes_of
from pixfeed._image.buckets import Buckets
from pixfeed._image.resizing import Resizing, resize_into
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.lazy import lazy


class Sorting:
    """Which bucket each row of the `lead` column goes to. All fields of a dataset follow it."""

    def __init__(self, lead: Column, buckets: Buckets, source: str) -> None:
        self.lead = lead
        self._buckets = buckets
        self._source = source

    @lazy
    def originals(self) -> Bucketing:
        return sizes_of(self.lead, self._source)

    @lazy
    def targets(self) -> NDArray[np.int64]:
        """The bucket for each of the original sizes.

        Bad rows join the fullest bucket, where others can stand in for them.
        """
        targets, good = self._chosen.copy(), self._chosen[:, 0] > 0
        if good.all():
            return targets
        spare = self._buckets.sizes[0]
        if good.any():
            counts = np.bincount(self.originals.of_row, minlength=len(good))
            sizes, numbers = by_size(targets[good])
            spare = sizes[np.bincount(numbers, counts[good]).argmax()]
        targets[~good] = spare
        return targets

    @lazy
    def bucketing(self) -> Bucketing:
        return by_size(self.targets).take(self.originals.of_row.astype(np.int64))

    def check(self, rows: Rows) -> None:
        """Raises BadRowError for an image that no bucket takes."""
        for row in rows[self._chosen[self.originals.of_row[rows], 0] == 0].tolist():
            height, width = next(self.lead.each(np.array([row], np.int64))).shape[-3:-1]
            raise BadRowError(
                f"{self.lead.name(row)} is {width}x{height}, too small for any bucket. Remove it, "
                "or give pf.Buckets a smaller size or step, or upscale=True."
            )

    def fingerprint(self) -> str:
        return digest(self.lead.fingerprint(), self._buckets._fingerprint())

    @lazy
    def _chosen(self) -> NDArray[np.int64]:
        sizes = self.originals.sizes
        chosen, readable = np.zeros_like(sizes), sizes.all(1)
        chosen[readable] = self._buckets._choose(sizes[readable])
        return chosen


class BucketedColumn(Column):
    """Its height and width are None until `sized_like` holds it to one bucket."""

    def __init__(self, source: Column, sorting: Sorting, resizing: Resizing) -> None:
        *frames, _, _, channels = source.field.shape
        self.field = Field((*frames, None, None, channels), source.field.dtype)
        self.kind = source.kind
        self._source = source
        self._sorting = sorting
        self._resizing = ResizedColumn(source, resizing).resizing  # but for its size
        self._model: int | None = None  # the row whose bucket this column is held to

    def __len__(self) -> int:
        return len(self._source)

    def name(self, row: int) -> str:
        return self._source.name(row)

    def bucketing(self) -> Bucketing | None:
        return self._sorting.bucketing if self._model is None else None

    def sized_like(self, row: int) -> Column:
        sizes, of_row = self._sorting.bucketing
        *frames, _, _, channels = self.field.shape
        sized = copy.copy(self)
        sized.field = Field((*frames, *sizes[of_row[row]].tolist(), channels), self.field.dtype)
        sized._model = row
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        assert self._model is not None
        self._sorting.check(rows)
        check_bucket(self, self._sorting.bucketing, self._model, rows)
        resizing = self._resizing._replace(size=self.field.shape[-3:-1])
        ResizedColumn(self._source, resizing).read_into(rows, out)

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        self._sorting.check(rows)
        sizes, of_row = self._sorting.bucketing
        for size, whole in zip(sizes[of_row[rows]].tolist(), self._source.each(rows), strict=True):
            *frames, height, width, channels = whole.shape
            out = np.empty((*frames, *size, channels), self.field.dtype)
            geometry = self._resizing._replace(size=tuple(size)).geometry((height, width))
            images, places = (a.reshape(-1, *a.shape[-3:]) for a in (whole, out))
            resize_into(images, geometry, self._resizing.filter, places)
            out.flags.writeable = False
            yield out

    def fingerprint(self) -> str:
        steps = self._resizing.crop, self._resizing.filter
        return digest(self._source.fingerprint(), self._sorting.fingerprint(), steps)

    def source_version(self) -> str:
        return digest(self._source.source_version(), self._sorting.lead.source_version())


def check_bucket(column: Column, bucketing: Bucketing, model: int, rows: Rows) -> None:
    """Refuses to stack a row with `model` that is in another bucket."""
    sizes, of_row = bucketing
    for odd in rows[of_row[rows] != of_row[model]].tolist():
        first, second = (
            f"{column.name(row)} is {sizes[of_row[row], 1]}x{sizes[of_row[row], 0]}"
            for row in (model, odd)
        )
        raise DataError(
            f"Rows of different buckets cannot be stacked: {first}, but {second}. Read them one "
            "by one, or through a pf.Loader, which batches them by size."
        )
