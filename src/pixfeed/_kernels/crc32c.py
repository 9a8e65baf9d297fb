"""CRC-32C, the checksum of TFRecord files, for use inside kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, intrinsic


def _tables() -> NDArray[np.uint32]:
    """Row k has the remainder of each byte followed by k zero bytes."""
    remainders, tables = np.arange(256, dtype=np.uint32), []
    for _ in range(8):
        for _ in range(8):
            remainders = (remainders >> 1) ^ (remainders & 1) * np.uint32(0x82F63B78)
        tables.append(remainders)
    return np.array(tables)


_TABLES = _tables()


def _by_table(crc: Any, word: Any) -> Any:
    word, crc = word ^ crc, np.uint64(0)
    for k in range(8):
        crc ^= _TABLES[7 - k, np.uint8(word >> np.uint64(8 * k))]
    return crc


@intrinsic
def _advance(_: Any, crc: Any, eight_bytes: Any) -> Any:
    """The remainder after eight more bytes, by the CPU's own instruction if it has one."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        operands = [args[0], builder.bitcast(args[1], word)]
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith("x86_64") and "+sse4.2" in features:
            kind, name = ir.FunctionType(word, [word, word]), "llvm.x86.sse42.crc32.64.64"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, name), operands
            )
        plain = types.uint64(types.uint64, types.uint64)
        return context.compile_internal(builder, _by_table, plain, operands)

    return types.uint64(types.uint64, eight_bytes), code


@helper
def masked_crc(buffer: Any, start: Any, stop: Any) -> Any:
    """The checksum of these bytes, rotated and offset as TensorFlow stores it."""
    crc, tail = np.uint64(0xFFFFFFFF), stop - (stop - start) % 8
    for at in range(start, tail, 8):
        crc = _advance(crc, simd.load(buffer, at, 8, 1))
    for at in range(tail, stop):
        crc = (crc >> np.uint64(8)) ^ _TABLES[0, np.uint8(crc ^ buffer[at])]
    final = np.int64(crc) ^ 0xFFFFFFFF
    return ((final >> 15 | final << 17) + 0xA282EAD8) & 0xFFFFFFFF
