"""An encoder's output as a column. It keeps no hold on the encoder, whose memory can be freed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, InMemory, Kind, Rows
from pixfeed._dataset.columns.shelved import ShelvedColumn
from pixfeed._io.latent_folder import LatentFolder, Shelf
from pixfeed._kernels.streaming import take_rows
from pixfeed._util.errors import DataError


class Part(NamedTuple):
    shelf: Shelf
    source: Column  # the shelf's rows, by slot


class Stored(NamedTuple):
    """One output in a folder."""

    folder: LatentFolder
    output: str
    kind: Kind
    fingerprint: str
    stamp: str


class StoredColumn(Column):
    """The rows of one shelf."""

    def __init__(self, stored: Stored, part: Part) -> None:
        forms = stored.folder.forms
        # No row of a bucket may have been readable; then only the error that they raise matters.
        form = forms.get(part.shelf.name, next(iter(forms.values())))[stored.output]
        self.field, self.kind = Field(form.shape, form.numpy_dtype()), stored.kind
        self._stored = stored
        self._part = part

    def __len__(self) -> int:
        return len(self._part.source)

    def in_memory(self, rows: Rows) -> InMemory:
        folder, source = self._stored.folder, self._part.source
        store = folder.stores(self._part.shelf).get(self._stored.output)
        missing = rows if store is None else store.missing(rows)
        if store is not None and not len(missing):
            return store.rows.view(self.field.dtype).reshape(len(self), *self.field.shape), rows
        if store is not None and len(damaged := missing[~store.absent(missing)]):
            raise folder.report_damage(self.name(int(damaged[0])))
        source.read(missing[:1])  # a row that was left out is still bad, and says why
        raise DataError(
            f"Nothing is encoded of {self.name(int(missing[0]))} in {folder.path}. Call "
            "data.encode again."
        )

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if len(rows):
            source, _ = self.in_memory(rows)
            take_rows(source.reshape(len(self), -1), rows, np.reshape(out, (len(rows), -1)))

    def name(self, row: int) -> str:
        return self._part.source.name(row)

    def fingerprint(self) -> str:
        return self._stored.fingerprint

    def source_version(self) -> str:
        return self._stored.stamp


class StoredBuckets(ShelvedColumn):
    """Has the buckets of the images that were encoded."""

    def __init__(self, stored: Stored, source: Column, parts: Mapping[int, Part]) -> None:
        super().__init__(source)
        self._stored = stored
        self._columns = {number: StoredColumn(stored, part) for number, part in parts.items()}
        fields = [column.field for column in self._columns.values()]
        sides = zip(*(field.shape for field in fields), strict=True)
        shape = [each[0] if len(set(each)) == 1 else None for each in sides]
        if len(shape) >= 5:
            shape[-3:-1] = None, None
        self.field, self.kind = Field(tuple(shape), fields[0].dtype), stored.kind

    def shelf(self, number: int) -> Column:
        return self._columns[number]

    def fingerprint(self) -> str:
        return self._stored.fingerprint

    def source_version(self) -> str:
        return self._stored.stamp
