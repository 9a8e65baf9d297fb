"""Rows that are encoded image files."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, sizes_or_zeros
from pixfeed._image import jpeg, masks
from pixfeed._image.decoders import decode, stated_size
from pixfeed._image.decoding import CHANNELS, DecodeError, Decoding
from pixfeed._io.byte_rows import ByteRows, FileRows
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.encoded import EncodedImages
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.errors import BadRowError

_PROBED_FILES = 8
_WHOLE_AT_ONCE = 16  # files in memory while their sizes are read
_HEADS = 1 << 12, 1 << 17  # bytes that hold most JPEG headers, and those with a thumbnail


class ImageFileColumn(Column):
    """Decodes at every read.

    Masks keep their stored values, whatever the mode. Their channels and dtype, and those of the
    native mode, are inferred from up to eight files.
    """

    def __init__(self, members: ByteRows, decoding: Decoding, kind: Kind = Kind.IMAGE) -> None:
        self._members = members
        is_native = decoding.mode == "native" and kind != Kind.MASK
        if kind == Kind.MASK or decoding.mode == "ids":
            decoding = Decoding("ids", decoding.plain_convert, max_pixels=decoding.max_pixels)
            decoding, channels, dtype = _mask_format(members, decoding)
        elif is_native:
            kinds = [(each.shape[2], each.dtype) for each in _probe(members, decoding)]
            channels, dtype = max(kinds, key=kinds.count, default=(1, np.dtype(np.uint8)))
        else:
            channels, dtype = CHANNELS[decoding.mode], np.dtype(np.uint8)
        self._decoding = decoding
        self.spec = FieldSpec((None, None, channels), dtype, kind, native=is_native)
        self._source = EncodedImages(members, decoding, self.spec)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def files(self) -> ByteRows:
        return self._members

    @property
    def decoding(self) -> Decoding:
        return self._decoding

    def fetch(self, rows: Rows) -> LazyBatch:
        return LazyBatch(self._source.for_one_batch(), rows)

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self._members.byte_ranges(rows)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def sizes(self, rows: Rows) -> Sizes:
        sizes, noted = np.zeros((len(rows), 2), np.int64), self._members.image_sizes
        if noted is not None and not self._decoding.plain_convert:
            sizes[:] = noted[rows]
        areas = sizes.prod(axis=1)
        if (left := (areas == 0) | (areas > self._decoding.max_pixels)).any():
            sizes[left] = sizes_or_zeros(self._read_sizes, rows[left])  # a row may be damaged
        return sizes

    def fingerprint(self) -> str:
        return digest(self._members.fingerprint(), *self._decoding.identity())

    def source_version(self) -> str:
        return self._members.source_version()

    def _read_sizes(self, rows: Rows) -> Sizes:
        sizes = self._sizes_in_heads(rows)
        left = np.flatnonzero(sizes[:, 0] == 0)
        for start in range(0, len(left), _WHOLE_AT_ONCE):
            some = left[start : start + _WHOLE_AT_ONCE]
            sizes[some] = self._stated_sizes(self._members.read(rows[some]))
        return sizes

    def _sizes_in_heads(self, rows: Rows) -> NDArray[np.int64]:
        """Of JPEGs only, since other formats may keep their orientation at the end."""
        sizes, left = np.zeros((len(rows), 2), np.int64), np.arange(len(rows))
        for length in _HEADS:
            if len(left) and isinstance(self._members, FileRows):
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


def _probe(members: ByteRows, decoding: Decoding) -> list[NDArray[Any]]:
    found = []
    for row in evenly_spaced(len(members), _PROBED_FILES)[:, None]:
        with contextlib.suppress(BadRowError, DecodeError):  # reported when it is read
            found.append(decode(members.read(row)[0], decoding))
    return found


def _mask_format(members: ByteRows, decoding: Decoding) -> tuple[Decoding, int, np.dtype[Any]]:
    if not (found := _probe(members, decoding)):
        return decoding, 1, np.dtype(np.uint8)
    if len(found) > 1 and all(mask.dtype == np.uint8 for mask in found):
        native = dataclasses.replace(decoding, mode="native")
        colours = _probe(members, native)
        if len(colours) == len(found) and masks.are_colours(found, colours):
            decoding, found = native, colours
    return decoding, masks.common_channels(found), np.result_type(*(m.dtype for m in found))
