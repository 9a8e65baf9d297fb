"""TFRecord's framing, and the `tf.train.Example` messages inside it.

A record is its payload's length (8 bytes), that length's checksum (4), the payload, and its
checksum (4). Every length that is read from the bytes is checked here before it is followed.
"""

from typing import Any

import numpy as np

from pixfeed._kernels.crc32c import masked_crc
from pixfeed._kernels.jit import helper, kernel, reads, writes

HEADER, FRAMING = 12, 16
VALID, DAMAGED, MALFORMED, TOO_MANY_FEATURES = range(4)  # the states of a record
ABSENT, BYTES, FLOATS, INTS = range(4)  # the kinds of feature, by their protobuf field numbers
KIND, COUNT, START, STOP = range(4)  # what `parse_examples` tells of a feature

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED  # the tags of two nested messages


@helper
def _little_endian(buffer: Any, at: Any, size: Any) -> Any:
    value = np.int64(0)
    for i in range(size):
        value |= np.int64(buffer[at + i]) << 8 * i
    return value


@helper
def _length(buffer: Any, at: Any) -> Any:
    """The length that a record's header states, or -1 if the header is damaged."""
    length = _little_endian(buffer, at, 8)
    valid = masked_crc(buffer, at, at + 8) == _little_endian(buffer, at + 8, 4)
    return length if valid and 0 <= length < 1 << 62 else -1


@helper
def _varint(buffer: Any, at: Any, stop: Any) -> Any:
    """The number, and where it ends: beyond `stop` if it is malformed."""
    value = np.int64(0)
    for i in range(min(stop - at, 10)):
        value |= np.int64(buffer[at + i] & 127) << 7 * i
        if buffer[at + i] < 128:
            return value, at + i + 1
    return 0, stop + 1


@helper
def _field(buffer: Any, at: Any, stop: Any) -> Any:
    """A protobuf field's tag, and where its value starts and ends. The tag is -1 if malformed.

    Tags and lengths have 32 bits, so 5 bytes. A group, which no Example has, counts as malformed.
    """
    tag, start = _varint(buffer, at, stop)
    number, end = _varint(buffer, start, stop)
    wire = tag & 7
    if start - at > 5 or tag >> 32:
        end = stop + 1
    elif wire == _DELIMITED:
        start, end = end, (end + number if end - start <= 5 else stop + 1)
    elif wire != _VARINT:
        end = start + 4 if wire == _FIXED32 else start + 8 if wire == _FIXED64 else stop + 1
    return (tag, start, end) if tag >= 8 and end <= stop else (-1, stop, stop)


@helper
def _values(buffer: Any, at: Any, entry_stop: Any, out: Any) -> Any:
    """A map entry's kind (-1 if malformed), its count of values, and the span of its last string.

    As many numbers as fit are written to `out`, floats as their bits.
    """
    kind, count, first, last, stop = np.int64(ABSENT), 0, 0, 0, at
    while at < entry_stop:
        if at == stop:  # on to the next Feature: protobuf merges all those of an entry
            tag, start, stop = _field(buffer, at, entry_stop)
            at = start if tag == _SECOND else stop
            continue
        tag, inner, at = _field(buffer, at, stop)
        if tag < 0:
            return -1, 0, 0, 0
        if tag & 7 != _DELIMITED or tag >> 3 > INTS:
            continue
        if tag >> 3 != kind:  # protobuf joins lists of one kind, and keeps the last kind
            kind, count = tag >> 3, 0
        unpacked = 1 << 3 | (_FIXED32 if kind == FLOATS else _VARINT)
        while inner < at:
            tag, start, inner = _field(buffer, inner, at)
            if tag < 0:
                return -1, 0, 0, 0
            if kind == BYTES:
                if tag == _FIRST:
                    count, first, last = count + 1, start, inner
            elif tag in (_FIRST, unpacked):
                while start < inner:
                    if kind == INTS:
                        value, start = _varint(buffer, start, inner)
                    else:
                        value = _little_endian(buffer, start, 4) if start + 4 <= inner else 0
                        start += 4
                    if count < len(out):
                        out[count] = value
                    count += 1
                if start > inner:
                    return -1, 0, 0, 0
    return kind, count, first, last


@helper
def _key_number(buffer: Any, start: Any, stop: Any, keys: Any, bounds: Any) -> Any:
    for k in range(len(bounds) - 1):
        if bounds[k + 1] - bounds[k] == stop - start:
            i = 0
            while start + i < stop and buffer[start + i] == keys[bounds[k] + i]:
                i += 1
            if start + i == stop:
                return k
    return len(bounds) - 1


@helper
def _parse(
    buffer: Any, at: Any, stop: Any, keys: Any, bounds: Any, limit: Any, verify_all: Any, found: Any
) -> Any:
    entries, spare = 0, len(bounds) - 1
    while at < stop:
        tag, entry, at = _field(buffer, at, stop)
        if tag < 0:
            return MALFORMED
        while tag == _FIRST and entry < at:
            entry_tag, part, entry = _field(buffer, entry, at)
            if entry_tag < 0:
                return MALFORMED
            if entry_tag != _FIRST:
                continue
            entries += 1
            if entries > limit:
                return TOO_MANY_FEATURES
            key, span = (part, part), (part, entry)
            while part < entry:
                part_tag, start, part = _field(buffer, part, entry)
                if part_tag < 0:
                    return MALFORMED
                if part_tag == _FIRST:
                    key = start, part
            k = _key_number(buffer, key[0], key[1], keys, bounds)
            is_other = k == len(bounds) - 1
            if is_other and not verify_all:
                continue
            kind, count, first, last = _values(buffer, span[0], span[1], found[0, :0])
            if kind < 0:
                return MALFORMED
            if is_other:
                if spare >= len(found):
                    continue
                k, spare, count, span = spare, spare + 1, 1, key
            elif kind == BYTES:
                span = first, last
            found[k, KIND], found[k, COUNT] = kind, count
            found[k, START], found[k, STOP] = span
    return VALID


@kernel(reads(np.uint8), writes(np.int64))
def frame_records(buffer: Any, bounds: Any) -> Any:
    """Writes the bounds of the whole records that begin the buffer, which `bounds` must hold.

    Returns their count, and the bytes that the next one needs, or -1 if its header is damaged.
    """
    count = at = bounds[0] = 0
    while at + HEADER <= len(buffer):
        length = _length(buffer, at)
        if length < 0:
            return count, -1
        if at + FRAMING + length > len(buffer):
            return count, FRAMING + length
        count, at = count + 1, at + FRAMING + length
        bounds[count] = at
    return count, FRAMING


@kernel(
    reads(np.uint8),
    reads(np.int64),
    reads(np.int64),
    reads(np.uint8),
    reads(np.int64),
    np.int64,
    np.bool_,
    writes(np.uint8),
    writes(np.int64, 3),
)
def parse_examples(
    buffer: Any,
    starts: Any,
    stops: Any,
    keys: Any,
    bounds: Any,
    limit: Any,
    verify_all: Any,
    states: Any,
    found: Any,
) -> None:
    """Verifies each record, and finds up to `limit` features. `keys` are strings end to end.

    `found` is (records, keys or more, 4) and zeroed. It gets each key's KIND, COUNT, and the START
    and STOP of its string or of its numbers. With `verify_all`, other features are verified too,
    and the spans of their keys fill any spare rows of `found`.
    """
    for i in range(len(starts)):
        start, stop = starts[i] + HEADER, stops[i] - 4
        if (
            stop < start
            or _length(buffer, starts[i]) != stop - start
            or masked_crc(buffer, start, stop) != _little_endian(buffer, stop, 4)
        ):
            states[i] = DAMAGED
        else:
            states[i] = _parse(buffer, start, stop, keys, bounds, limit, verify_all, found[i])


@kernel(reads(np.uint8), reads(np.int64, 2, strided=True), writes(np.int64))
def read_numbers(buffer: Any, features: Any, out: Any) -> None:
    """Writes the numbers of features that `parse_examples` found, end to end."""
    at = 0
    for feature in features:
        _values(buffer, feature[START], feature[STOP], out[at : at + feature[COUNT]])
        at += feature[COUNT]
