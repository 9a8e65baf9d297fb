"""Collects the chunks of several arrays on the disk, so that they can be written one by one."""

import math
import os
import tempfile
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.index import Arrays, Index


class Spooled(NamedTuple):
    """An array in a temporary file."""

    spool: "Spool"
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        self.spool.file.seek(self.offset)
        data = self.spool.file.read(math.prod(self.shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(self.shape)


class Spool:
    """It lies in the cache folder if it can, since /tmp may be small, or be memory."""

    def __init__(self) -> None:
        folder = cache_folder() if os.access(cache_folder(), os.W_OK) else None
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)  # once no chunk refers to it
        self._chunks: dict[str, list[Spooled]] = {}
        self._last_bounds: dict[str, int] = {}

    def put(self, array: NDArray[Any]) -> Spooled:
        offset = self.file.seek(0, os.SEEK_END)
        self.file.write(array.tobytes())
        return Spooled(self, offset, array.dtype, array.shape)

    def extend(self, index: Index) -> None:
        """Adds to the end of the arrays of these names. Those of `pack_strings` stay valid."""
        for name, array in index.items():
            if name.endswith("/bounds"):
                if name in self._last_bounds:
                    array = array[1:] + self._last_bounds[name]
                self._last_bounds[name] = array[-1] if len(array) else self._last_bounds[name]
            self._chunks.setdefault(name, []).append(self.put(array))

    def arrays(self) -> Arrays:
        """All that `extend` was given. It can be called once."""
        chunks, self._chunks = self._chunks, {}
        return {name: map(Spooled.read, each) for name, each in chunks.items()}
