"""Rows that are lists of equally many image files."""

import numpy as np

from pixfeed._dataset.columns.column import WrapperColumn
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest


class ImageListColumn(WrapperColumn):
    """Each `length` rows of `inner` are the frames of one row."""

    def __init__(self, inner: ImageFileColumn, length: int) -> None:
        super().__init__(inner, inner.spec._replace(shape=(length, *inner.spec.shape)))
        self._length = length

    def __len__(self) -> int:
        return len(self.inner) // self._length

    def fetch(self, rows: Rows) -> LazyBatch:
        frames = rows[:, np.newaxis] * self._length + np.arange(self._length)
        return self.inner.fetch(frames.ravel())._replace(rows=frames)

    def name(self, row: int) -> str:
        return self.inner.name(row * self._length)

    def sizes(self, rows: Rows) -> Sizes:
        return self.inner.sizes(rows * self._length)

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), "lists", self._length)
