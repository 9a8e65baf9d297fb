"""Encoded image files as a source."""

from collections.abc import Iterator

import numpy as np

from pixfeed._image.bulk import decode_ahead, decode_batch
from pixfeed._image.decoders import decode, image_size
from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._io.byte_rows import ByteRows
from pixfeed._transforms.lazy.sources import Array, ShapeError, Sizes, Source
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.errors import BadRowError, DataError


class EncodedImages(Source):
    """The common kinds are decoded many at a time, and the others one by one."""

    def __init__(self, members: ByteRows, decoding: Decoding, spec: FieldSpec) -> None:
        super().__init__(spec.shape, spec.dtype, members.name)
        self._members = members
        self._decoding = decoding

    def sizes(self, rows: Rows) -> Sizes:
        sizes = np.empty((len(rows), 2), np.int64)
        for row, data, size in zip(rows.tolist(), self._members.read(rows), sizes, strict=True):
            try:
                size[:] = image_size(data, self._decoding)
            except DecodeError as error:
                raise self._bad_row(row, error) from error
        return sizes

    def read_into(self, rows: Rows, out: Array) -> None:
        files = self._members.read(rows)
        for i in decode_batch(files, self._decoding, out):
            place = out[i]
            pixels = self._decode(int(rows[i]), files[i], place)
            if pixels is not place:
                if pixels.shape != place.shape:
                    raise ShapeError(int(rows[i]), pixels.shape)
                place[...] = pixels

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        files, done = self._members.read(rows), 0
        for stack in decode_ahead(files, self._decoding, self.shape[2]):
            if stack is None:
                stack = self._decode(int(rows[done]), files[done])[np.newaxis]
            yield np.ascontiguousarray(stack, self.dtype)
            done += len(stack)

    def _decode(self, row: int, data: memoryview, out: Array | None = None) -> Array:
        try:
            pixels = decode(data, self._decoding, out)
        except DecodeError as error:
            raise self._bad_row(row, error) from error
        if self._decoding.mode == "ids":
            self._check_mask(row, pixels)
        return pixels

    def _check_mask(self, row: int, ids: Array) -> None:
        channels, dtype = self.shape[2], self.dtype
        if ids.shape[2] != channels or (ids.dtype != dtype and (ids.astype(dtype) != ids).any()):
            raise DataError(
                f"The masks differ in kind: {self.name(row)} has {ids.shape[2]} x {ids.dtype} for "
                f"a pixel, but others have {channels} x {dtype}. Save them all in the same way."
            )

    def _bad_row(self, row: int, error: DecodeError) -> BadRowError:
        return BadRowError(f"Cannot decode {self.name(row)}: {error}. Replace or remove it.")
