"""What the targets for files of arrays share."""

import contextlib
import gzip
import io
import math
import os
import warnings
import zlib

import numpy as np
from fuzz.target import Target

import pixfeed as pf
from pixfeed._io.files import File

MOST_BYTES = 1 << 16  # an HDF5 file may rightly claim any amount of its fill value


class ArraysTarget(Target):
    """Gives each input to the parser. One in 40 also goes through `pf.open`, which takes longer."""

    quick = 400
    name = "input"
    _written = 0

    def parse(self, file):
        """The arrays by key, as pixfeed's parser gives them."""
        raise NotImplementedError

    def arrays(self, data):
        """The same from an independent reader."""
        raise NotImplementedError

    def read(self, data):
        path, opened = self.file(data, self.name), None
        if zlib.crc32(data) % 40 == 0 or data in self.samples:
            with contextlib.suppress(pf.DataError):
                opened = self.contents(pf.open(path))
        return self.parse(File.at(path)), opened

    def contents(self, data):
        """The first rows of a dataset, its length and its classes."""
        row = sum(math.prod(shape) * dtype.itemsize for shape, dtype in data.fields.values())
        return data[: min(64, MOST_BYTES // row)], len(data), data.classes

    def judge(self, data, result):
        (parsed, opened), expected = result, self.arrays(data)
        for key, array in parsed.items():
            assert same(array, expected[key])
        if opened:
            assert_among(*opened, expected)

    def outcome(self, data):
        with warnings.catch_warnings(action="ignore"):
            try:
                result = self.read(data)
            except pf.DataError as error:
                # Only the cap made that a refusal, unless Python's parser met deep nesting.
                if isinstance(error.__cause__, MemoryError) and "The header" not in str(error):
                    raise error.__cause__ from None
                return "refused"
            return self.judge(data, result) or "read"

    def file(self, data, name="input"):
        path = super().file(data, name)
        self._written += 1
        os.utime(path, (0, self._written))  # the clock is too coarse to tell inputs apart
        return path


def values_of(stored):
    """As a field would have them. Nothing is made of other types."""
    if stored.is_text:
        stored.strings()
    elif not stored.is_numbers:
        raise pf.DataError
    return stored.values()


def assert_among(batch, rows, classes, arrays):
    for name, values in batch.items():
        usual = {"image": "x", "label": "y"}.get(name, name)
        keys = [usual] if usual in arrays and {"x", "y"} <= set(arrays) else arrays
        readings = (each for key in keys for each in _readings(arrays[key], name, classes))
        assert any(len(each) == rows and same(values, each[: len(values)]) for each in readings)


def same(first, second):
    """In shape, dtype and every bit, whatever the byte order."""
    if isinstance(first, list) or isinstance(second, list):
        return type(first) is type(second) and first == second
    native = first.dtype.newbyteorder("=")
    alike = (first.shape, native) == (second.shape, second.dtype.newbyteorder("="))
    return alike and first.astype(native).tobytes() == second.astype(native).tobytes()


def _readings(array, field, classes):
    """The ways in which docs/reference/formats/arrays.md lets an array become this field."""
    if array.dtype.kind in "SUO" and array.ndim == 1:
        texts = [t.decode(errors="replace") if isinstance(t, bytes) else t for t in array.tolist()]
        if field != "label":
            yield texts
        elif set(texts) <= set(classes or ()):
            yield np.array([classes.index(text) for text in texts])
    elif array.dtype.kind in "buif" and array.ndim:
        yield array
        if field == "label":
            for values in array, array.ravel():
                yield values.astype("f4")
                yield np.array(values.tolist(), None if values.dtype.kind == "f" else np.int64)
        if array.ndim >= 3:
            yield array[..., None]
            yield np.moveaxis(array, -3, -1)


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def gzipped(data):
    return gzip.compress(data, 1, mtime=0)
