"""Many strings in one buffer, with no Python object for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Spans:
    """Byte strings: the i-th is `buffer[starts[i] : stops[i]]`."""

    buffer: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def allocate(cls, sizes: NDArray[np.int64]) -> Self:
        """Room for strings of these sizes, end to end."""
        stops = np.cumsum(sizes, dtype=np.int64)
        return cls(np.empty(stops[-1] if len(stops) else 0, np.uint8), stops - sizes, stops)

    @classmethod
    def of(cls, items: Iterable[bytes]) -> Self:
        """A copy of these strings."""
        items = list(items)
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        stops = np.cumsum(sizes)
        return cls(np.frombuffer(b"".join(items), np.uint8), stops - sizes, stops)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        sizes, counts = [len(part.buffer) for part in parts], [len(part) for part in parts]
        shifts = np.repeat(np.cumsum(sizes) - sizes, counts)
        return cls(
            np.concatenate([part.buffer for part in parts]),
            np.concatenate([part.starts for part in parts]) + shifts,
            np.concatenate([part.stops for part in parts]) + shifts,
        )

    def take(self, rows: NDArray[np.int64]) -> Self:
        """They share the buffer."""
        return type(self)(self.buffer, self.starts[rows], self.stops[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, i: int) -> memoryview:
        return self.buffer.data[self.starts[i] : self.stops[i]]

    def __iter__(self) -> Iterator[memoryview]:
        data = self.buffer.data
        return (data[a:b] for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Strings:
    """Text, such as names or captions, as UTF-8 end to end."""

    buffer: NDArray[np.uint8]
    bounds: NDArray[np.int64]  # one more than there are strings

    @classmethod
    def of(cls, items: Iterable[str]) -> Self:
        spans = Spans.of(item.encode("utf-8", "surrogateescape") for item in items)
        return cls(spans.buffer, np.concatenate([np.zeros(1, np.int64), spans.stops]))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        sizes = np.concatenate([np.zeros(1, np.int64), *(np.diff(part.bounds) for part in parts)])
        return cls(np.concatenate([part.buffer for part in parts]), np.cumsum(sizes))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, i: int) -> str:
        return str(
            self.buffer.data[self.bounds[i] : self.bounds[i + 1]], "utf-8", "surrogateescape"
        )

    def __iter__(self) -> Iterator[str]:
        spans = Spans(self.buffer, self.bounds[:-1], self.bounds[1:])
        return (str(each, "utf-8", "surrogateescape") for each in spans)

    def take(self, rows: NDArray[np.int64]) -> Self:
        starts, sizes = self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows]
        bounds = np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes)])
        places = np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])
        return type(self)(self.buffer[places], bounds)
