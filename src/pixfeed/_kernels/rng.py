"""Random draws as pure functions of a key and a position."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixfeed._kernels import normal, philox
from pixfeed._util.digest import digest

Shape = int | tuple[int, ...]
Stream = tuple[int, int, NDArray[np.int64]]  # key, call, positions

_WORTH_RELEASING_THE_GIL = 1 << 14  # draws


def derive_key(seed: int, purpose: str, count: int = 0) -> int:
    """64 bits for one use of a seed. They are hashed, so neighbouring seeds share nothing."""
    return int(digest(seed, purpose, count)[:16], 16)


class Rng:
    """Random draws for one transform and one batch. The Loader makes it.

    Every draw has the batch as its first axis. A sample's values depend only on the seed, its
    position, the transform and the number of the call, so they are the same in any batch.

    >>> def brighten(batch, rng):
    ...     gain = 1 + 0.2 * rng.uniform()
    ...     batch["image"] *= gain[:, None, None, None]
    ...     return batch
    >>> loader = pf.Loader(data, 8, transforms=[pf.Normalize(range=(0, 1)), brighten])
    >>> def draw(batch, rng):
    ...     return batch | {"z": rng.normal(16), "k": rng.integers(10), "at": rng.position}
    >>> batch = pf.Loader(data, 3, transforms=[draw]).at(200)
    >>> batch["z"].shape, batch["k"].shape, batch["at"]
    ((3, 16), (3,), array([200, 201, 202]))

    Attributes:
        position: Each sample's position in the run, as int64. It is negative for padding.
    """

    __slots__ = ("_calls", "_key", "_specs", "position")

    def __init__(self, key: int, position: NDArray[np.int64], specs: Mapping[str, Any]) -> None:
        self.position = position
        self._specs = specs  # for a built-in that a user's transform calls with a dict of its own
        self._key = key
        self._calls = 0

    def uniform(self, shape: Shape = ()) -> NDArray[np.float32]:
        """float32 in [0, 1), of shape (batch, *shape)."""
        out = np.empty(self._batched(shape), np.float32)
        many = out.size >= max(_WORTH_RELEASING_THE_GIL, 8 * len(out))
        fill = philox.fill_many_uniform if many else philox.fill_uniform
        fill(*self._next_stream(), out.reshape(len(out), -1))
        return out

    def integers(self, high: ArrayLike, *, shape: Shape = ()) -> NDArray[np.int64]:
        """int64 in [0, high), of shape (batch, *shape). `high` is one number, or one a sample."""
        given, highs = np.asarray(high), np.empty(len(self.position), np.int64)
        if given.dtype.kind not in "iu" or given.shape not in ((), highs.shape):
            raise TypeError(f"high must be a whole number, or one for each sample, not {high!r}.")
        highs[:] = given
        if highs.min() < 1:
            raise ValueError(f"high must be at least 1 and below 2**63, not {high!r}.")
        out = np.empty(self._batched(shape), np.int64)
        philox.fill_integers(*self._next_stream(), highs, out.reshape(len(out), -1))
        return out

    def normal(self, shape: Shape = ()) -> NDArray[np.float32]:
        """Standard normal float32, of shape (batch, *shape)."""
        out = np.empty(self._batched(shape), np.float32)
        normal.fill_normal(*self._next_stream(), out.reshape(len(out), -1))
        return out

    def _batched(self, shape: Shape) -> tuple[int, ...]:
        if isinstance(shape, int | np.integer):
            return len(self.position), shape
        return len(self.position), *shape

    def _next_stream(self) -> Stream:
        self._calls += 1
        return self._key, self._calls - 1, self.position
