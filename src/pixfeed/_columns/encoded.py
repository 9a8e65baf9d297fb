"""Rows that are encoded pictures."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._columns.column import Column, Field, Kind, Rows
from pixfeed._digest import digest
from pixfeed._errors import BadRowError, DataError
from pixfeed._images.decoding import CHANNELS, BadPictureError, Decoding, decode
from pixfeed._storage.members import Members


class EncodedColumn(Column):
    """Decodes at every read. Its height and width are None until `sized_like` settles them."""

    def __init__(self, members: Members, decoding: Decoding, kind: Kind = "picture") -> None:
        self.field = Field((None, None, CHANNELS[decoding.mode]), np.dtype(np.uint8))
        self.kind = kind
        self._members = members
        self._decoding = decoding
        self._model = 0  # the row whose size all must have

    def __len__(self) -> int:
        return len(self._members)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def sized_like(self, row: int) -> Column:
        pixels = self._decode(row, self._members.read(np.array([row], np.int64))[0])
        sized = copy.copy(self)
        sized.field, sized._model = Field(pixels.shape, pixels.dtype), row
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        for row, data, place in zip(rows.tolist(), self._members.read(rows), out, strict=True):
            pixels = self._decode(row, data)
            if pixels.shape != place.shape:
                raise self._other_size(row, pixels.shape)
            place[...] = pixels

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        return map(self._decode, rows.tolist(), self._members.read(rows))

    def fingerprint(self) -> str:
        return digest(self._members.fingerprint(), self._decoding.mode)

    def stamp(self) -> str:
        return self._members.stamp()

    def _decode(self, row: int, data: memoryview) -> NDArray[np.uint8]:
        try:
            return decode(data, self._decoding)
        except BadPictureError as error:
            raise BadRowError(
                f"Cannot decode {self._members.name(row)}: {error}. Replace or remove it, or give "
                'the Loader on_error="substitute".'
            ) from error

    def _other_size(self, row: int, shape: tuple[int, ...]) -> DataError:
        height, width = self.field.shape[:2]
        return DataError(
            f"The pictures differ in size: {self._members.name(self._model)} is {width}x{height}, "
            f"but {self._members.name(row)} is {shape[1]}x{shape[0]}. Give them one size, as in "
            f"data.resize({min(height, width)})."
        )
