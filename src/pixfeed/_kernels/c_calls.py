"""Lets kernels call C functions, so that a whole batch needs the GIL only once."""

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import intrinsic


def find_functions(library: str | None, *names: str) -> NDArray[np.int64] | None:
    """Their addresses in this library or, for None, in the process. None if any is missing.

    Addresses differ between runs, so a kernel must take them as an argument.
    """
    if sys.maxsize < 2**32:
        return None
    try:
        loaded = ctypes.CDLL(library)
        return np.array([ctypes.cast(loaded[n], ctypes.c_void_p).value for n in names], np.int64)
    except (OSError, AttributeError, TypeError):  # Windows takes no None
        return None


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a C function with a tuple of integers, and of arrays, which stand for their addresses.

    Each travels in a 64-bit register, as does the result: narrow that to the type that C declares.
    """
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        word, words = ir.IntType(64), []
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), arguments, strict=True):
            if isinstance(kind, types.Array):
                data = context.make_array(kind)(context, builder, value).data
                words.append(builder.ptrtoint(data, word))
            else:
                words.append(context.cast(builder, value, kind, types.int64))
        function = ir.FunctionType(word, [word] * len(words)).as_pointer()
        return builder.call(builder.inttoptr(args[0], function), words)

    return types.int64(address, arguments), code


def address_of(kernel: Any) -> int:
    """Compiles a kernel for `call_kernel`. A helper would be compiled again in each caller."""
    [compiled] = kernel._compile().overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_kernel(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a kernel that takes a tuple's items, all int64, and gives an int64."""
    from numba import types
    from numba.core import cgutils

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, [types.int64] * len(arguments)
        kind = convention.get_function_type(types.int64, kinds).as_pointer()
        function, values = builder.inttoptr(args[0], kind), cgutils.unpack_tuple(builder, args[1])
        status, result = convention.call_function(builder, function, types.int64, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.int64(address, types.UniTuple(types.int64, len(arguments))), code


@intrinsic
def matrix_at(_: Any, address: Any, rows: Any, columns: Any, stride: Any) -> Any:
    """A view of rows of bytes that lie `stride` apart. The caller keeps that memory alive."""
    from numba import types

    kind = types.Array(types.uint8, 2, "A")

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _view(context, builder, kind, args[0], list(args[1:3]), [args[3]])

    return kind(*[types.int64] * 4), code


@intrinsic
def vector_at(_: Any, address: Any, length: Any) -> Any:
    """Likewise, of adjacent bytes."""
    from numba import types

    kind = types.Array(types.uint8, 1, "C")

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _view(context, builder, kind, args[0], [args[1]], [])

    return kind(types.int64, types.int64), code


def _view(context: Any, builder: Any, kind: Any, address: Any, shape: Any, strides: Any) -> Any:
    from numba.core import cgutils

    view, one = context.make_array(kind)(context, builder), cgutils.intp_t(1)
    data = builder.inttoptr(address, cgutils.voidptr_t)
    context.populate_array(
        view, data=data, shape=shape, strides=[*strides, one], itemsize=one, meminfo=None
    )
    return view._getvalue()


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Numba frees an array after its last use, and does not count uses of its address."""
    from numba import types

    return types.none(array), lambda *_: None
