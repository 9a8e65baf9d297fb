"""JPEG's entropy coding: from the bytes of a scan to the coefficients of its blocks.

This is most of a decoder's time, and libjpeg loses half of it to mispredicted branches. Here the
bytes are unstuffed beforehand, and one table entry says all that a symbol does. So the only
branch that is hard to predict is the end of a block.

A reader is a tuple: the bits at hand from the highest down, their count, and the next byte's place.
"""

from typing import Any

import numpy as np

from pixfeed._kernels import simd
from pixfeed._kernels.jit import helper, intrinsic

SLACK = 512  # bytes after the unstuffed ones, which one block of a damaged file may read

# A table has an entry for each value of the next bits, or 0 where the code is longer. From the
# lowest byte up, an entry holds the bits that the symbol takes, the steps to its coefficient, and
# in two bytes what turns those bits into an index of _VALUES.
_PEEKED = 10
# For longer codes, by length: the first code that is too large, and what makes a code the index
# of its entry. Those entries follow.
_LIMITS, _FIRSTS, _ENTRIES = 1 << _PEEKED, (1 << _PEEKED) + 17, (1 << _PEEKED) + 34
TABLE_SIZE = _ENTRIES + 256 + 16

_END_OF_BLOCK, _INVALID = 128, 64  # steps; a sound block ends at 63, or past _END_OF_BLOCK
_MAX_SIZE = 11  # bits of a value
_COPIED = 32  # bytes at once


def _values() -> Any:
    """At 2 ** size + bits, what so many bits stand for. The lower half of them are negative."""
    halves = [np.arange(1 << size, 2 << size) for size in range(_MAX_SIZE)]
    return np.concatenate([[0, 0], *(np.r_[-half[::-1], half] for half in halves)]).astype(np.int16)


_VALUES = _values()


@intrinsic
def _big_endian(_: Any, eight_bytes: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bswap(builder.bitcast(args[0], ir.IntType(64)))

    return types.int64(eight_bytes), code


@intrinsic
def _first_true(_: Any, conditions: Any) -> Any:
    """The first lane that holds, or the number of lanes."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        mask = builder.bitcast(args[0], ir.IntType(conditions.lanes))
        return builder.zext(builder.cttz(mask, cgutils.false_bit), ir.IntType(64))

    return types.int64(conditions), code


@helper
def _shifted_down(word: Any, count: Any) -> Any:
    return np.int64(np.uint64(word) >> np.uint64(count & 63))


@helper
def fill_table(data: Any, at: int, is_dc: bool, table: Any) -> bool:
    """From 16 counts and their symbols, at most 256. False if they are no Huffman code."""
    code, number, filled = 0, 0, 0
    for length in range(1, 17):
        table[_FIRSTS + length] = _ENTRIES + number - code
        count = np.int64(data[at + length - 1])
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol: Any = np.int64(data[np.uint64(at + 16 + number)])
            size, steps = symbol & 15, (symbol >> 4) + 1
            if is_dc and symbol > _MAX_SIZE:
                return False
            if size > _MAX_SIZE:
                size, steps = 0, _INVALID
            elif size == 0 and steps < 16:
                steps = _END_OF_BLOCK
            entry = np.int32((1 - code) << size << 16 | steps << 8 | length + size)
            table[np.uint64(_ENTRIES + number)] = entry
            if length <= _PEEKED:
                start, filled = filled, (code + 1) << (_PEEKED - length)
                for place in range(start, filled, 16):  # what spills over is written again
                    simd.store(table, place, simd.splat(entry, 16), 1)
            code, number = code + 1, number + 1
        if length == _PEEKED:
            table[filled:_LIMITS] = 0
        table[_LIMITS + length] = code
        code *= 2
    return True


@helper
def unstuff(data: Any, at: int, out: Any) -> tuple[int, int]:
    """Copies up to the next marker, without the 0 after each 0xFF. Gives its place and the count.

    With no marker, that place is the last byte's or beyond.
    """
    count, last = 0, len(data) - 1
    while at < last:
        if at + _COPIED <= last:
            some = simd.load(data, at, _COPIED, 1)
            simd.store(out, count, some, 1)
            plain = _first_true(simd.splat(np.uint8(0xFE), _COPIED) < some)
            if plain == _COPIED:
                at, count = at + _COPIED, count + _COPIED
                continue
            at, count = at + plain, count + plain
        byte = out[np.uint64(count)] = data[np.uint64(at)]
        if byte == 0xFF and data[np.uint64(at + 1)]:
            break
        at, count = at + 1 + (byte == 0xFF), count + 1
    return at, count


@helper
def new_reader(stream: Any) -> Any:
    return _big_endian(simd.load(stream, 0, 8, 1)), np.int64(56), np.int64(7)


@helper
def bytes_used(reader: Any) -> Any:
    return reader[2] - (reader[1] >> 3)


@helper
def _symbol(stream: Any, reader: Any, table: Any) -> Any:
    """The reader after the next symbol, its steps, and its value."""
    bits, count, at = reader
    entry = np.int64(table[np.uint64(_shifted_down(bits, -_PEEKED))])
    # Enough bits were left for that look-up, so it need not wait for these.
    bits |= _shifted_down(_big_endian(simd.load(stream, at, 8, 1)), count)
    at, count = at + ((count ^ 63) >> 3), count | 56
    if entry == 0:
        for length in range(_PEEKED + 1, 17):
            code = _shifted_down(bits, -length)
            if code < table[np.uint64(_LIMITS + length)]:
                entry = np.int64(table[np.uint64(code + table[np.uint64(_FIRSTS + length)])])
                break
        if entry == 0:
            return (bits, count, at), np.int64(_INVALID), np.int16(0)
    value = _VALUES[np.uint16(_shifted_down(bits, -entry) + (entry >> 16))]
    return (bits << (entry & 63), count - (entry & 255), at), entry >> 8 & 255, value


@helper
def read_block(stream: Any, reader: Any, dc_table: Any, ac_table: Any, out: Any, lane: int) -> Any:
    """Writes the AC coefficients that are not 0 to `out[zigzag index, lane]`; row 64 is spare.

    Gives the reader after the block, the change of its DC coefficient, and whether it is sound.
    """
    reader, steps, change = _symbol(stream, reader, dc_table)
    k = steps if steps == _INVALID else 0
    while k < 63:
        reader, steps, value = _symbol(stream, reader, ac_table)
        k += steps
        out[np.uint64(min(k, 64)), np.uint64(lane)] = value
    return reader, change, (k == 63) | (k >= _END_OF_BLOCK)
