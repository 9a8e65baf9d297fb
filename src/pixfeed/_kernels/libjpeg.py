"""Decodes a window of a JPEG from a kernel, with the libjpeg-turbo that Pillow has loaded.

libjpeg's error handler must not return. So each call goes through a small function that calls
`_setjmp`, and the handlers call `_longjmp`. A warning counts as an error: whatever is wrong with a
file, the one-by-one decoder judges it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._kernels.c_calls import find_functions, keep_alive, matrix_at
from pixfeed._kernels.jit import helper, intrinsic

_NAMES = (
    *("jpeg_std_error", "jpeg_CreateDecompress", "jpeg_mem_src", "jpeg_read_header"),
    *("jpeg_start_decompress", "jpeg_crop_scanline", "jpeg_skip_scanlines", "jpeg_read_scanlines"),
    *("jpeg_finish_decompress", "jpeg_destroy_decompress"),
)
_STD_ERROR, _CREATE, _MEM_SRC, _HEADER, _START, _CROP, _SKIP, _READ, _FINISH, _DESTROY = range(10)

# `jpeg_decompress_struct`. libjpeg refuses any other version or size than its own.
_ABI, _STRUCT_BYTES = 62, 632
_ERR = 0  # its pointer to a `jpeg_error_mgr`
# Its integers, in 32-bit words.
_OUT_COLOR_SPACE, _SCALE_DENOM, _OUTPUT_WIDTH, _OUTPUT_HEIGHT = 16, 18, 34, 35
_OUTPUT_COMPONENTS, _OUTPUT_SCANLINE, _PROGRESSIVE_MODE = 37, 42, 78
_ERROR_EXIT, _EMIT_MESSAGE = 0, 1  # the pointers of `jpeg_error_mgr`
_GRAYSCALE, _RGB, _RGBA = 1, 2, 12
_HEADER_OK = 1

# One block of 64-bit words holds that struct, and from these places on all else.
_ERROR_MANAGER, _JUMP_BUFFER, _CROP_EDGES, _LINES, _WORDS = 80, 112, 240, 242, 258

_MARGIN = 2  # smooth upsampling gets the outermost columns of a crop wrong
_NARROWEST = 32


def find_libjpeg() -> NDArray[np.int64] | None:
    """The addresses that `decode_window` needs, or None if Pillow's build hides them."""
    version = getattr(Image.core, "libjpeg_turbo_version", "0.0")
    if tuple(map(int, version.split(".")[:2])) < (3, 1):  # earlier ones crop some files wrongly
        return None
    if find_functions(None, "_setjmp", "_longjmp") is None:
        return None
    return find_functions(Image.core.__file__, *_NAMES)


def _function(module: Any, name: str, kind: Any, build: Callable[..., None]) -> Any:
    """A private function of the module. `build` takes a builder and the arguments."""
    from llvmlite import ir

    if name not in module.globals:
        function = ir.Function(module, kind, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        build(ir.IRBuilder(function.append_basic_block()), *function.args)
    return module.globals[name]


@intrinsic
def _try(_: Any, address: Any, decoder: Any, second: Any, third: Any) -> Any:
    """The 32-bit result of `function(decoder, second, third)`, or -1 if libjpeg jumped out."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    word, integer, pointer = ir.IntType(64), ir.IntType(32), cgutils.voidptr_t

    def body(builder: Any, function: Any, *arguments: Any) -> None:
        kind = ir.FunctionType(integer, [pointer])
        setjmp = cgutils.get_or_insert_function(builder.module, kind, "_setjmp")
        setjmp.attributes.add("returns_twice")
        place = builder.inttoptr(builder.add(arguments[0], word(8 * _JUMP_BUFFER)), pointer)
        with builder.if_then(builder.icmp_signed("!=", builder.call(setjmp, [place]), integer(0))):
            builder.ret(word(-1))
        function = builder.inttoptr(function, ir.FunctionType(integer, [word] * 3).as_pointer())
        builder.ret(builder.zext(builder.call(function, arguments), word))

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(word, [word] * 4)
        return builder.call(_function(builder.module, "jpeg_try", kind, body), args)

    return types.int64(*[types.int64] * 4), code


@intrinsic
def _handlers(_: Any) -> Any:
    """The addresses of an `error_exit` and of an `emit_message` that jump back into `_try`."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    word, integer, pointer = ir.IntType(64), ir.IntType(32), cgutils.voidptr_t

    def on_error(builder: Any, decoder: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [pointer, integer])
        longjmp = cgutils.get_or_insert_function(builder.module, kind, "_longjmp")
        builder.call(longjmp, [builder.gep(decoder, [word(8 * _JUMP_BUFFER)]), integer(1)])
        builder.unreachable()

    def on_message(builder: Any, decoder: Any, level: Any) -> None:
        with builder.if_then(builder.icmp_signed("<", level, integer(0))):  # a warning
            on_error(builder, decoder)
        builder.ret_void()

    def code(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        addresses = []
        for body, parameters in (on_error, [pointer]), (on_message, [pointer, integer]):
            kind = ir.FunctionType(ir.VoidType(), parameters)
            function = _function(builder.module, f"jpeg_{body.__name__}", kind, body)
            addresses.append(builder.ptrtoint(function, word))
        return cgutils.pack_array(builder, addresses)

    return types.UniTuple(types.int64, 2)(), code


@helper
def _read_lines(libjpeg: Any, words: Any, place: int, stride: int, count: int) -> bool:
    decoder = np.int64(words.ctypes.data)
    while count > 0:
        some = min(count, _WORDS - _LINES)
        for line in range(some):
            words[_LINES + line] = place + line * stride
        done = _try(libjpeg[_READ], decoder, decoder + 8 * _LINES, some)
        if done <= 0:
            return False
        place, count = place + done * stride, count - done
    return True


@helper
def _decode(
    libjpeg: Any,
    words: Any,
    file: Any,
    scale: int,
    shape: Any,
    window: Any,
    place: int,
    stride: int,
) -> int:
    """Gives the image's column at which the lines begin, or -1."""
    decoder, integers = np.int64(words.ctypes.data), words.view(np.int32)
    (height, width, channels), (top, left, rows, columns) = shape, window
    if _try(libjpeg[_MEM_SRC], decoder, file[0], file[1]) < 0:
        return -1
    if _try(libjpeg[_HEADER], decoder, 1, 0) != _HEADER_OK:
        return -1
    integers[_OUT_COLOR_SPACE] = _GRAYSCALE if channels == 1 else _RGB if channels == 3 else _RGBA
    integers[_SCALE_DENOM] = scale
    if _try(libjpeg[_START], decoder, 0, 0) <= 0:
        return -1
    as_planned = (integers[_OUTPUT_HEIGHT] == height) & (integers[_OUTPUT_WIDTH] == width)
    if not as_planned & (integers[_OUTPUT_COMPONENTS] == channels):
        return -1

    # A very narrow crop would be upsampled otherwise. So would the blocks of a progressive file
    # whose last scans are missing, since they are smoothed with their neighbours.
    first = max(min(left - _MARGIN, width - _NARROWEST), 0)
    end = min(max(left + columns + _MARGIN, first + _NARROWEST), width)
    if integers[_PROGRESSIVE_MODE]:
        first, end = 0, width
    integers[2 * _CROP_EDGES], integers[2 * _CROP_EDGES + 1] = first, end - first
    edges = decoder + 8 * _CROP_EDGES
    if _try(libjpeg[_CROP], decoder, edges, edges + 4) < 0:
        return -1

    # The rest of the file is decoded too, though not to pixels: damage anywhere must be noticed.
    # Skipping the very last line would end without that.
    for line, count, to in (top, rows, place), (height - 1, 1, place + rows * stride):
        skipped = line - integers[_OUTPUT_SCANLINE]
        if skipped > 0 and _try(libjpeg[_SKIP], decoder, skipped, 0) != skipped:
            return -1
        if skipped >= 0 and not _read_lines(libjpeg, words, to, stride, count):
            return -1
    return integers[2 * _CROP_EDGES] if _try(libjpeg[_FINISH], decoder, 0, 0) > 0 else -1


@helper
def room_for(shape: Any, window: Any) -> Any:
    """Memory for `decode_window`."""
    return np.empty((window[2] + 2, (shape[1] * shape[2] + 63) // 32 * 32), np.uint8)


@helper
def decode_window(libjpeg: Any, file: Any, scale: int, shape: Any, window: Any, room: Any) -> Any:
    """A view of `room` with the window's lines of bytes. It has none if libjpeg complained.

    `file` is an address and a length. `shape` is the image's, as stored and divided by `scale`.
    `window` is a top, left, height and width within that.
    """
    words = np.zeros(_WORDS, np.int64)  # a decoder that was reused would keep its last tables
    decoder, stride = np.int64(words.ctypes.data), room.shape[1]
    words[_ERR] = decoder + 8 * _ERROR_MANAGER
    _try(libjpeg[_STD_ERROR], words[_ERR], 0, 0)
    words[_ERROR_MANAGER + _ERROR_EXIT], words[_ERROR_MANAGER + _EMIT_MESSAGE] = _handlers()
    # Aligned lines would be written past the CPU's caches, from which the resize reads them next.
    place, first = np.int64(room.ctypes.data) + 8, -1
    if _try(libjpeg[_CREATE], decoder, _ABI, _STRUCT_BYTES) >= 0:
        first = _decode(libjpeg, words, file, scale, shape, window, place, stride)
        _try(libjpeg[_DESTROY], decoder, 0, 0)
    keep_alive(words)
    rows = window[2] if first >= 0 else 0
    return matrix_at(place + (window[1] - first) * shape[2], rows, window[3] * shape[2], stride)
