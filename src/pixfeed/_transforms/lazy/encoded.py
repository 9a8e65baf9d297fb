"""Encoded image files as a source."""

from collections.abc import Iterator

import numpy as np

from pixfeed._image import masks
from pixfeed._image.bulk import decode_ahead, decode_batch
from pixfeed._image.decoders import decode, dropped, image_size
from pixfeed._image.decoding import DecodeError, Decoding, OptionNeededError
from pixfeed._io.byte_rows import ByteRows
from pixfeed._transforms.lazy.sources import Array, ShapeError, Sizes, Source
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.errors import BadRowError, DataError, Message, warn


class EncodedImages(Source):
    """The common kinds are decoded many at a time, and the others one by one."""

    def __init__(self, members: ByteRows, decoding: Decoding, spec: FieldSpec) -> None:
        super().__init__(spec.shape, spec.dtype, members.name)
        self._members = members
        self._decoding = decoding
        self._is_mask = spec.kind == Kind.MASK or decoding.mode == "ids"
        self._has_warned = decoding.plain_convert  # which asks for whatever Pillow does

    def sizes(self, rows: Rows) -> Sizes:
        sizes = np.empty((len(rows), 2), np.int64)
        for row, data, size in zip(rows.tolist(), self._members.read(rows), sizes, strict=True):
            try:
                size[:] = image_size(data, self._decoding)
            except DecodeError as error:
                raise self._bad_row(row, error) from error
            self._warn_of_losses(row, data)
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
        self._warn_of_losses(row, data)
        if (pixels.shape[2], pixels.dtype) == (self.shape[2], self.dtype):
            return pixels
        if self._is_mask:
            mask = masks.fitted(pixels, data, self._decoding, self.shape[2])
            if mask is not None and (mask.astype(self.dtype) == mask).all():
                return mask
        raise DataError(
            f"The {'masks' if self._is_mask else 'images'} differ in kind: {self.name(row)} has "
            f"{pixels.shape[2]} x {pixels.dtype} for a pixel, but others have {self.shape[2]} x "
            f"{self.dtype}. Save them all in the same way."
        )

    def _warn_of_losses(self, row: int, data: memoryview) -> None:
        """Once for the whole field."""
        if not self._has_warned and (loss := dropped(data, self._decoding)):
            self._has_warned = True
            warn(Message(self.name(row), "{}", loss))

    def _bad_row(self, row: int, error: DecodeError) -> BadRowError:
        remedy = "{}." if isinstance(error, OptionNeededError) else "{}. Replace or remove it."
        return BadRowError(Message(f"Cannot decode {self.name(row)}:", remedy, error))
