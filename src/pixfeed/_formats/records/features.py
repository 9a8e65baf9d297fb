"""Turns the features of TFRecord examples into columns."""

import math

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.raw import RawColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import is_image
from pixfeed._formats.records import tfds
from pixfeed._formats.records.keys import is_required
from pixfeed._formats.records.pixels import LAYOUT_KEYS, pixel_column
from pixfeed._formats.records.scan import Scan
from pixfeed._io.examples import Examples
from pixfeed._kernels.tfrecord import BYTES, FLOATS, INTS
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_ROW_BYTES


def odd_feature(key: str, place: str) -> DataError:
    return DataError(
        f"{key!r} is missing, or differs in kind or length, in {place}. Write the records alike, "
        'or leave it out, as with fields=["image"].'
    )


class Features:
    """Makes a column of each feature that has one form throughout."""

    def __init__(self, scan: Scan, first: Examples, request: Request) -> None:
        self._scan = scan
        self._first = first
        self._request = request
        self._declared = tfds.declared_tensors(scan.shards.sources[0])

    def columns(self, keys: dict[str, str]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for field, key in keys.items():
            required = is_required(field, self._request)
            if key in LAYOUT_KEYS and isinstance(columns.get("image"), RawColumn) and not required:
                continue
            is_mask = field in self._request.masks and not self._scan.forms[key].is_kept
            if field == "image" or is_mask:
                columns[field] = self._pixels(key, field)
            elif place := self._scan.first_odd(key):
                if required:
                    raise odd_feature(key, place)
            elif (column := self._other(key, field)) is not None:
                columns[field] = column
            elif required:
                raise DataError(
                    f"{key!r} in {self._request.source} holds neither numbers, one text nor a "
                    'image. Leave it out, as with fields=["image"].'
                )
        return columns

    def _pixels(self, key: str, field: str) -> Column:
        scan, request, kind = self._scan, self._request, self._request.kind_of(field)
        if self._is_encoded(key):
            return ImageFileColumn(scan.feature(key), request.decoding, kind)
        return pixel_column(key, kind, scan, self._first, self._declared.get(key), request)

    def _is_encoded(self, key: str) -> bool:
        """By a vote: bare pixels can start like an image, and a broken image like nothing."""
        if self._scan.forms[key][:2] != (BYTES, 1):
            return False
        votes = [is_image(bytes(value[:64])) for value in self._first.strings(key)]
        return 2 * sum(votes) >= len(votes)

    def _other(self, key: str, field: str) -> Column | None:
        """The column of a feature that is neither the main image nor a mask, if it can be one."""
        is_label = field == "label"
        scan, form, declared = self._scan, self._scan.forms[key], self._declared.get(key)
        if form.is_text and declared is None:
            return TextColumn(scan.text(key))
        if self._is_encoded(key):
            return self._pixels(key, field)
        shape = declared.shape if declared and min(declared.shape, default=1) > 0 else None
        if form.kind == BYTES and form.length == 1 and declared and shape:
            dtype = declared.dtype
            if math.prod(shape) * dtype.itemsize > MAX_ROW_BYTES:
                return None
        elif form.kind in (FLOATS, INTS) and form.length:
            if shape is None or math.prod(shape) != form.length:
                shape = (form.length,) if form.length > 1 else ()
            whole = form.kind == INTS and not (is_label and form.length > 1)
            dtype = np.dtype(np.int64 if whole else np.float32)
            if form.is_kept:
                shape = () if is_label and form.length == 1 else shape
                return ArrayColumn(scan.numbers(key).astype(dtype, copy=False).reshape(-1, *shape))
        else:
            return None
        return RawColumn(scan.feature(key, dtype), np.array([shape]), dtype, "plain")
