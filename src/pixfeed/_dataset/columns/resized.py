"""Images and masks that are resized as they are read: to one size, or each to its bucket."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column, DenseColumn, WrapperColumn
from pixfeed._dataset.columns.sizes import all_sizes
from pixfeed._image.buckets import Buckets
from pixfeed._image.crops import CropError, covering
from pixfeed._image.resizing import Resizing
from pixfeed._transforms import conditioning
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import as_whole_rows
from pixfeed._transforms.lazy.sources import Array, Sizes
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, Message
from pixfeed._util.lazy import lazy
from pixfeed._util.limits import MAX_PIXELS


class ResizedColumn(WrapperColumn):
    """Masks take the nearest pixel, whatever the filter."""

    def __init__(self, inner: Column, resizing: Resizing) -> None:
        super().__init__(inner, inner.spec.with_size(*resizing.canvas))
        is_mask, resizing = self.spec.kind == Kind.MASK, resizing._replace(native=self.spec.native)
        self._resizing = resizing._replace(filter="nearest", draft=False) if is_mask else resizing
        self._resizing.check_dtype(self.spec.dtype)
        if not inner.spec.varies:
            height, width = inner.spec.shape[-3:-1]
            try:
                resizing.geometry((height, width))
            except CropError as error:
                problem = f"Each {self.spec.kind.noun} is {width}x{height}, but"
                raise ValueError(Message(problem, "{}.", error)) from None

    def fetch(self, rows: Rows) -> LazyBatch:
        return as_whole_rows(self.inner.fetch(rows)).resized(self._resizing)

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), self._resizing.identity)

    @lazy
    def buckets(self) -> BucketIndex | None:
        if not self.inner.has_length_buckets:
            return self._buckets_by_size()
        one_size = BucketIndex(np.array([self._resizing.canvas]), np.zeros(len(self), np.int8))
        return (self._buckets_by_size() or one_size).by_length(self.lengths(np.arange(len(self))))

    def _buckets_by_size(self) -> BucketIndex | None:
        return None


class BucketAssignment:
    """Which bucket each row of the `lead` column goes to. All fields of a dataset follow it."""

    def __init__(self, lead: Column, buckets: Buckets, source: str) -> None:
        self.lead = lead
        self._buckets = buckets
        self._source = source

    @lazy
    def index(self) -> BucketIndex:
        return BucketIndex.by_size(self._targets).take(self._originals.of_row)

    def original_sizes(self, rows: Rows) -> Sizes:
        return self._originals.sizes.take(self._originals.of_row[rows], 0)

    def target_sizes(self, rows: Rows) -> Sizes:
        return self._targets.take(self._originals.of_row[rows], 0)

    def check(self, rows: Rows) -> None:
        """Raises BadRowError for an image that no bucket takes."""
        for row in rows[self._chosen[self._originals.of_row[rows], 0] == 0, np.newaxis]:
            height, width = self.lead.read(row).shape[-3:-1]  # this raises if it is damaged
            raise BadRowError(
                f"{self.lead.name(int(row[0]))} is {width}x{height}, too small for any bucket. "
                "Remove it, or give pf.Buckets a smaller size or step, or upscale=True."
            )

    def fingerprint(self) -> str:
        return digest(self.lead.fingerprint(), self._buckets._fingerprint())

    @lazy
    def _originals(self) -> BucketIndex:
        return all_sizes(self.lead, self._source)

    @lazy
    def _chosen(self) -> Sizes:
        """The bucket for each of the original sizes, or zeros."""
        sizes = self._originals.sizes
        chosen, readable = np.zeros_like(sizes), sizes.all(1)
        chosen[readable] = self._buckets._choose(sizes[readable])
        return chosen

    @lazy
    def _targets(self) -> Sizes:
        """Likewise, but bad rows join the fullest bucket, where others can replace them."""
        targets, good = self._chosen.copy(), self._chosen[:, 0] > 0
        if good.all():
            return targets
        spare = self._buckets.sizes[0]
        if good.any():
            counts = np.bincount(self._originals.of_row, minlength=len(good))
            index = BucketIndex.by_size(targets[good])
            spare = index.sizes[np.bincount(index.of_row, counts[good]).argmax()]
        targets[~good] = spare
        return targets


class BucketedColumn(ResizedColumn):
    """Resizes each row to its own bucket."""

    def __init__(self, inner: Column, resizing: Resizing, assignment: BucketAssignment) -> None:
        super().__init__(inner, resizing)
        self.spec, self.children = self.spec.with_size(None, None), (inner, assignment.lead)
        self._assignment = assignment

    def fetch(self, rows: Rows) -> LazyBatch:
        self._assignment.check(rows)
        return as_whole_rows(self.inner.fetch(rows)).resized(self._resizing, self.sizes(rows))

    def sizes(self, rows: Rows) -> Sizes:
        return self._assignment.target_sizes(rows)

    def _buckets_by_size(self) -> BucketIndex | None:
        return self._assignment.index

    def fingerprint(self) -> str:
        steps = self._resizing.identity[1:]
        return digest(self.inner.fingerprint(), self._assignment.fingerprint(), steps)

    def source_version(self) -> str:
        return Column.source_version(self)


class UncroppedColumn(BucketedColumn):
    """`resize(crop="random")`: each row just covers its target size, and RandomCrop does the rest.

    All fields take the size of the lead's row, so that one window suits them.
    """

    def __init__(
        self, inner: Column, resizing: Resizing, assignment: BucketAssignment, bucketed: bool
    ) -> None:
        super().__init__(inner, resizing._replace(crop="stretch"), assignment)
        spec = self.spec if bucketed else self.spec.with_size(*resizing.size)
        self.spec = spec._replace(uncropped=True)

    def fetch(self, rows: Rows) -> LazyBatch:
        self._assignment.check(rows)
        sizes, too_large = self._covering(rows)
        for row in rows[too_large, np.newaxis]:
            [[height, width]] = self._assignment.original_sizes(row)
            name = self._assignment.lead.name(int(row[0]))
            problem = f"{name} is {width}x{height}, so thin that it would grow past"
            remedy = "{} pixels. Remove it, or give {crop}."
            raise BadRowError(Message(problem, remedy, f"{MAX_PIXELS:,}", crop="cover"))
        return as_whole_rows(self.inner.fetch(rows)).resized(self._resizing, sizes)

    def sizes(self, rows: Rows) -> Sizes:
        sizes, too_large = self._covering(rows)
        return np.where(too_large[:, np.newaxis], super().sizes(rows), sizes)

    def _buckets_by_size(self) -> BucketIndex | None:
        return self._assignment.index if self.spec.varies else None

    def fingerprint(self) -> str:
        assignment = digest(self._assignment.fingerprint(), "covering")
        steps = self._resizing.identity[1:]
        return digest(digest(self.inner.fingerprint(), assignment, steps), "uncut")

    def _covering(self, rows: Rows) -> tuple[Sizes, NDArray[np.bool_]]:
        sizes = covering(self._assignment.original_sizes(rows), self._assignment.target_sizes(rows))
        return sizes, sizes.prod(axis=1) > MAX_PIXELS


class ConditioningColumn(DenseColumn):
    """One of SDXL's fields as the dataset gives it: for the central crop, and not mirrored."""

    worth_caching = False

    def __init__(self, field: str, assignment: BucketAssignment, crop: str) -> None:
        is_flag = field == "flipped"
        super().__init__(
            FieldSpec(() if is_flag else (2,), np.dtype(bool if is_flag else np.int64))
        )
        self._field = field
        self._assignment = assignment
        self._stretched, self._rounds_to_even = crop == "stretch", crop == "torchvision"

    def __len__(self) -> int:
        return len(self._assignment.lead)

    def read_into(self, rows: Rows, out: Array) -> None:
        if self._field == "flipped":
            out[...] = False
            return
        self._assignment.check(rows)
        original = self._assignment.original_sizes(rows)
        target = self._assignment.target_sizes(rows)
        resized = target if self._stretched else covering(original, target)
        corner = (np.rint if self._rounds_to_even else np.floor)((resized - target) / 2)
        values = original, resized, corner, target
        out[...] = values[conditioning.FIELDS.index(self._field)]

    def name(self, row: int) -> str:
        return self._assignment.lead.name(row)

    def fingerprint(self) -> str:
        steps = "torchvision" if self._rounds_to_even else self._stretched
        return digest(self._assignment.fingerprint(), self._field, steps)

    def source_version(self) -> str:
        return self._assignment.lead.source_version()
