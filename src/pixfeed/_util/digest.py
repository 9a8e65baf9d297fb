"""The one hash behind fingerprints, cache keys and random keys. Saved runs depend on it."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Part: TypeAlias = "str | int | float | bytes | NDArray[Any] | tuple[Part, ...] | None"


def digest(*parts: Part) -> str:
    """32 hex digits that are the same on any machine. Of an array, only the values are hashed."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            data = np.ascontiguousarray(part, part.dtype.newbyteorder("<")).tobytes()
        elif isinstance(part, tuple):
            data = digest(*part).encode()
        else:
            data = part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogatepass")
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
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
