"""TFRecord's framing against a plain reader, and its messages against Google's protobuf."""

import contextlib
import gzip
import struct

import numpy as np
from formats.records.writer import example, feature, framed, masked_crc, message, varint
from fuzz.arrays import ArraysTarget, gzipped
from fuzz.mutations import extreme, mutate
from google.protobuf import descriptor_pb2, message_factory

import pixfeed as pf
from pixfeed._io.files import FileSet
from pixfeed._io.packed import Spans
from pixfeed._io.tfrecord import Examples, Shards
from pixfeed._kernels.tfrecord import BYTES, FLOATS, INTS, VALID

_WORDS = (
    *(bytes([number << 3 | wire]) for number in range(5) for wire in range(6)),
    *(b"\x80", b"\xff" * 9, b"\x8a\x80\x80\x80\x10\0", b"\x23\x24", b"\x20\1", message(9, b"?")),
    *(message(2, feature(value)) for value in (7, 0.5, b"s")),
    *(feature(value, False) for value in (7, 0.5, b"s")),
)


def _example_class():
    """tf.train.Example as its .proto files define it, with the map spelled out as a list."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    for name, repeated, fields in (
        ("Bytes", True, {"value": field.TYPE_BYTES}),
        ("Floats", True, {"value": field.TYPE_FLOAT}),
        ("Ints", True, {"value": field.TYPE_INT64}),
        ("Feature", False, {"bytes": "Bytes", "floats": "Floats", "ints": "Ints"}),
        ("Entry", False, {"key": field.TYPE_BYTES, "value": "Feature"}),
        ("Features", True, {"feature": "Entry"}),
        ("Example", False, {"features": "Features"}),
    ):
        kind = file.message_type.add(name=name, oneof_decl=[{"name": "kind"}] * (name == "Feature"))
        for number, (key, of) in enumerate(fields.items(), 1):
            kind.field.add(
                name=key,
                number=number,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
                oneof_index=0 if name == "Feature" else None,
                **{"type_name": of} if isinstance(of, str) else {"type": of},
            )
    return message_factory.GetMessages([file])["Example"]


_Example = _example_class()


def _features(payload):
    """The kind and the values of each key."""
    found = {}
    for entry in _Example.FromString(payload).features.feature:
        name = entry.value.WhichOneof("kind")
        kind = {"bytes": BYTES, "floats": FLOATS, "ints": INTS, None: 0}[name]
        values = list(getattr(entry.value, name).value) if name else []
        found[entry.key.decode(errors="surrogateescape")] = kind, values
    return found


def _records(data):
    """Each payload, and whether its checksum is right."""
    while data:
        assert masked_crc(data[:8]) == data[8:12]
        end = 12 + struct.unpack_from("<Q", data)[0]
        assert end + 4 <= len(data)
        yield data[12:end], masked_crc(data[12:end]) == data[end : end + 4]
        data = data[end + 4 :]


def _mutated_within(data, rng, depth):
    """Damages a message `depth` levels down, and mends the lengths of those around it."""
    fields, at = [], 0
    while depth and at + 1 < len(data) and data[at] & 7 == 2 and data[at + 1] < 128:
        fields.append((at, at := at + 2 + data[at + 1]))
    if not fields:
        return mutate(data, rng, words=_WORDS) if rng.random() < 0.7 else data + rng.choice(_WORDS)
    start, stop = rng.choice(fields)
    inner = _mutated_within(data[start + 2 : stop], rng, depth - 1)
    return data[: start + 1] + varint(len(inner)) + inner + data[stop:]


class Messages(ArraysTarget):
    quick = 1500

    def valid(self):
        for packed in True, False:
            yield example({"s": b"abc", "i": [1, -1, 300], "f": [0.5, 2.0]}, packed, packed)
        yield example({"a": [b"one", b"two"], "b": 3}) + example({"b": [], "": 1.5})

    def mutated(self, data, rng):
        return _mutated_within(data, rng, rng.randrange(6))

    def read(self, data):
        examples = Examples.with_all_keys(Spans.of([framed(data)]))
        if examples.states[0] != VALID:
            raise pf.DataError
        return examples

    def judge(self, data, examples):
        expected = _features(data)
        assert examples.keys == tuple(sorted(expected))
        for key, (kind, values) in expected.items():
            assert (examples.kinds(key)[0], examples.counts(key)[0]) == (kind, len(values))
            if kind != BYTES:
                assert repr(examples.numbers(key).tolist()) == repr(values)  # NaN equals NaN
            elif values:
                assert examples.strings(key)[0] == values[-1]


class Framing(ArraysTarget):
    name = "a.tfrecord"

    def valid(self):
        for rows in (
            [{"image": bytes([i] * 10), "shape": [2, 5], "label": i} for i in range(3)],
            [{"image": [i] * i, "height": i, "width": 1, "text": "é" * i} for i in (1, 2)],
            [{"image": [0.5, i / 4], "shape": [1, 2], "z": [0.5, 1.0]} for i in (1, 2)],
        ):
            yield b"".join(framed(example(row)) for row in rows)

    def mutated(self, data, rng):
        records, way = [framed(payload) for payload, _ in _records(data)], rng.random()
        i = rng.randrange(len(records))
        if way < 0.4:
            records[i] = framed(_mutated_within(records[i][12:-4], rng, rng.randrange(6)))
        elif way < 0.55:
            nudged = len(records[i]) - 16 + rng.randint(-20, 20)
            length = struct.pack("<Q", rng.choice((extreme(rng, 64), nudged)))
            records[i] = length + masked_crc(length) + records[i][12:]
        else:
            records = [super().mutated(data, rng)]
        return gzipped(b"".join(records)) if rng.random() < 0.03 else b"".join(records)

    def parse(self, file):
        blocks = Shards.of(FileSet.of([file])).blocks(150)
        return [
            e for _, b in blocks for e in zip(map(bytes, b), Examples(b, []).states, strict=True)
        ]

    def contents(self, data):
        rows = {}
        for i in range(min(len(data), 4)):
            with contextlib.suppress(pf.DataError):
                rows[i] = data[i], data.classes
        return rows

    def judge(self, data, result):
        found, rows = result
        records = list(_records(gzip.decompress(data) if data[:3] == b"\x1f\x8b\x08" else data))
        for (record, state), (payload, is_valid) in zip(found, records, strict=True):
            assert record[12:-4] == payload
            assert is_valid or state != VALID
        for i, (row, classes) in (rows or {}).items():
            assert records[i][1]
            _assert_is(row, classes, records[i][0])
        return "read" if all(state == VALID for _, state in found) else "with bad rows"


def _assert_is(row, classes, payload):
    features = _features(payload)
    for name, value in row.items():
        kind, values = features.get({"caption": "text"}.get(name, name), (0, []))
        if isinstance(value, str):
            assert [value.encode(errors="surrogateescape")] == (values or [b""])
        elif name == "label" and kind == BYTES:
            assert [classes[value].encode()] == values
        else:
            values = list(values[0]) if kind == BYTES else values
            assert repr(np.array(values, value.dtype).tolist()) == repr(np.ravel(value).tolist())


TARGETS = {"tfrecord": Framing, "example": Messages}
