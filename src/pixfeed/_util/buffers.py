"""Memory for batches. Reusing it is about twice as fast as having the system map it afresh."""

import contextlib
import math
import mmap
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
    if 2 * size < _HUGE_PAGE:
        raw, alignment = np.empty(size + _CACHE_LINE, np.uint8), _CACHE_LINE
    else:
        # Mapped, since malloc would keep it after it is freed.
        pages = mmap.mmap(-1, _in_pages(size) + _HUGE_PAGE, access=mmap.ACCESS_COPY)
        with contextlib.suppress(AttributeError, OSError):  # only Linux has them, and not always
            pages.madvise(mmap.MADV_HUGEPAGE)  # writing a batch is then a tenth faster
        raw, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    start = -raw.ctypes.data % alignment
    return raw.data[start : start + size]


def _in_pages(size: int) -> int:
    """What a buffer of this size really takes: large ones have whole huge pages."""
    return size if 2 * size < _HUGE_PAGE else size + -size % _HUGE_PAGE


class _Buffer:
    __slots__ = ("lease", "memory", "size")

    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self.size = _in_pages(len(memory))
        self.lease: Callable[[], object] = lambda: None


class BufferPool:
    """Lends out arrays, and reuses the memory of one only when no view of it is left.

    It keeps at most `limit` buffers, of `max_bytes` in all.
    """

    def __init__(self, limit: int, memory: Callable[[int], memoryview] = ordinary_memory) -> None:
        self.max_bytes = math.inf
        self._limit = limit
        self._memory = memory
        self._buffers: list[_Buffer] = []
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return self.lend(shape, dtype)[0]

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
        """An array, and the bytes that its buffer takes."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _MIN_POOLED_SIZE or dtype.hasobject:
            return np.empty(shape, dtype), size
        with self._lock:
            buffer = self._free_buffer(size)
            # This array is the base of every view, so it lives while any view or tensor does.
            lease = np.frombuffer(buffer.memory, dtype, count)
            buffer.lease = weakref.ref(lease)
        return lease.reshape(shape), buffer.size

    def _free_buffer(self, size: int) -> _Buffer:
        buffers = self._buffers
        for buffer in buffers:
            if buffer.lease() is None and size <= len(buffer.memory) < 2 * size:
                return buffer
        # Free buffers go first. One that is lent out is freed once its arrays are gone.
        buffers.sort(key=lambda buffer: buffer.lease() is not None)
        total = _in_pages(size) + sum(buffer.size for buffer in buffers)
        while buffers and (len(buffers) >= self._limit or total > self.max_bytes):
            total -= buffers.pop(0).size
        buffers.append(_Buffer(self._memory(size)))
        return buffers[-1]
