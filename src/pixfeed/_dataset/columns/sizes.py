"""Rows of varying size: finding all their sizes, or holding them to one."""

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._dataset.items import NoKeyError
from pixfeed._io.index import Index, stored_index
from pixfeed._transforms.lazy.batch import LazyBatch, Reference, sizes_differ
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.cores import usable_cores
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

_BATCH = 256  # rows
_MAX_THREADS = 8  # they wait for storage, and check PNGs without the GIL


class SameSizeColumn(WrapperColumn):
    """A column of varying size, in which any row that is unlike `reference` is an error."""

    def __init__(self, inner: Column, reference: Reference) -> None:
        super().__init__(inner, inner.spec.with_size(*reference.size))
        self._reference = reference

    def fetch(self, rows: Rows) -> LazyBatch:
        lazy = self.inner.fetch(rows)
        if None in lazy.shape and self.spec.kind != Kind.LATENT:  # the decoder will tell
            return lazy._replace(reference=self._reference)
        sizes = lazy.sizes()
        for odd in np.flatnonzero((sizes != self._reference.size).any(axis=1)):
            name = self.name(int(rows[odd]))
            if self.spec.kind == Kind.LATENT:
                raise DataError(
                    f"The latents differ in size, such as {self._reference.name} and {name}. Give "
                    "their images one size, or buckets, before encode."
                )
            raise sizes_differ(self._reference, name, tuple(sizes[odd]))
        return lazy._replace(reference=self._reference) if None in lazy.shape else lazy


def all_sizes(column: Column, source: str = "") -> BucketIndex:
    """The rows by their own upright size, which is (0, 0) where a header cannot be read.

    If the headers must be read, the result is kept, and `pixfeed cache list` shows it as `source`.
    """
    if not column.spec.varies:
        sizes = np.array([column.spec.shape[-3:-1]], np.int64)
        return BucketIndex(sizes, np.broadcast_to(np.uint8(0), len(column)))
    if column.buckets:
        return column.buckets
    try:
        key = digest("sizes", column.fingerprint(), column.source_version())
    except NoKeyError:
        return BucketIndex(**_scan(column))
    return BucketIndex(**stored_index(key, lambda: _scan(column), source))


def _scan(column: Column) -> Index:
    batches = np.array_split(np.arange(len(column), dtype=np.int64), len(column) // _BATCH + 1)
    found = []
    with progress("Reading the images' sizes", len(column)) as advance:
        for sizes in ordered_map(column.sizes, batches, min(usable_cores(), _MAX_THREADS)):
            found.append(sizes)
            advance(len(sizes))
    index = BucketIndex.by_size(np.concatenate(found))
    return {"sizes": index.sizes, "of_row": index.of_row}
