"""The one hash behind fingerprints, cache keys and random keys. Saved runs depend on it."""

import contextvars
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Part: TypeAlias = "str | int | float | bytes | NDArray[Any] | Chunks | tuple[Part, ...] | None"

_ROWS_AT_ONCE = 1 << 15  # of a vector, which may be mapped and too large to copy


@dataclass(frozen=True)
class Chunks:
    """It is hashed as its bytes would be, which are never in memory together."""

    size: int
    chunks: Iterable[bytes]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Chunks":
        dtype, step = array.dtype.newbyteorder("<"), _ROWS_AT_ONCE
        if array.ndim != 1:
            return cls(array.nbytes, [np.asarray(array, dtype).tobytes()])
        parts = (array[start : start + step] for start in range(0, len(array), step))
        return cls(array.nbytes, (np.asarray(part, dtype).tobytes() for part in parts))


# While this is set, data that has two fingerprints gives the other one, which may be slow.
OTHER_FINGERPRINTS = contextvars.ContextVar("other_fingerprints", default=False)


def digest(*parts: Part) -> str:
    """32 hex digits that are the same on any machine. Of an array, only the values are hashed."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = Chunks.of(part)
        elif isinstance(part, tuple):
            part = digest(*part)
        if isinstance(part, Chunks):
            size, chunks = part.size, part.chunks
        else:
            data = part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogatepass")
            size, chunks = len(data), [data]
        hasher.update(size.to_bytes(8, "little"))
        for chunk in chunks:
            hasher.update(chunk)
    return hasher.hexdigest()[:32]


def evenly_spaced(length: int, count: int) -> NDArray[np.int64]:
    """Up to `count` evenly spaced indices in range(length), including the first and the last."""
    count = min(count, length)
    return np.array([i * (length - 1) // max(count - 1, 1) for i in range(count)], np.int64)


def cached_fingerprint(fingerprint: Callable[[Any], str]) -> Callable[[Any], str]:
    """Computes a `fingerprint` method only once, since it may read remote bytes."""

    def method(self: Any) -> str:
        if "_fingerprint" not in vars(self):
            self._fingerprint = fingerprint(self)
        return str(self._fingerprint)

    return method
