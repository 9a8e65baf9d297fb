import os

import numpy as np
from formats.records.writer import example, feature, framed, message
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

from pixfeed._io.packed import Spans
from pixfeed._io.tfrecord import Examples
from pixfeed._kernels.tfrecord import DAMAGED, MALFORMED, VALID

values = (
    st.binary(max_size=200)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.floats(width=32, allow_nan=False), min_size=1)
)


@given(st.dictionaries(st.text(max_size=4), values), st.booleans(), st.booleans())
def test_features_are_read_however_they_are_encoded(features, packed, key_first):
    unknown = b"\x10\x05" + message(7, b"new") + b"\x19" + bytes(8)
    record = framed(unknown + example(features, packed, key_first) + unknown)
    examples = Examples.with_all_keys(Spans.of([record]))
    assert examples.states == [VALID]
    assert examples.keys == tuple(sorted(features))
    for key, value in features.items():
        if isinstance(value, bytes):
            assert examples.strings(key)[0] == value
        else:
            assert examples.numbers(key).tolist() == value


def test_joined_messages_merge_and_the_last_value_wins():
    record = framed(example({"a": [1, 2], "b": 3}) + example({"a": 4}))
    examples = Examples(Spans.of([record]), ["a", "b"])
    assert (examples.numbers("a").tolist(), examples.numbers("b").tolist()) == ([4], [3])


def test_the_values_of_one_entry_merge():
    lists = b"".join(message(2, feature(each)) for each in (0.5, [1, 2], 3))
    record = framed(message(1, message(1, message(1, b"a") + lists)))
    assert Examples(Spans.of([record]), ["a"]).numbers("a").tolist() == [1, 2, 3]


def test_every_flipped_bit_is_noticed():
    record = np.frombuffer(framed(example({"key": b"some twenty-one bytes"})), np.uint8)
    flips = np.packbits(np.eye(8 * len(record), dtype=np.uint8), axis=1)
    assert (Examples(Spans.of(map(bytes, record ^ flips)), ["key"]).states == DAMAGED).all()


def test_nonsense_with_a_right_checksum_stays_within_its_record():
    rng, keys = np.random.default_rng(0), ["s", "i", "f"]
    payloads = []
    for packed in [True, False] * 1500:
        payload = bytearray(example({"s": b"abc", "i": [1, -1, 300], "f": [0.5, 2.0]}, packed))
        for at in rng.integers(len(payload), size=rng.integers(1, 4)):
            payload[at] = rng.choice([0, 1, 8, 10, 18, 26, 127, 128, 255, rng.integers(256)])
        payloads.append(framed(bytes(payload[: rng.choice([len(payload), 20], p=[0.9, 0.1])])))
    records = Spans.of(payloads)
    examples = Examples(records, keys)
    assert set(examples.states) == {VALID, MALFORMED}
    sound = examples.states == VALID
    examples.keep(sound)
    for key in keys:
        spans, present = examples.strings(key), examples.counts(key) > 0
        assert (spans.starts >= records.starts[sound] + 12)[present].all()
        assert (spans.stops <= records.stops[sound] - 4)[present].all()
        examples.numbers(key)


def test_checksums_on_a_cpu_without_the_instruction(tmp_path):
    (tmp_path / "record").write_bytes(framed(b"x" * 300))
    code = """
        import sys
        from pixfeed._io.tfrecord import _frame
        record = open(sys.argv[1], "rb").read()
        print(len(_frame(record)[0]) == 1, len(_frame(b"?" + record[1:])[0]) == 1)
    """
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    assert run_python(code, tmp_path / "record", env=environment).split() == ["True", "False"]
