"""Compiles a kernel at its first call, for one signature, and keeps the machine code on disk."""

import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike

P = ParamSpec("P")
R = TypeVar("R")

# Numba sees an edit only in a kernel's own file, not in the helpers that it inlines.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is locked for good
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def reads(dtype: DTypeLike, ndim: int = 1, *, strided: bool = False) -> Any:
    """The type of an array that a kernel only reads; C-contiguous unless `strided`."""
    return writes(dtype, ndim, strided=strided).copy(readonly=True)


def writes(dtype: DTypeLike, ndim: int = 1, *, strided: bool = False) -> Any:
    """The type of an array that a kernel fills; C-contiguous unless `strided`."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "A" if strided else "C")


def kernel(*parameters: Any, brief: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function a kernel with these parameter types: `reads`, `writes` or NumPy scalars.

    Kernels release the GIL, except `brief` ones: getting it back from a busy thread takes
    milliseconds, far longer than they run. A kernel that is defined inside a function is
    specialised on the numbers and flags that it closes over.
    """
    signature = tuple(
        each if isinstance(each, numba.types.Type) else numba.from_dtype(np.dtype(each))
        for each in parameters
    )
    return lambda function: _Kernel(function, signature, release_gil=not brief)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function callable from kernels, into which it is inlined."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast("Callable[P, R]", numba.njit(error_model="numpy", **options)(function))


class _Kernel(Generic[P, R]):
    def __init__(
        self, function: Callable[P, R], signature: tuple[Any, ...], *, release_gil: bool
    ) -> None:
        self._function = function
        self._signature = signature
        self._release_gil = release_gil
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self._compiled or self._compile())(*args, **kwargs)

    def _compile(self) -> Callable[P, R]:
        with _compiling:
            if self._compiled is None:
                self._function.__qualname__ = self._cache_name()
                try:
                    self._compiled = self._jit(cache=True)
                except Exception:  # an unwritable or damaged cache; a real fault recurs below
                    self._compiled = self._jit(cache=False)
            return self._compiled

    def _cache_name(self) -> str:
        """A name for this variant alone: processes that share a cache file can mix variants up."""
        constants = [cell.cell_contents for cell in self._function.__closure__ or ()]
        variant = repr((self._signature, constants, numba.config.BOUNDSCHECK)).encode()
        return f"{self._function.__name__}_{hashlib.sha256(_SOURCES + variant).hexdigest()[:16]}"

    def _jit(self, *, cache: bool) -> Callable[P, R]:
        options = {"nogil": self._release_gil, "cache": cache, "no_cfunc_wrapper": True}
        decorate = numba.njit([self._signature], error_model="numpy", **options)
        return cast("Callable[P, R]", decorate(self._function))
