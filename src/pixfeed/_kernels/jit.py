"""Compiles a kernel at its first call, for one signature, and keeps the machine code on disk.

Numba itself is imported only then: that takes longer than opening most datasets.
"""

import contextlib
import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

P = ParamSpec("P")
R = TypeVar("R")

_COMPILE_TIMEOUT = 120  # seconds to wait for another process

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # or a child could inherit the lock while it is held
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class _Array(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    strided: bool
    readonly: bool


def reads(dtype: DTypeLike, ndim: int = 1, *, strided: bool = False) -> _Array:
    """The type of an array that a kernel only reads; C-contiguous unless `strided`."""
    return _Array(np.dtype(dtype), ndim, strided, readonly=True)


def writes(dtype: DTypeLike, ndim: int = 1, *, strided: bool = False) -> _Array:
    """The type of an array that a kernel fills; C-contiguous unless `strided`."""
    return _Array(np.dtype(dtype), ndim, strided, readonly=False)


def kernel(
    *parameters: _Array | DTypeLike, hold_gil: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function a kernel with these parameter types: `reads`, `writes` or NumPy scalars.

    Kernels release the GIL, unless `hold_gil`: getting it back from a busy thread takes
    milliseconds, far longer than a short kernel runs. A kernel that is defined inside a function is
    specialised on the numbers and flags that it closes over.
    """
    return lambda function: _Kernel(function, parameters, release_gil=not hold_gil)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function callable from kernels, into which it is inlined."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    made = _Deferred(lambda numba: numba.njit(error_model="numpy", **options)(function))
    return cast("Callable[P, R]", made)


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: `define` takes the types, and gives a signature and LLVM code."""
    return cast("Callable[..., Any]", _Deferred(lambda numba: numba.extending.intrinsic(define)))


class _Deferred:
    """Kernels see this as the result of `make`, which is called once Numba is imported."""

    waiting: ClassVar[list["_Deferred"]] = []

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make
        self.waiting.append(self)

    def prepare(self, numba: Any) -> None:
        self._made = self._make(numba)  # Numba's type has only a weak reference to it
        context = numba.core.registry.cpu_target.typing_context
        context.refresh()
        self._numba_type_ = context.resolve_value_type(self._made)


class _Kernel(Generic[P, R]):
    def __init__(
        self, function: Callable[P, R], parameters: tuple[Any, ...], *, release_gil: bool
    ) -> None:
        self._function = function
        self._parameters = parameters
        self._release_gil = release_gil
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self._compiled or self._compile())(*args, **kwargs)

    def _compile(self) -> Callable[P, R]:
        with _compiling:
            if self._compiled is None:
                self._compiled = self._load_or_compile()
            return self._compiled

    def _load_or_compile(self) -> Callable[P, R]:
        import numba

        signature = self._prepare(numba)
        options = {"nogil": self._release_gil, "error_model": "numpy", "no_cfunc_wrapper": True}
        installed = Path(self._function.__code__.co_filename).with_name("__pycache__")
        if not os.access(installed, os.W_OK):
            with contextlib.suppress(Exception):  # it is absent or damaged there
                dispatcher = numba.njit(**options)(self._function)
                cache = _read_only_cache(self._function)
                dispatcher.add_overload(cache.load_overload(signature, dispatcher.targetctx))
                return self._finish(dispatcher, signature)
        for is_damaged in False, True:
            with contextlib.suppress(Exception):
                dispatcher = numba.njit(cache=True, **options)(self._function)
                if is_damaged:  # with no signature yet, this only empties the kernel's cache
                    dispatcher.recompile()
                with _compile_lock(Path(dispatcher.stats.cache_path), self._function.__qualname__):
                    return self._finish(dispatcher, signature)
        # No cache is writable, or else a real error is raised again.
        return self._finish(numba.njit(**options)(self._function), signature)

    def _prepare(self, numba: Any) -> tuple[Any, ...]:
        """Names the function for its variant, and gives its signature."""
        import pixfeed._kernels.vectors  # noqa: F401  # it must register its types beforehand

        while _Deferred.waiting:
            _Deferred.waiting[0].prepare(numba)
            del _Deferred.waiting[0]
        signature = tuple(_numba_type(numba, each) for each in self._parameters)
        # Each variant gets files of its own: processes that share one can mix variants up.
        constants = [cell.cell_contents for cell in self._function.__closure__ or ()]
        cpu = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
        variant = repr((signature, constants, cpu, numba.config.BOUNDSCHECK)).encode()
        suffix = hashlib.sha256(_sources(self._function.__module__) + variant).hexdigest()[:16]
        self._function.__qualname__ = f"{self._function.__name__}_{suffix}"
        return signature

    def _finish(self, dispatcher: Any, signature: tuple[Any, ...]) -> Callable[P, R]:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast("Callable[P, R]", dispatcher)


@contextlib.contextmanager
def _compile_lock(folder: Path, name: str) -> Iterator[None]:
    """Of the processes that start without a kernel, one compiles it while the others wait."""
    with contextlib.ExitStack() as stack:
        if not any(folder.glob(f"*.{name}-*.nbc")):
            import filelock

            with contextlib.suppress(OSError, NotImplementedError):  # a timeout is an OSError
                stack.enter_context(filelock.FileLock(folder / f"{name}.lock", _COMPILE_TIMEOUT))
        yield


def _read_only_cache(function: Callable[..., Any]) -> Any:
    """Numba's cache in the installation, which Numba passes over if it cannot write there."""
    from numba.core import caching

    locator = type("Locator", (caching.InTreeCacheLocator,), {"ensure_cache_path": lambda _: None})
    impl = type("Impl", (caching.CompileResultCacheImpl,), {"_locator_classes": [locator]})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": impl})(function)


def _numba_type(numba: Any, parameter: _Array | DTypeLike) -> Any:
    if not isinstance(parameter, _Array):
        return numba.from_dtype(np.dtype(parameter))
    dtype, ndim, strided, readonly = parameter
    return numba.types.Array(numba.from_dtype(dtype), ndim, "A" if strided else "C", readonly)


@functools.cache
def _sources(module: str) -> bytes:
    """Numba sees an edit only in a kernel's own file, not in the helpers that it imports."""
    files = {path.stem: path for path in Path(__file__).parent.glob("*.py")}
    names, texts = [module.rpartition(".")[2]], []
    for name in names:  # the list grows
        texts.append(files[name].read_text("utf-8") if name in files else "")
        imports = " ".join(re.findall(r"pixfeed\._kernels(.*)", texts[-1]))
        names += sorted(set(re.findall(r"\w+", imports)).intersection(files).difference(names))
    return "".join(texts).encode()
