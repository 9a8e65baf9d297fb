"""The chunks of an HDF5 dataset.

h5py holds a global lock during every call. So it is only used to locate gzip chunks, which threads
then read and inflate in parallel. No file stays open between reads.
"""

import contextlib
import math
import traceback
from abc import ABC, abstractmethod
from array import array
from collections.abc import Generator, Iterator
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._io.compressed import damaged
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.limits import MAX_ROW_BYTES
from pixfeed._util.progress import progress

# h5py maps the library's errors onto all of these.
H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, MemoryError)

_GZIP, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
_MAX_DEFLATE_RATIO = 1032  # the highest compression ratio that deflate can reach
_MAX_FILL_BYTES = 1 << 26  # fill values allowed in an array that is read whole
_MIN_CHUNKS_TO_INDEX = 1000  # chunks; fewer are located faster than an index is stored
_READ_BYTES = 16 << 20  # compressed bytes read at a time


@contextlib.contextmanager
def open_hdf5(file: File, name: str) -> Iterator[Any]:
    """The file's root group. It is read through a stream, so that HDF5 takes no file lock."""
    try:
        with file.open() as stream, _root(stream) as root:
            yield root
    except H5PY_ERRORS as error:
        raise damaged(name, error) from error


def _root(stream: object) -> Any:
    import h5py

    try:
        return h5py.File(stream, "r", rdcc_nbytes=0)
    except BaseException as error:
        # Its frames hold HDF5's handle on the stream, which crashes the exit if it outlives Python.
        traceback.clear_frames(error.__traceback__)
        raise


def read_whole(dataset: Any, file: File, name: str) -> NDArray[Any]:
    """All values of an open dataset, unless its shape is too large for `file` to hold."""
    _check_sizes(dataset, name)
    shape = dataset.shape or ()
    size = math.prod(shape) * max(dataset.dtype.itemsize, 8)
    if dataset.chunks:  # HDF5 takes kilobytes to keep track of each, written or not
        size = max(size, 8192 * math.prod(_grid(shape, dataset.chunks)))
    if size > _MAX_FILL_BYTES + _MAX_DEFLATE_RATIO * file.size:
        raise DataError(
            f"{name} has the shape {shape}, far more than its file can hold. Write the file again."
        )
    return np.asarray(dataset[()])


def chunks_of(dataset: Any, file: File, name: str) -> "Chunks":
    """The fastest reader for an open dataset of `file`. `name` is for messages."""
    import h5py

    _check_sizes(dataset, name)
    options = dataset.id.get_create_plist()
    pipeline = [options.get_filter(i) for i in range(options.get_nfilters())]
    filters = [number for number, *_ in pipeline]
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
    if filters[:1] == [_SHUFFLE] and pipeline[0][2] != (dataset.dtype.itemsize,):
        locatable = False  # it has shuffled units of another size
    if locatable and has_numpy_type(dataset) and filters in ([], [_GZIP], [_SHUFFLE, _GZIP]):
        return _DirectChunks(dataset, file, name, filters)
    return _H5pyChunks(dataset, file, name)


def has_numpy_type(dataset: Any) -> bool:
    """Whether the stored bytes are those of `dataset.dtype`, with no conversion by HDF5."""
    import h5py

    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _check_sizes(dataset: Any, name: str) -> None:
    """Unwritten chunks take no room, so a small file can claim any shape."""
    shape, itemsize = dataset.shape or (), dataset.dtype.itemsize
    if math.prod(filter(None, shape)) * itemsize >= 1 << 60:
        raise damaged(name, ValueError(f"its shape is {shape}"))
    if (size := math.prod(dataset.chunks or shape[1:]) * itemsize) > MAX_ROW_BYTES:
        raise DataError(
            f"{name} has chunks of {size:,} bytes, and the limit is {MAX_ROW_BYTES:,}. Write it "
            "with smaller chunks."
        )


def _grid(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // step) for side, step in zip(shape, chunk, strict=True))


def _fill_value(dataset: Any) -> Any:
    """What h5py gives for an unwritten chunk: zeros where HDF5 would leave the memory as it is."""
    import h5py

    options = dataset.id.get_create_plist()
    is_undefined = options.fill_value_defined() == h5py.h5d.FILL_VALUE_UNDEFINED
    is_unused = options.get_fill_time() == h5py.h5d.FILL_TIME_NEVER
    return 0 if is_undefined or is_unused else dataset.fillvalue


class Chunks(ABC):
    """An array cut into a grid of equal chunks, which are numbered in C order."""

    def __init__(self, dataset: Any, file: File, name: str) -> None:
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype[Any] = np.dtype(dataset.dtype.str)  # without h5py's annotations
        self.chunk: tuple[int, ...] = dataset.chunks or (1, *self.shape[1:])
        self.grid = _grid(self.shape, self.chunk)
        self.is_remote = file.is_remote
        self._file = file
        self._key: str = dataset.name
        self.name = name

    @abstractmethod
    def read(self, numbers: NDArray[np.int64]) -> Generator[NDArray[Any], None, None]:
        """These chunks in turn. One at an edge may reach beyond the array."""

    def source_version(self) -> str:
        return digest(self._file.source_version(), self._key)

    def _corner(self, number: int) -> list[int]:
        place = np.unravel_index(number, self.grid)
        return [int(i) * step for i, step in zip(place, self.chunk, strict=True)]

    def _bad(self, number: int, problem: object) -> BadRowError:
        return BadRowError(
            f"The chunk at {self._corner(number)} of {self.name} is damaged ({problem}). Copy or "
            "write the file again."
        )


class _H5pyChunks(Chunks):
    """Reads any dataset, under h5py's lock."""

    def read(self, numbers: NDArray[np.int64]) -> Generator[NDArray[Any], None, None]:
        with open_hdf5(self._file, self.name) as root:
            dataset = root[self._key]
            for number in numbers.tolist():
                corner = zip(self._corner(number), self.chunk, strict=True)
                try:
                    chunk = dataset[tuple(slice(start, start + step) for start, step in corner)]
                except OSError as error:
                    if error.errno:  # an I/O error, not a damaged chunk
                        raise
                    raise self._bad(number, error) from error
                yield chunk


class _DirectChunks(_H5pyChunks):
    """Reads raw or gzip chunks straight from the file."""

    def __init__(self, dataset: Any, file: File, name: str, filters: list[int]) -> None:
        super().__init__(dataset, file, name)
        self._files = FileSet.of([file])
        self._filters = filters
        self._fill = np.array(_fill_value(dataset), self.dtype)
        self._bytes = math.prod(self.chunk) * self.dtype.itemsize
        if math.prod(self.grid) < _MIN_CHUNKS_TO_INDEX:
            self._index = self._locate(dataset)
        else:
            self._index = stored_index(
                digest("chunks", self.source_version()), lambda: self._locate(dataset), str(file)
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
        step = max(1, _READ_BYTES // int(sizes.max(initial=1)))
        for i in range(0, len(places), step):
            some = slice(i, i + step)
            yield from self._files.read(np.zeros_like(sizes[some]), offsets[some], sizes[some])

    def _unpack(self, number: int, data: memoryview, mask: int) -> NDArray[Any]:
        applied = self._filters
        if mask:
            applied = [each for i, each in enumerate(applied) if not mask >> i & 1]
        if _GZIP in applied:
            if self._bytes > _MAX_DEFLATE_RATIO * len(data):
                raise self._bad(number, "it is too short")
            try:
                data = deflate.zlib_decompress(data, self._bytes)
            except deflate.DeflateError as error:
                if len(data) == self._bytes and self._is_at_an_edge(number):
                    # A dataset may leave these unfiltered, by an option that only HDF5 can see.
                    [chunk] = super().read(np.array([number]))
                    unfiltered = np.ndarray(self.chunk, self.dtype, data)
                    if unfiltered[tuple(map(slice, chunk.shape))].tobytes() == chunk.tobytes():
                        return unfiltered
                raise self._bad(number, "it does not inflate") from error
        if len(data) != self._bytes:
            raise self._bad(number, f"it has {len(data):,} bytes, not {self._bytes:,}")
        if _SHUFFLE in applied and self.dtype.itemsize > 1:
            planes = np.frombuffer(data, np.uint8).reshape(self.dtype.itemsize, -1)
            data = np.stack(list(planes), axis=1).data
        return np.ndarray(self.chunk, self.dtype, data)

    def _is_at_an_edge(self, number: int) -> bool:
        return bool((np.add(self._corner(number), self.chunk) > self.shape).any())

    def _locate(self, dataset: Any) -> Index:
        """The written chunks sorted by number, followed by a sentinel for `searchsorted`."""
        found, width = array("q"), 3 + len(self.shape)

        def add(chunk: Any) -> None:
            if len(found) > width * self._file.size:  # a damaged B-tree can repeat its nodes
                raise ValueError("its list of chunks has no end")
            found.extend((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))

        try:
            with progress(f"Indexing {self.name}"):
                dataset.id.chunk_iter(add)
            table = np.array(found, np.int64).reshape(-1, width)
            numbers = np.ravel_multi_index(tuple((table[:, 3:] // self.chunk).T), self.grid)
        except H5PY_ERRORS as error:
            raise damaged(self.name, error) from error
        offsets, sizes, masks = table[:, :3].T
        inside = (offsets > 0) & (sizes > 0) & (sizes <= self._file.size - offsets)
        if not inside.all() or (np.diff(numbers) <= 0).any():  # every kind of index is sorted
            raise damaged(self.name, ValueError("its list of chunks is wrong"))
        return {
            "numbers": np.append(numbers, math.prod(self.grid)),
            "offsets": offsets.copy(),
            "sizes": sizes.copy(),
            "masks": np.append(masks, 0).astype(np.uint8),
        }
