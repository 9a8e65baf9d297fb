"""An encoder's output as a column. It keeps no hold on the encoder, whose memory can be freed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.stored import StoredColumn
from pixfeed._io.latent_folder import LatentBucket, LatentFolder
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import ArrayRows, Sizes, common_shape
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError


class BucketInput(NamedTuple):
    bucket: LatentBucket
    source: Column  # what is encoded into it, by slot


class EncoderOutputColumn(StoredColumn):
    """One output of the encoder that read `inner`. It keeps the buckets of the images."""

    def __init__(
        self, inner: Column, folder: LatentFolder, output: str, inputs: Mapping[int, BucketInput]
    ) -> None:
        # No row of a bucket may have been readable; then only the error that they raise matters.
        some = next(iter(folder.specs.values()))
        specs = {n: folder.specs.get(each.bucket.name, some)[output] for n, each in inputs.items()}
        kind = Kind.LATENT if inner.spec.is_pixels else Kind.PLAIN
        spec = FieldSpec(
            common_shape(s.shape for s in specs.values()), some[output].numpy_dtype(), kind
        )
        if inner.buckets and len(spec.shape) >= 5:
            spec = spec.with_size(None, None)
        super().__init__(inner, spec)
        self.rows_per_chunk = 1
        self._folder, self._output, self._inputs = folder, output, inputs
        self._shapes = {bucket: each.shape for bucket, each in specs.items()}

    def sizes(self, rows: Rows) -> Sizes:
        buckets = self.buckets.of_row[rows].tolist() if self.buckets else [0] * len(rows)
        return np.array([self._shapes[n][-3:-1] for n in buckets], np.int64).reshape(-1, 2)

    def fingerprint(self) -> str:
        return digest(self._folder.recipe, self._output)

    def source_version(self) -> str:
        return self._folder.source_version

    def _fetch_slots(self, bucket: int, slots: Rows) -> LazyBatch:
        folder, (stored, source) = self._folder, self._inputs[bucket]
        store = folder.stores(stored).get(self._output)
        missing = slots if store is None else store.missing(slots)
        if store is not None and not len(missing):
            array = store.data.view(self.spec.dtype).reshape(len(source), *self._shapes[bucket])
            return LazyBatch(ArrayRows([array], source.name), slots)
        if store is not None and len(damaged := missing[~store.absent(missing)]):
            raise folder.report_damage(source.name(int(damaged[0])))
        source.read(missing[:1])  # a row that was left out is still bad, and says why
        raise DataError(
            f"Nothing is encoded of {source.name(int(missing[0]))} in {folder.path}. Call "
            "data.encode again."
        )
