"""Small .npy, .npz and safetensors files, each with the arrays of one row."""

import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column
from pixfeed._formats.arrays.npy import HEADER_LIMIT, read_header
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.files import ByteRanges
from pixfeed._io.index import Index, stored_index
from pixfeed._io.safetensors import arrays_of, is_safetensors
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import Array, Sizes, common_shape
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.dtypes import dtype_named
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.limits import FREE_EXPANSION, MAX_EXPANSION_IN_MEMORY
from pixfeed._util.progress import progress

UNNAMED = "latents"  # the key of a .npy file's array

Shape = tuple[int, ...]
Listing = dict[str, tuple[Shape, str]]  # the shape and dtype of a file's arrays, by key

_PROBED_FILES = 8


def read_arrays(data: memoryview, name: str, only: str | None = None) -> Mapping[str, Array]:
    try:
        if is_safetensors(bytes(data[:9])):
            return arrays_of(data, name)
        if bytes(data[:2]) != b"PK":
            return {UNNAMED: _npy(data, name)}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            wanted = {key: each for key, each in members.items() if only in (None, key)}
            most = FREE_EXPANSION + MAX_EXPANSION_IN_MEMORY * len(data)
            if sum(each.file_size for each in wanted.values()) > most:
                raise ValueError("it claims to expand too far")
            return {key: _npy(memoryview(archive.read(e)), name) for key, e in wanted.items()}
    except DataError as error:
        raise BadRowError(*error.args) from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, OSError) as error:
        raise BadRowError(f"{name} is damaged: {error}. Copy or write it again.") from error


def _npy(data: memoryview, name: str) -> Array:
    shape, fortran, dtype, start = read_header(bytes(data[:HEADER_LIMIT]), name)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    if dtype.shape:
        raise ValueError(f"its dtype is {dtype}")
    return np.frombuffer(data[start:], dtype).reshape(shape, order="F" if fortran else "C")


def listings(files: ByteRows, reads_all: bool) -> list[Listing]:
    """What each file holds. Unless `reads_all`, eight files that agree count for all.

    A damaged file is taken to be like the first sound one, and is a bad row.
    """
    probed = list(_listings(files, evenly_spaced(len(files), _PROBED_FILES)))
    sound = [text for text in probed if text]
    if not sound:
        read_arrays(files.read(np.zeros(1, np.int64))[0], files.name(0))  # this raises
    if len(set(sound)) == 1 and not reads_all:
        return [_parsed(sound[0])] * len(files)

    def scan() -> Index:
        every = np.arange(len(files), dtype=np.int64)
        kinds, of_file = np.unique(list(_listings(files, every)), return_inverse=True)
        return {"kinds": kinds, "of_file": of_file}

    key = digest("arrays", files.fingerprint(), files.source_version())
    index = stored_index(key, scan, files.name(0))
    kinds = [_parsed(text or sound[0]) for text in index["kinds"].tolist()]
    return [kinds[number] for number in index["of_file"].tolist()]


def _listings(files: ByteRows, rows: Rows) -> Iterator[str]:
    with progress("Reading the latents' shapes", len(rows)) as advance:
        for row in rows[:, np.newaxis]:
            text = ""
            with contextlib.suppress(BadRowError):
                arrays = read_arrays(files.read(row)[0], files.name(int(row[0])))
                text = json.dumps({key: (a.shape, a.dtype.name) for key, a in arrays.items()})
            yield text
            advance(1)


def _parsed(text: str) -> Listing:
    return {key: (tuple(shape), dtype) for key, (shape, dtype) in json.loads(text).items()}


class FileArrayColumn(Column):
    """Row i is the array `keys[i]` of file i, which `listed[i]` describes.

    With `axes`, such as "CHW", it is pixels, which are put channels last and in buckets. Any axes
    of one element before those are dropped. Other arrays may differ in length, and are padded.
    """

    def __init__(
        self, files: ByteRows, keys: Sequence[str], listed: Sequence[Listing], axes: str = ""
    ) -> None:
        self._files, self._axes = files, axes
        kinds: dict[tuple[str, Shape, str], int] = {}
        pairs = zip(keys, listed, strict=True)
        self._kind = np.array([kinds.setdefault((k, *of[k]), len(kinds)) for k, of in pairs])
        self._kinds = list(kinds)
        shapes = [self._arranged(np.broadcast_to(0, shape)).shape for _, shape, _ in kinds]
        dtypes = {dtype for *_, dtype in kinds}
        dtype = dtype_named(dtypes.pop() if len(dtypes) == 1 else "float32")
        is_alike = len({(len(s), s[-1:] if axes else s[1:]) for s in shapes}) == 1
        if not is_alike:
            other = files.name(int((self._kind == len(kinds) - 1).argmax()))
            raise DataError(
                f"The arrays {keys[0]!r} differ in shape, as in {files.name(0)} and {other}. Give "
                "only the files that belong together, with a glob."
            )
        self._shapes, self._buckets = np.array(shapes, np.int64), None
        if axes:
            self.spec = FieldSpec(common_shape(shapes), dtype, Kind.IMAGE)
            if len(set(shapes)) > 1:
                self._buckets = _by_shape(self._shapes).take(self._kind)
                self.spec = self.spec.with_size(None, None)
        else:
            self.spec = FieldSpec(max(shapes), dtype, padded=len(set(shapes)) > 1)

    def __len__(self) -> int:
        return len(self._files)

    def fetch(self, rows: Rows) -> LazyBatch:
        shape = self._shapes[self._kind[rows[0]]] if self._axes else self.spec.shape
        out = np.zeros((len(rows), *shape), self.spec.dtype)
        if self._buckets:
            self._check_one_bucket(rows, self._buckets)
        for i, (row, data) in enumerate(zip(rows.tolist(), self._files.read(rows), strict=True)):
            key, stored, dtype = self._kinds[self._kind[row]]
            values = read_arrays(data, self.name(row), key).get(key)
            if values is None or (values.shape, values.dtype.name) != (stored, dtype):
                raise BadRowError(
                    f"{self.name(row)} lacks the {dtype} {stored} that others have as {key!r}. "
                    "Encode it again, or remove it."
                )
            place = (i, slice(len(values))) if self.spec.padded else i
            out[place] = self._arranged(values)
        return LazyBatch.of(out)._replace(owned=False)

    def sizes(self, rows: Rows) -> Sizes:
        return np.asarray(self._shapes[self._kind[rows], -3:-1])

    def lengths(self, rows: Rows) -> Rows:
        """The frames of clips, or the tokens of other arrays."""
        return np.asarray(self._shapes[self._kind[rows], 0])

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return self._files.byte_ranges(rows)

    def name(self, row: int) -> str:
        return self._files.name(row)

    def fingerprint(self) -> str:
        return digest(self._files.fingerprint(), str(self._kinds), self._kind, self._axes)

    def source_version(self) -> str:
        return self._files.source_version()

    @property
    def buckets(self) -> BucketIndex | None:
        return self._buckets

    def _arranged(self, values: Array) -> Array:
        if not self._axes:
            return values
        extra = values.ndim - len(self._axes)
        if extra < 0 or any(side != 1 for side in values.shape[:extra]):
            raise DataError(
                f"A latent of {self._files.name(0)} or its like has the shape {values.shape}, not "
                f"the axes {self._axes}. Give only the files that belong together, or other axes."
            )
        order = [self._axes.index(axis) for axis in "THWC" if axis in self._axes]
        return values.reshape(values.shape[extra:]).transpose(order)


def _by_shape(shapes: Any) -> BucketIndex:
    buckets = BucketIndex.by_size(shapes[:, -3:-1])
    return buckets.by_length(shapes[:, 0]) if shapes.shape[1] == 4 else buckets
