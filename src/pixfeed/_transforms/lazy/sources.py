"""Where the values of a LazyBatch are stored."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.edits import Edits
from pixfeed._kernels.gather import WORTH_A_KERNEL, gather, gather_offsets
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.threads import ordered_map

Array = NDArray[Any]
Sizes = NDArray[np.int64]  # a (height, width) for each row
Namer = Callable[[int], str]

_LARGE_ROW = 1 << 17  # bytes from which copying a row costs more than a call of its own
_STACK = 1 << 20  # bytes that stay in the CPU's cache
_CHUNKED_STACK = 1 << 26  # larger, where every read unpacks whole chunks
REMOTE_THREADS = 32


class Request(NamedTuple):
    """What the executor needs of a source."""

    rows: Rows
    frames: Rows | None = None  # (rows, T): which frames of each row
    boxes: Rows | None = None  # (rows, 4): left, top, right and bottom

    def take(self, places: Rows) -> "Request":
        frames, boxes = (None if each is None else each[places] for each in self[1:])
        return Request(self.rows[places], frames, boxes)


class ShapeError(Exception):
    """A row does not fit the array that it is read into."""

    def __init__(self, row: int, shape: tuple[int, ...]) -> None:
        self.row, self.shape = row, shape


def row_number(row: int) -> str:
    return f"row {row}"


class Source(ABC):
    """Numbered rows of one dtype. Any number of threads may read it at once."""

    rows_per_chunk = 1  # how many neighbouring rows cost no more to read than one
    is_remote = False
    skips_frames = False  # whether a few frames of a row cost less than all
    is_video = False  # whether a small file may stand for any number of frames
    skips_pixels = False  # whether a window of a row costs less than the whole

    def __init__(self, shape: tuple[Any, ...], dtype: np.dtype[Any], name: Namer) -> None:
        self.shape = shape  # of a row, with None for a side that varies
        self.dtype = dtype
        self.name = name  # of a row, for messages

    @abstractmethod
    def read_into(self, rows: Rows, out: Array) -> None:
        """Fills the contiguous `out` with whole rows. It raises BadRowError or ShapeError."""

    def sizes(self, rows: Rows) -> Sizes:
        return np.full((len(rows), 2), self.shape[-3:-1], np.int64)

    def lengths(self, rows: Rows) -> Rows:
        """How many frames each of these clips has."""
        return np.full(len(rows), self.shape[-4], np.int64)

    def stacks(self, request: Request) -> Iterator[Array]:
        """The requested pixels in order, with neighbours of one shape perhaps in one array.

        The next array may overwrite a writeable one. A source that can skip the frames or pixels
        that are not requested overrides this.
        """
        stacks = self._whole_stacks(request.rows)
        if request.frames is None and request.boxes is None:
            return stacks
        return stacked(_requested_parts(stacks, request), self.dtype)

    def read_edited(self, request: Request, edits: Edits) -> None:
        """Makes the edits of the requested rows, which may raise MisfitError."""
        done = 0
        for stack in self.stacks(request):
            edits.take(slice(done, done + len(stack))).apply([stack])
            done += len(stack)

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        """A source whose rows vary in size overrides this."""
        size = max(math.prod(self.shape) * self.dtype.itemsize, 1)
        count = max((_STACK if self.rows_per_chunk == 1 else _CHUNKED_STACK) // size, 1)
        buffer = np.empty((min(len(rows), count), *self.shape), self.dtype)
        for start in range(0, len(rows), count):
            some = rows[start : start + count]
            self.read_into(some, buffer[: len(some)])
            yield buffer[: len(some)]


class ArrayRows(Source):
    """The rows of arrays in memory or mapped files, end to end. See `share_layout`."""

    def __init__(self, arrays: Sequence[Array], name: Namer = row_number) -> None:
        super().__init__(arrays[0].shape[1:], arrays[0].dtype, name)
        self.arrays = arrays
        if len(arrays) > 1:
            self._starts = np.cumsum([0, *map(len, arrays)], dtype=np.int64)
            self._addresses = np.array([array.ctypes.data for array in arrays], np.int64)
            self._strides = np.array([array.strides[0] for array in arrays], np.int64)

    @staticmethod
    def share_layout(arrays: Sequence[Array]) -> bool:
        """Whether these can make one source: each has rows, and all rows are laid out alike."""
        layouts = {(array.shape[1:], array.strides[1:], array.dtype) for array in arrays}
        return len(layouts) == 1 and all(array.size for array in arrays)

    def offsets(self, rows: Rows) -> Rows:
        """How many bytes after the first row each of these starts."""
        if len(self.arrays) == 1:
            return rows * self.arrays[0].strides[0]
        numbers, within = locate(self._starts, rows)
        offsets: Rows = self._addresses[numbers] - self._addresses[0]
        return offsets + within * self._strides[numbers]

    def read_into(self, rows: Rows, out: Array) -> None:
        first = self.arrays[0]
        if len(self.arrays) == 1:
            gather(first, rows, out)
        elif out.nbytes >= WORTH_A_KERNEL and first[:1].flags.c_contiguous:
            gather_offsets(first, self.offsets(rows), out)
        else:
            numbers, within = locate(self._starts, rows)
            for number, places in grouped(numbers):
                out[places] = self.arrays[number][within[places]]

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        if len(self.arrays) > 1 or self.arrays[0][:1].nbytes < _LARGE_ROW:
            return super()._whole_stacks(rows)
        return (self.arrays[0][row : row + 1] for row in rows.tolist())


class RaggedArrays(Source):
    """An array for each row, of its own height, width and number of frames."""

    def __init__(self, arrays: Sequence[Array], name: Namer) -> None:
        *frames, _, _, channels = common_shape(array.shape for array in arrays)
        super().__init__((*frames, None, None, channels), arrays[0].dtype, name)
        self._arrays = arrays

    def sizes(self, rows: Rows) -> Sizes:
        return np.array([self._arrays[row].shape[-3:-1] for row in rows.tolist()], np.int64)

    def lengths(self, rows: Rows) -> Rows:
        return np.array([len(self._arrays[row]) for row in rows.tolist()], np.int64)

    def read_into(self, rows: Rows, out: Array) -> None:
        fill(out, (self._arrays[row][np.newaxis] for row in rows.tolist()), rows)

    def stacks(self, request: Request) -> Iterator[Array]:
        whole = (self._arrays[row][np.newaxis] for row in request.rows.tolist())
        return stacked(_requested_parts(whole, request), self.dtype)

    def read_edited(self, request: Request, edits: Edits) -> None:
        if request.frames is not None:
            return super().read_edited(request, edits)
        return edits.apply([self._arrays[row][np.newaxis] for row in request.rows.tolist()])


class Reader(Source):
    """Rows of one shape that a function writes into a buffer."""

    def __init__(
        self,
        read_into: Callable[[Rows, Array], None],
        spec: FieldSpec,
        name: Namer,
        rows_per_chunk: int = 1,
        is_remote: bool = False,
    ) -> None:
        super().__init__(spec.shape, spec.dtype, name)
        self.rows_per_chunk, self.is_remote = rows_per_chunk, is_remote
        self._read_into = read_into

    def read_into(self, rows: Rows, out: Array) -> None:
        self._read_into(rows, out)


class Interleaved(Source):
    """Its row i is the row `rows[i]` of `sources[numbers[i]]`, converted to `dtype`."""

    def __init__(
        self,
        sources: Sequence[Source],
        numbers: Rows,
        rows: Rows,
        dtype: np.dtype[Any],
        name: Namer,
    ) -> None:
        super().__init__(common_shape(source.shape for source in sources), dtype, name)
        self.rows_per_chunk = max(source.rows_per_chunk for source in sources)
        self.is_remote = any(source.is_remote for source in sources)
        self.skips_frames = any(source.skips_frames for source in sources)
        self.is_video = any(source.is_video for source in sources)
        self.skips_pixels = any(source.skips_pixels for source in sources)
        self._sources, self._numbers, self._rows = sources, numbers, rows

    def sizes(self, rows: Rows) -> Sizes:
        sizes = np.empty((len(rows), 2), np.int64)
        for source, places in self._split(rows):
            sizes[places] = source.sizes(self._rows[rows[places]])
        return sizes

    def lengths(self, rows: Rows) -> Rows:
        lengths = np.empty(len(rows), np.int64)
        for source, places in self._split(rows):
            lengths[places] = source.lengths(self._rows[rows[places]])
        return lengths

    def read_into(self, rows: Rows, out: Array) -> None:
        def read(part: tuple[Source, Rows]) -> None:
            source, places = part
            wanted = self._rows[rows[places]]
            if None not in source.shape and source.shape != out.shape[1:]:
                raise ShapeError(int(rows[places[0]]), source.shape)
            in_place = places[-1] - places[0] < len(places) and source.dtype == out.dtype
            target = out[places[0] : places[0] + len(places)]
            target = target if in_place else np.empty(target.shape, source.dtype)
            try:
                source.read_into(wanted, target)
            except ShapeError as error:
                raise ShapeError(int(rows[places[wanted == error.row][0]]), error.shape) from None
            if not in_place:
                out[places] = target

        self._for_each(read, self._split(rows))

    def read_edited(self, request: Request, edits: Edits) -> None:
        def read(part: tuple[Source, Rows]) -> None:
            source, places = part
            own = request.take(places)
            if source.dtype == self.dtype:
                source.read_edited(own._replace(rows=self._rows[own.rows]), edits.take(places))
            else:
                Source.read_edited(self, own, edits.take(places))

        self._for_each(read, self._split(request.rows))

    def stacks(self, request: Request) -> Iterator[Array]:
        if None not in self.shape and not self.skips_frames:
            return super().stacks(request)
        streams: dict[int, Iterator[Array]] = {}
        for source, places in self._split(request.rows):
            part = request.take(places)
            stacks = source.stacks(part._replace(rows=self._rows[part.rows]))
            streams |= dict.fromkeys(places.tolist(), itertools.chain.from_iterable(stacks))
        rows = (next(streams[place]) for place in range(len(request.rows)))
        return stacked((row.astype(self.dtype, copy=False) for row in rows), self.dtype)

    def _for_each(self, read: Callable[[Any], None], parts: list[tuple[Source, Rows]]) -> None:
        threads = min(len(parts), REMOTE_THREADS) if self.is_remote and len(parts) > 1 else 0
        for _ in ordered_map(read, parts, threads):
            pass

    def _split(self, rows: Rows) -> list[tuple[Source, Rows]]:
        return [(self._sources[n], places) for n, places in grouped(self._numbers[rows])]


def common_shape(shapes: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """With None where the shapes differ. If the height or the width varies, both count as such."""
    shape = [sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=True)]
    if len(shape) >= 3 and None in shape[-3:-1]:
        shape[-3:-1] = None, None
    return tuple(shape)


def locate(starts: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """For parts that begin at `starts`: the part of each row, and its number within that."""
    numbers = starts.searchsorted(rows, "right") - 1
    return numbers, rows - starts[numbers]


def grouped(numbers: Rows) -> Iterator[tuple[int, Rows]]:
    """Each distinct number, with the places where it stands, both in rising order."""
    order = numbers.argsort(kind="stable")
    ranked = numbers[order]
    firsts = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist()][: len(order)]
    distinct, bounds = ranked[firsts], [*firsts, len(order)]
    return ((n, order[bounds[i] : bounds[i + 1]]) for i, n in enumerate(distinct.tolist()))


def fill(out: Array, stacks: Iterable[Array], rows: Rows) -> None:
    """Copies the stacks, which hold these rows, into `out`."""
    done = 0
    for stack in stacks:
        if stack.shape[1:] != out.shape[1:]:
            raise ShapeError(int(rows[done]), stack.shape[1:])
        out[done : done + len(stack)] = stack
        done += len(stack)


def stacked(rows: Iterable[Array], dtype: np.dtype[Any]) -> Iterator[Array]:
    """Stacks runs of small rows of one shape, so that one call can work on many."""
    memory = np.empty(_STACK // dtype.itemsize, dtype)
    stack, count = memory, 0
    for row in rows:
        if count and (count == len(stack) or row.shape != stack.shape[1:]):
            yield stack[:count]
            count = 0
        if not 0 < row.nbytes < _LARGE_ROW:
            yield row[np.newaxis]
            continue
        if not count:
            stack = np.ndarray((_STACK // row.nbytes, *row.shape), dtype, memory)
        stack[count] = row
        count += 1
    if count:
        yield stack[:count]


def _requested_parts(stacks: Iterable[Array], request: Request) -> Iterator[Array]:
    boxes = None if request.boxes is None else request.boxes.tolist()
    for i, row in enumerate(itertools.chain.from_iterable(stacks)):
        if boxes is not None:
            left, top, right, bottom = boxes[i]
            row = row[..., top:bottom, left:right, :]
        yield row if request.frames is None else row[request.frames[i]]
