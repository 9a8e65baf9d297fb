"""TFRecord shards, read in order or at random. Every record that is read is verified."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.compressed import expanded
from pixfeed._io.files import ByteRanges, File, FileSet
from pixfeed._io.packed import Spans, Strings
from pixfeed._kernels.tfrecord import (
    BYTES,
    COUNT,
    DAMAGED,
    FLOATS,
    FRAMING,
    INTS,
    KIND,
    MALFORMED,
    START,
    STOP,
    TOO_MANY_FEATURES,
    VALID,
    frame_records,
    parse_examples,
    read_numbers,
)
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.limits import MAX_FEATURES, MAX_ROW_BYTES

_EMPTY_STREAM = 32  # the most bytes that an empty zlib stream takes
_REMEDY = "Write or copy the file again."
_PROBLEMS = {
    DAMAGED: "its checksum is wrong",
    MALFORMED: "it is not a tf.train.Example",
    TOO_MANY_FEATURES: f"it has more than {MAX_FEATURES:,} features",
}


def is_empty(head: bytes) -> bool:
    """Whether a file holds nothing. An empty zlib stream is too short for `expanded` to detect."""
    try:
        return not head or (len(head) <= _EMPTY_STREAM and not zlib.decompress(head))
    except zlib.error:
        return False


class Examples:
    """The features named by `keys` in each record. Check `states` before using a record's."""

    def __init__(
        self, records: Spans, keys: Sequence[str], spare: int = 0, *, verify_all: bool = True
    ) -> None:
        self.keys, self._buffer, packed = tuple(keys), records.buffer, Strings.of(keys)
        self.states = np.empty(len(records), np.uint8)
        self._found = np.zeros((len(records), max(len(keys) + spare, 1), 4), np.int64)
        parse_examples(
            *(records.buffer, records.starts, records.stops),
            *(packed.buffer, packed.bounds, MAX_FEATURES, verify_all, self.states, self._found),
        )

    @classmethod
    def with_all_keys(cls, records: Spans) -> "Examples":
        """Parses all keys, sorted: MAX_FEATURES + 1 at most. It is meant for a few records."""
        listed = cls(records, [], spare=MAX_FEATURES)
        found = listed._found[listed.states == VALID]
        found = found[found[:, :, COUNT] > 0]
        spans = Spans(records.buffer, found[:, START], found[:, STOP])
        keys = sorted({str(each, "utf-8", "surrogateescape") for each in spans})
        return cls(records, keys[: MAX_FEATURES + 1])

    def __len__(self) -> int:
        return len(self.states)

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        """Forgets all other records."""
        self.states, self._found = self.states[chosen], self._found[chosen]

    def kinds(self, key: str) -> NDArray[np.int64]:
        return self._of(key)[:, KIND]

    def counts(self, key: str) -> NDArray[np.int64]:
        return self._of(key)[:, COUNT]

    def strings(self, key: str) -> Spans:
        """Each record's string. The feature must be a single string, or absent."""
        found = self._of(key)
        return Spans(self._buffer, found[:, START].copy(), found[:, STOP].copy())

    def numbers(self, key: str) -> NDArray[Any]:
        """The numbers of all records end to end, which must be of one kind: int64 or float32."""
        found = self._of(key)
        numbers = np.empty(found[:, COUNT].sum(), np.int64)
        read_numbers(self._buffer, found, numbers)
        if (found[:, KIND] == FLOATS).any():
            return numbers.astype(np.uint32).view(np.float32)
        return numbers

    def _of(self, key: str) -> NDArray[np.int64]:
        return self._found[:, self.keys.index(key)]


@dataclass(frozen=True, eq=False)
class Shards:
    """Files of records. A position counts their bytes end to end, after any expansion."""

    sources: FileSet
    contents: FileSet
    starts: NDArray[np.int64]  # each file's position, and then the end of the last

    @classmethod
    def of(cls, sources: FileSet) -> Self:
        contents = FileSet.of(map(_content, sources))
        return cls(sources, contents, np.concatenate([[0], np.cumsum(contents.sizes)]))

    def blocks(self, size: int) -> Iterator[tuple[int, Spans]]:
        """All records, about `size` bytes at a time, with the position of their buffer."""
        for file, start in zip(self.contents, self.starts.tolist(), strict=False):
            offset, wanted = 0, size
            while offset < file.size:
                records, needed = _frame(file.read(offset, wanted))
                if len(records):
                    yield start + offset, records
                    offset += int(records.stops[-1])
                if needed < 0 or offset < file.size < offset + needed:
                    problem = "has a damaged header" if needed < 0 else "is cut off"
                    raise DataError(
                        f"Cannot read {self.place(start + offset)} or any after it: it {problem}. "
                        "Download, copy or write the file again."
                    )
                if needed > MAX_ROW_BYTES:
                    raise DataError(
                        f"Cannot read {self.place(start + offset)}: it has {needed:,} bytes, and "
                        f"the limit is {MAX_ROW_BYTES:,}. Write smaller records."
                    )
                wanted = max(size, needed)

    def file_at(self, positions: Any) -> Any:
        return np.searchsorted(self.starts, positions, "right") - 1

    def place(self, position: int) -> str:
        """Where a user finds the record at this position."""
        number = self.file_at(position)
        source = self.sources[number]
        note = "" if source.path == self.contents[number].path else " (once expanded)"
        return f"the record at offset {position - self.starts[number]} of {source}{note}"

    def fault(self, position: int, state: int) -> str:
        """Where a bad record is, and what is wrong with it."""
        return f"{self.place(position)}: {_PROBLEMS[state]}"


class Feature(ByteRows):
    """One feature of every record: its string, or its list of numbers converted to `dtype`.

    `bounds` has each record's position, and then the end of the last. `states` are what a scan
    found. A read parses only this feature, but damage to any other makes the row bad too.
    """

    def __init__(
        self,
        shards: Shards,
        bounds: NDArray[np.int64],
        key: str,
        kind: int = BYTES,
        dtype: DTypeLike = np.uint8,
        states: NDArray[np.uint8] | None = None,
    ) -> None:
        self._shards = shards
        self._bounds = bounds
        self._key = key
        self._kind = kind
        self._dtype = np.dtype(dtype)
        self._states = states if states is not None and states.any() else None

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, rows: NDArray[np.int64]) -> Spans:
        key, starts = self._key, self._bounds[rows]
        records = self.byte_ranges(rows)[0].read()
        examples = Examples(records, [key], verify_all=False)
        states = examples.states
        if self._states is not None:
            states = np.maximum(states, self._states[rows])
        if states.any():
            i = np.flatnonzero(states)[0]
            fault = self._shards.fault(starts[i], states[i])
            raise BadRowError(f"Cannot read {fault}. {_REMEDY}")
        counts, other = examples.counts(key), examples.kinds(key) != self._kind
        if self._kind == BYTES:
            self._raise_if(rows, other | (counts != 1), "it is missing, or is not one string")
            return examples.strings(key)
        self._raise_if(rows, other, "it is missing, or is another kind of list")
        parsed = examples.numbers(key)
        numbers = parsed.astype(self._dtype)
        if self._kind == INTS and (lost := numbers != parsed).any():
            self._raise_if(np.repeat(rows, counts), lost, f"its values do not fit {self._dtype}")
        sizes = counts * numbers.itemsize
        stops = np.cumsum(sizes)
        return Spans(numbers.view(np.uint8), stops - sizes, stops)

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        starts = self._bounds[rows]
        return [self._ranges(starts, self._bounds[rows + 1] - starts)]

    def name(self, row: int) -> str:
        return f"{self._key!r} in {self._shards.place(self._bounds[row])}"

    @cached_fingerprint
    def fingerprint(self) -> str:
        ends = self._bounds[evenly_spaced(len(self), 16) + 1]
        checksums = self._ranges(ends - 4, np.full_like(ends, 4)).read()  # each of a whole record
        return digest(self._key, self._bounds, *map(bytes, checksums))

    def source_version(self) -> str:
        return self._shards.sources.source_version()

    def _ranges(self, positions: NDArray[np.int64], sizes: NDArray[np.int64]) -> ByteRanges:
        which = self._shards.file_at(positions)
        return ByteRanges(
            self._shards.contents, which, positions - self._shards.starts[which], sizes
        )

    def _raise_if(self, rows: NDArray[np.int64], bad: NDArray[np.bool_], problem: str) -> None:
        if bad.any():
            raise BadRowError(f"Cannot read {self.name(rows[bad][0])}: {problem}. {_REMEDY}")


def _frame(data: bytes) -> tuple[Spans, int]:
    buffer, bounds = np.frombuffer(data, np.uint8), np.empty(len(data) // FRAMING + 1, np.int64)
    count, needed = frame_records(buffer, bounds)
    return Spans(buffer, bounds[:count], bounds[1 : count + 1]), needed


def _content(file: File) -> File:
    if file.size <= _EMPTY_STREAM and is_empty(file.read(0, file.size)):
        return replace(file, size=0)
    return expanded(file)
