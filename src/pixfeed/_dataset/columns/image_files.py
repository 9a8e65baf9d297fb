"""Rows that are encoded images."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Kind, Rows
from pixfeed._image import jpeg
from pixfeed._image.bulk import decode_ahead, decode_batch
from pixfeed._image.decoders import decode, image_size, stated_size
from pixfeed._image.decoding import CHANNELS, DecodeError, Decoding
from pixfeed._io.members import Members, NamedMembers
from pixfeed._util.digest import digest, spread
from pixfeed._util.errors import BadRowError, DataError

_PROBED_MASKS = 8
_WHOLE_AT_ONCE = 16  # files in memory while their sizes are read
_HEADS = 1 << 12, 1 << 17  # bytes that hold most JPEG headers, and those with a thumbnail


class ImageFileColumn(Column):
    """Decodes at every read. Its height and width are None until `sized_like` settles them.

    Masks keep their stored values, whatever the mode. A few speak for the channels and the
    dtype of all.
    """

    def __init__(self, members: Members, decoding: Decoding, kind: Kind = "picture") -> None:
        self.kind = kind
        self._members = members
        self._model = 0  # the row whose size all must have
        if kind == "mask" or decoding.mode == "ids":
            self._decoding = Decoding("ids", decoding.plain_convert)
            self.field = self._mask_field()
        else:
            self._decoding = decoding
            self.field = Field((None, None, CHANNELS[decoding.mode]), np.dtype(np.uint8))

    def __len__(self) -> int:
        return len(self._members)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def _sizes(self, rows: Rows) -> NDArray[np.int64]:
        """The upright (height, width) of each row, without decoding it."""
        sizes = np.empty((len(rows), 2), np.int64)
        for row, data, size in zip(rows.tolist(), self._members.read(rows), sizes, strict=True):
            try:
                size[:] = image_size(data, self._decoding)
            except DecodeError as error:
                raise self._bad_row(row, error) from error
        return sizes

    def survey(self, rows: Rows) -> NDArray[np.int64]:
        try:
            sizes = self._sizes_in_heads(rows)
            left = np.flatnonzero(sizes[:, 0] == 0)
            for start in range(0, len(left), _WHOLE_AT_ONCE):
                some = left[start : start + _WHOLE_AT_ONCE]
                sizes[some] = self._stated_sizes(self._members.read(rows[some]))
        except BadRowError:  # the archive is damaged at one of them
            if len(rows) == 1:
                return np.zeros((1, 2), np.int64)
            return np.concatenate([self.survey(half) for half in np.array_split(rows, 2)])
        return sizes

    def sized_like(self, row: int) -> Column:
        height, width = self._sizes(np.array([row], np.int64))[0].tolist()
        sized = copy.copy(self)
        sized.field = Field((height, width, self.field.shape[2]), self.field.dtype)
        sized._model = row
        return sized

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        files = self._members.read(rows)
        left = decode_batch(files, self._decoding, out)
        contents = list(files) if left else []
        for i in left:
            place = out[i]
            pixels = self._decode(rows[i], contents[i], place)
            if pixels is not place:
                if pixels.shape != place.shape:
                    raise other_size(self, self._model, int(rows[i]), pixels.shape)
                place[...] = pixels

    def each(self, rows: Rows) -> Iterator[NDArray[Any]]:
        return itertools.chain.from_iterable(self.stacks(rows))

    def stacks(self, rows: Rows) -> Iterator[NDArray[Any]]:
        files, done = self._members.read(rows), 0
        for stack in decode_ahead(files, self._decoding, self.field.shape[2]):
            if stack is None:
                stack = self._decode(rows[done], files[done])[np.newaxis]
            yield np.ascontiguousarray(stack, self.field.dtype)
            done += len(stack)

    def fingerprint(self) -> str:
        return digest(self._members.fingerprint(), *dataclasses.astuple(self._decoding))

    def source_version(self) -> str:
        return self._members.source_version()

    def _decode(self, row: int, data: memoryview, out: NDArray[Any] | None = None) -> NDArray[Any]:
        try:
            pixels = decode(data, self._decoding, out)
        except DecodeError as error:
            raise self._bad_row(int(row), error) from error
        if self._decoding.mode == "ids":
            self._check_mask(int(row), pixels)
        return pixels

    def _sizes_in_heads(self, rows: Rows) -> NDArray[np.int64]:
        """Of JPEGs only, since other formats may keep their orientation at the end."""
        sizes, left = np.zeros((len(rows), 2), np.int64), np.arange(len(rows))
        for length in _HEADS:
            if len(left) and isinstance(self._members, NamedMembers):
                heads = self._members.heads(rows[left], length)
                jpegs = [i for i, head in enumerate(heads) if head.startswith(jpeg.SIGNATURE)]
                left = left[jpegs]
                sizes[left] = self._stated_sizes(memoryview(heads[i]) for i in jpegs)
                left = left[sizes[left, 0] == 0]
        return sizes

    def _stated_sizes(self, files: Iterable[memoryview]) -> NDArray[np.int64]:
        sizes = []
        for data in files:
            try:
                sizes.append(stated_size(data, self._decoding))
            except DecodeError:
                sizes.append((0, 0))
        return np.array(sizes, np.int64).reshape(-1, 2)

    def _mask_field(self) -> Field:
        masks = []
        for row in spread(len(self), _PROBED_MASKS)[:, None]:
            with contextlib.suppress(BadRowError, DecodeError):  # reported when it is read
                mask = decode(self._members.read(row)[0], self._decoding)
                masks.append((mask.shape[2], mask.dtype))
        channels, dtypes = zip(*masks or [(1, np.dtype(np.uint8))], strict=True)
        return Field((None, None, max(channels, key=channels.count)), np.result_type(*dtypes))

    def _check_mask(self, row: int, ids: NDArray[Any]) -> None:
        channels, dtype = self.field.shape[2], self.field.dtype
        if ids.shape[2] != channels or (ids.dtype != dtype and (ids.astype(dtype) != ids).any()):
            raise DataError(
                f"The masks differ in kind: {self.name(row)} has {ids.shape[2]} x {ids.dtype} for "
                f"a pixel, but others have {channels} x {dtype}. Save them all in the same way."
            )

    def _bad_row(self, row: int, error: DecodeError) -> BadRowError:
        return BadRowError(f"Cannot decode {self.name(row)}: {error}. Replace or remove it.")


def other_size(column: Column, model: int, row: int, shape: Sequence[int]) -> DataError:
    """The error for a row of this shape, in a column that is sized like the row `model`."""
    height, width = column.field.shape[:2]
    return DataError(
        f"The images differ in size: {column.name(model)} is {width}x{height}, but "
        f"{column.name(row)} is {shape[1]}x{shape[0]}. Give them one size, as in "
        f"data.resize({min(height, width)})."
    )
