"""Memory for batches. Reusing it is about twice as fast as having the system map it afresh."""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

_MIN_POOLED_SIZE = 1 << 16  # bytes; below this, malloc reuses memory by itself
_CACHE_LINE, _HUGE_PAGE = 64, 1 << 21


def ordinary_memory(size: int) -> memoryview:
    """Pageable memory, aligned so that JAX and TensorFlow can use it without a copy."""
    # Whole huge pages, which NumPy asks Linux for, make writing a batch a tenth faster.
    alignment = _HUGE_PAGE if 2 * size >= _HUGE_PAGE else _CACHE_LINE
    raw = np.empty(size + -size % alignment + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw.data[start : start + size]


class _Buffer:
    __slots__ = ("lease", "memory")

    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self.lease: Callable[[], object] = lambda: None


class BufferPool:
    """Lends out arrays, and reuses the memory of one only when no view of it is left."""

    def __init__(self, limit: int, memory: Callable[[int], memoryview] = ordinary_memory) -> None:
        self._limit = limit
        self._memory = memory
        self._buffers: list[_Buffer] = []
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _MIN_POOLED_SIZE or dtype.hasobject:
            return np.empty(shape, dtype)
        with self._lock:
            buffer = self._free_buffer(size)
            # This array is the base of every view, so it lives while any view or tensor does.
            lease = np.frombuffer(buffer.memory, dtype, count)
            buffer.lease = weakref.ref(lease)
        return lease.reshape(shape)

    def _free_buffer(self, size: int) -> _Buffer:
        for buffer in self._buffers:
            if buffer.lease() is None and size <= len(buffer.memory) < 2 * size:
                return buffer
        if len(self._buffers) >= self._limit:
            del self._buffers[0]  # its memory is freed once its arrays are gone
        self._buffers.append(_Buffer(self._memory(size)))
        return self._buffers[-1]
