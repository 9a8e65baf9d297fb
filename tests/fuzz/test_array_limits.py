"""Small files that claim much. Each must be refused by its limit, not by a lack of memory."""

import bz2
import io
import json
import lzma
import os
import pickle
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from formats.records.writer import example, framed, masked_crc
from fuzz.arrays import saved
from support import random_pixels, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
X = random_pixels(2, 5, 5)
IMAGE = {"image": bytes(10), "shape": [2, 5]}


def npy_header(descr, shape):
    stream, header = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def npz(method=zipfile.ZIP_STORED, **members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for key, content in ({"x": saved(X)} | members).items():
            archive.writestr(f"{key}.npy", content)
    return stream.getvalue()


def hdf5(key="x", shape=(2, 5, 5), dtype="u1", **options):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_dataset(key, shape, dtype, **options)
        file.require_dataset("x", shape if key == "x" else X.shape, "u1")
    return stream.getvalue()


def xz_with_a_huge_dictionary():
    data = bytearray(lzma.compress(saved(X), preset=0))
    data[16] = 40  # 4 GiB
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    return data


def long_record(path):
    length = struct.pack("<Q", 1 << 30)
    path.write_bytes(length + masked_crc(length))
    os.truncate(path, (1 << 30) + 16)  # a hole, which takes no room


def files_and_refusals():
    """A file's bytes or its writer, and a part of the error; None if it is to be read."""
    numbered = [{f"{row}.{i}": 1 for i in range(600)} for row in range(2)]
    text, wide = b"X" + struct.pack("<I", 50_000) + b"a" * 50_000, np.zeros(50_000, "u1")
    encode = b"\x80\x02]c_codecs\nencode\nq\0" + text + b"X\6\0\0\0latin1\x86q\1"
    start = pickle.dumps({"x": X}, 2)[:-1]
    yield bz2.compress(start) + bz2.compress(bytes(1 << 22)) * 2000, "more than 2,000 times"
    yield xz_with_a_huge_dictionary(), "Memory usage limit"
    yield npy_header("|u1", (1,) * 33) + b"\0", "more than 32 axes"
    yield npz(classes=npy_header("|S0", (1 << 40,)), y=saved(np.arange(2))), "no width"
    yield npz(y=npy_header("|u1", (1 << 70, 0))), "its shape is"
    yield npz(zipfile.ZIP_BZIP2), "neither stored nor deflated"
    yield hdf5(shape=(2, 1 << 20, 1 << 20), chunks=(1, 1 << 14, 1 << 14)), "A row of 'x'"
    yield hdf5(shape=(2, 1 << 14, 1 << 14), chunks=(1, 1, 1)), "268,435,456 chunks"
    yield hdf5(chunks=(1 << 27, 5, 5), maxshape=(None, 5, 5)), "has chunks of"
    yield hdf5(shape=(1 << 62, 5, 5), chunks=(1, 1, 1)), "its shape is"
    yield hdf5("y", (1 << 22,), chunks=(1,)), "far more than its file can hold"
    yield hdf5("text", (2,), "S1000000000"), "far more than its file can hold"
    yield hdf5("a/" * 2000 + "b"), "more than 100 deep"
    yield long_record, "the limit is 1,073,741,824"
    yield framed(example(IMAGE | numbered[0] | numbered[1])), "more than 1,024 features"
    yield b"".join(framed(example(IMAGE | each)) for each in numbered), "1,024 different keys"
    yield framed(example(IMAGE | numbered[0])) + framed(b"") * 40_000, "'shape' is missing"
    yield encode + b"h\0h\1R" * 20_000 + b".", "256 times its size"
    yield pickle.dumps({str(i): wide for i in range(20_000)}), "256 times its size"
    yield pickle.dumps({"text": ["a" * 50_000] + ["b"] * 50_000}), "256 times its size"
    yield pickle.dumps({"x": [[0] * 20_000] * 20_000}), "256 times its size"
    yield start + b")" + b"2\x86" * 80 + b"Ns.", None  # a key that takes 2**80 steps to hash
    yield start + b")" + b"\x85" * 300_000 + b"Ns.", None  # and one that overflows the stack


def test_what_lies_past_a_limit_is_refused_within_500_mb(tmp_path):
    expected = []
    for number, (content, refusal) in enumerate(files_and_refusals()):
        path = tmp_path / f"{number:02}"
        content(path) if callable(content) else path.write_bytes(content)
        expected.append(refusal or "2 rows")
    code = """
        import json, pathlib, sys
        import pixfeed as pf
        from fuzz.runner import cap_memory

        def outcome(path):
            try:
                return f"{len(pf.open(path)[:]['image'])} rows"
            except pf.DataError as error:
                return str(error)

        import h5py, numba
        cap_memory()
        print(json.dumps(list(map(outcome, sorted(pathlib.Path(sys.argv[1]).iterdir())))))
    """
    outcomes = json.loads(run_python(code, tmp_path, cwd=Path(__file__).parent.parent))
    for outcome, part in zip(outcomes, expected, strict=True):
        assert part in outcome
