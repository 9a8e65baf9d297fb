"""The chunks of an HDF5 dataset.

h5py holds one lock over all its calls, so gzip chunks are only located with it, and then read and
inflated by each thread for itself. Nothing stays open between reads.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Generator, Iterator
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._digest import digest
from pixfeed._errors import BadRowError, DataError
from pixfeed._progress import progress
from pixfeed._storage.compressed import damaged
from pixfeed._storage.files import File, FileSet
from pixfeed._storage.index import Index, stored_index

# h5py maps the library's errors onto all of these.
H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, MemoryError)

_GZIP, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
_WORTH_AN_INDEX = 1000  # chunks; fewer are located faster than an index is stored
_AT_ONCE = 16 << 20  # packed bytes


@contextlib.contextmanager
def open_hdf5(file: File, name: str) -> Iterator[Any]:
    """The file's root group. It is read through a stream, so that HDF5 takes no file lock."""
    import h5py

    try:
        with file.open() as stream, h5py.File(stream, "r", rdcc_nbytes=0) as root:
            yield root
    except H5PY_ERRORS as error:
        raise damaged(name, error) from error


def chunks_of(dataset: Any, file: File, name: str) -> "Chunks":
    """The fastest reader for an open dataset of `file`. `name` is for messages."""
    import h5py

    options = dataset.id.get_create_plist()
    filters = [options.get_filter(i)[0] for i in range(options.get_nfilters())]
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            raise DataError(
                f"{name} is packed with HDF5 filter {number}, which h5py lacks. Install and import "
                "hdf5plugin first, or write the file again with gzip."
            )
    # HDF5 can misreport where chunks are after a user block, or if only a later axis may grow.
    growing = [axis for axis, limit in enumerate(dataset.maxshape) if limit is None]
    locatable = not dataset.file.userblock_size and (len(growing) != 1 or growing == [0])
    locatable = locatable and dataset.chunks and hasattr(dataset.id, "chunk_iter")
    if locatable and has_numpy_type(dataset) and filters in ([], [_GZIP], [_SHUFFLE, _GZIP]):
        return _Located(dataset, file, name, filters)
    return _ThroughH5py(dataset, file, name)


def has_numpy_type(dataset: Any) -> bool:
    """Whether the stored bytes are those of `dataset.dtype`, with no conversion by HDF5."""
    import h5py

    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


class Chunks(ABC):
    """An array cut into a grid of equal chunks, which are numbered in C order."""

    def __init__(self, dataset: Any, file: File, name: str) -> None:
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype[Any] = np.dtype(dataset.dtype.str)  # without h5py's annotations
        self.chunk: tuple[int, ...] = dataset.chunks or (1, *self.shape[1:])
        self.grid = tuple(-(-n // step) for n, step in zip(self.shape, self.chunk, strict=True))
        self.is_remote = file.is_remote
        self._file = file
        self._key: str = dataset.name
        self._name = name

    @abstractmethod
    def read(self, numbers: NDArray[np.int64]) -> Generator[NDArray[Any], None, None]:
        """These chunks in turn. One at an edge may reach beyond the array."""

    def stamp(self) -> str:
        return digest(self._file.stamp(), self._key)

    def _corner(self, number: int) -> list[int]:
        place = np.unravel_index(number, self.grid)
        return [int(i) * step for i, step in zip(place, self.chunk, strict=True)]

    def _bad(self, number: int, problem: object) -> BadRowError:
        return BadRowError(
            f"The chunk at {self._corner(number)} of {self._name} is damaged ({problem}). Copy or "
            "write the file again."
        )


class _ThroughH5py(Chunks):
    def read(self, numbers: NDArray[np.int64]) -> Generator[NDArray[Any], None, None]:
        with open_hdf5(self._file, self._name) as root:
            dataset = root[self._key]
            for number in numbers.tolist():
                corner = zip(self._corner(number), self.chunk, strict=True)
                try:
                    chunk = dataset[tuple(slice(start, start + step) for start, step in corner)]
                except OSError as error:
                    if error.errno:  # the disk's fault, not the chunk's
                        raise
                    raise self._bad(number, error) from error
                yield chunk


class _Located(Chunks):
    def __init__(self, dataset: Any, file: File, name: str, filters: list[int]) -> None:
        super().__init__(dataset, file, name)
        self._files = FileSet.of([file])
        self._filters = filters
        self._fill = np.array(dataset.fillvalue, self.dtype)
        self._bytes = math.prod(self.chunk) * self.dtype.itemsize
        if math.prod(self.grid) < _WORTH_AN_INDEX:
            self._index = self._locate(dataset)
        else:
            self._index = stored_index(
                digest("chunks", self.stamp()), lambda: self._locate(dataset), str(file)
            )

    def read(self, numbers: NDArray[np.int64]) -> Generator[NDArray[Any], None, None]:
        places = self._index["numbers"].searchsorted(numbers)
        written = self._index["numbers"][places] == numbers
        packed = self._packed(places[written])
        masks = self._index["masks"][places].tolist()
        for number, is_written, mask in zip(numbers.tolist(), written.tolist(), masks, strict=True):
            if is_written:
                yield self._unpack(number, next(packed), mask)
            else:
                yield np.broadcast_to(self._fill, self.chunk)

    def _packed(self, places: NDArray[np.int64]) -> Iterator[memoryview]:
        offsets, sizes = self._index["offsets"][places], self._index["sizes"][places]
        step = max(1, _AT_ONCE // int(sizes.max(initial=1)))
        for i in range(0, len(places), step):
            some = slice(i, i + step)
            yield from self._files.read(np.zeros_like(sizes[some]), offsets[some], sizes[some])

    def _unpack(self, number: int, data: memoryview, mask: int) -> NDArray[Any]:
        applied = self._filters
        if mask:
            applied = [each for i, each in enumerate(applied) if not mask >> i & 1]
        if _GZIP in applied:
            if self._bytes > 1032 * len(data):  # the best that deflate can do
                raise self._bad(number, "it is too short")
            try:
                data = deflate.zlib_decompress(data, self._bytes)
            except deflate.DeflateError as error:
                raise self._bad(number, "it does not inflate") from error
        if len(data) != self._bytes:
            raise self._bad(number, f"it has {len(data):,} bytes, not {self._bytes:,}")
        if _SHUFFLE in applied and self.dtype.itemsize > 1:
            planes = np.frombuffer(data, np.uint8).reshape(self.dtype.itemsize, -1)
            data = np.stack(list(planes), axis=1).data
        return np.ndarray(self.chunk, self.dtype, data)

    def _locate(self, dataset: Any) -> Index:
        """The written chunks by rising number, and then a number that no chunk has."""
        found = array("q")

        def note(chunk: Any) -> None:
            found.extend((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))

        try:
            with progress(f"Indexing {self._name}"):
                dataset.id.chunk_iter(note)
            table = np.array(found, np.int64).reshape(-1, 3 + len(self.shape))
            numbers = np.ravel_multi_index(tuple((table[:, 3:] // self.chunk).T), self.grid)
        except H5PY_ERRORS as error:
            raise damaged(self._name, error) from error
        numbers, order = np.unique(numbers, return_index=True)
        offsets, sizes, masks = table[order, :3].T
        inside = (offsets > 0) & (sizes > 0) & (sizes <= self._file.size - offsets)
        if len(order) < len(table) or not inside.all():
            raise damaged(self._name, ValueError("its list of chunks is wrong"))
        return {
            "numbers": np.append(numbers, math.prod(self.grid)),
            "offsets": offsets.copy(),
            "sizes": sizes.copy(),
            "masks": np.append(masks, 0).astype(np.uint8),
        }
