"""Embeddings of varying length, padded further so that they match those of other rows."""

import numpy as np

from pixfeed._dataset.choices import ChoicesColumn, EncodedChoices
from pixfeed._dataset.columns.column import Column, DenseColumn, StoredChoices
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest


class PaddedColumn(DenseColumn):
    """The rows of `inner`, with zeros after them up to `length` tokens."""

    def __init__(self, inner: Column, length: int) -> None:
        (own, *token), empty = inner.spec.shape, inner.spec.empty
        if empty is not None:
            empty = np.concatenate([empty, np.zeros((length - own, *token), empty.dtype)])
        super().__init__(inner.spec._replace(shape=(length, *token), empty=empty))
        self.children, self.worth_caching = (inner,), inner.worth_caching
        every = np.arange(len(inner), dtype=np.int64)
        if (counts := EncodedChoices(inner, every).counts()) is not None:
            captions = PaddedColumn(ChoicesColumn(inner, every, counts), length)
            self.choices = StoredChoices(np.concatenate([[0], counts.cumsum()]), captions)

    def __len__(self) -> int:
        return len(self.children[0])

    def read_into(self, rows: Rows, out: Array) -> None:
        values = self.children[0].read(rows)
        out[:, : values.shape[1]], out[:, values.shape[1] :] = values, 0

    def name(self, row: int) -> str:
        return self.children[0].name(row)

    def fingerprint(self) -> str:
        return digest(self.children[0].fingerprint(), "padded", self.spec.shape[0])
