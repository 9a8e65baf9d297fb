"""An encoder's output as a column. It keeps no hold on the encoder, whose memory can be freed."""

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.sharded import Identity, ShardedColumn
from pixfeed._io.shards import Places
from pixfeed._transforms.lazy.sources import Array, Sizes
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.errors import DataError


class EncoderOutputColumn(ShardedColumn):
    """One output of the encoder that read `source`. It keeps the buckets of the images."""

    def __init__(
        self, source: Column, spec: FieldSpec, places: Places, output: str, identity: Identity
    ) -> None:
        super().__init__(spec, places, output, identity)
        self.source = source

    def sizes(self, rows: Rows) -> Sizes:
        sizes = super().sizes(rows)
        if self.buckets and not sizes.all():  # a row that was left out has its bucket's size
            known = np.flatnonzero(~self._places.absent)
            by_bucket = np.tile(super().sizes(known[:1]), (len(self.buckets.sizes), 1))
            by_bucket[self.buckets.of_row[known]] = super().sizes(known)
            return np.asarray(by_bucket[self.buckets.of_row[rows]])
        return sizes

    def _absent(self, row: int) -> DataError:
        self.source.read(np.array([row], np.int64))  # it is still bad, and says why
        return DataError(f"Nothing is encoded of {self.name(row)}. Call data.encode again.")


class PaddingMaskColumn(EncoderOutputColumn):
    """True at the tokens of a ragged output, and False at its padding."""

    def _padded(self, rows: list[Array]) -> Array:
        return np.asarray(np.arange(self.spec.shape[0]) < np.array([[len(row)] for row in rows]))
