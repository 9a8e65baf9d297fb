"""One field of the items that the user's code makes."""

from collections.abc import Iterator, Sequence

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.items import Items
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.packed import Spans
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import Array, Sizes, Source, fill, stacked
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import digest


class ItemColumn(Column):
    """`inputs` are the columns that the items are made from. `options` say how they are read."""

    def __init__(
        self,
        items: Items,
        field: str,
        spec: FieldSpec,
        inputs: Sequence[Column] = (),
        options: str = "",
    ) -> None:
        self.spec, self.children = spec, tuple(inputs)
        self._items, self._field, self._options = items, field, options

    def __len__(self) -> int:
        return self._items.length

    def fetch(self, rows: Rows) -> LazyBatch:
        return LazyBatch(_ItemValues(self._items, self._field, self.spec), rows)

    def name(self, row: int) -> str:
        return self._items.name(row)

    def fingerprint(self) -> str:
        layout = self._field, self.spec.shape, self.spec.dtype.name, self._options
        return digest(self._items.fingerprint(), layout)

    def source_version(self) -> str:
        return digest(self._items.source_version(), super().source_version())

    @property
    def runs_user_code(self) -> bool:
        return True


class ItemBytes(ByteRows):
    """A field of encoded images."""

    def __init__(self, items: Items, field: str, options: str) -> None:
        self._items, self._field, self._options = items, field, options

    def __len__(self) -> int:
        return self._items.length

    def read(self, rows: Rows) -> Spans:
        return Spans.of(self._items.values(self._field, rows))

    def name(self, row: int) -> str:
        return self._items.name(row)

    def fingerprint(self) -> str:
        return digest(self._items.fingerprint(), self._field, self._options)

    def source_version(self) -> str:
        return self._items.source_version()


class ItemFileColumn(ImageFileColumn):
    """Decodes ItemBytes."""

    @property
    def runs_user_code(self) -> bool:
        return True


class _ItemValues(Source):
    def __init__(self, items: Items, field: str, spec: FieldSpec) -> None:
        super().__init__(spec.shape, spec.dtype, items.name)
        self._items, self._field = items, field

    def sizes(self, rows: Rows) -> Sizes:
        values = self._items.values(self._field, rows)
        return np.array([value.shape[-3:-1] for value in values], np.int64).reshape(-1, 2)

    def lengths(self, rows: Rows) -> Rows:
        return np.array([len(value) for value in self._items.values(self._field, rows)], np.int64)

    def read_into(self, rows: Rows, out: Array) -> None:
        values = self._items.values(self._field, rows)
        if None in self.shape:
            fill(out, (value[np.newaxis] for value in values), rows)
        else:
            for place, value in enumerate(values):
                out[place] = value

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        if None not in self.shape:
            return super()._whole_stacks(rows)
        return stacked(self._items.values(self._field, rows), self.dtype)
