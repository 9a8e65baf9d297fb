"""The restricted unpickler, against Python's own with the real NumPy."""

import collections
import io
import pickle
import re

import numpy as np
from fuzz.arrays import ArraysTarget, assert_among, same
from support import random_pixels

from pixfeed._formats.arrays.unpickler import unpickle_arrays


class Pickles(ArraysTarget):
    quick = 1500
    words = (
        *(bytes([code]) for code in pickle._Unpickler.dispatch),
        *(b"2\x86" * 64, b"\x85" * 200, b"h\0", b"h\3", b"h\5", b"K\0", b"J\xff\xff\xff\xff"),
        b"cbuiltins\nprint\n",
    )

    def valid(self):
        x = random_pixels(2, 2, 5)
        for protocol in range(6):
            yield pickle.dumps({"x": x, "y": [1, 0]}, protocol)
        yield pickle.dumps((np.asfortranarray(x, ">i2"), np.array(["a", "é"])), 3)
        yield pickle.dumps({b"x": list(x), b"y": [np.int16(1), np.int16(300)]}, 4)
        yield pickle.dumps(collections.OrderedDict(x=x, text=["a", b"b"], z=[[0.5], [2]]), 4)
        yield pickle.dumps({"a": {"x": x.transpose(1, 0, 2)}, (1, 2): {3}}, 5)

    def parse(self, file):
        return unpickle_arrays(file.read(0, file.size), "input")

    def judge(self, data, result):
        arrays, opened = result
        arrays = {key: array for key, array in arrays.items() if array.ndim}
        if not arrays:
            return "without arrays"
        try:
            if data.count(b"2\x86") > 16:
                raise ValueError("Python would hash such a key for ever")
            expected = dict(_flattened(_WithNumpy(io.BytesIO(data), encoding="bytes").load()))
        except (AttributeError, TypeError, ValueError):
            sound = [a for each in self.samples for a in unpickle_arrays(each, "").values()]
            assert all(any(same(array, each) for each in sound) for array in arrays.values())
            return "as written, with a part that the reference refuses"
        for key, array in arrays.items():
            value = expected[key]
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                assert same(array, value)
            elif array.dtype.kind == "S":
                assert array.tolist() == [
                    _text(t).encode(errors="replace").rstrip(b"\0") for t in value
                ]
            else:
                np.testing.assert_array_equal(array, np.array(value))
        if opened:
            assert_among(*opened, arrays)
        return None


class _WithNumpy(pickle._Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] in ("numpy", "_codecs", "collections", "__builtin__")
        assert re.fullmatch(
            "ndarray|dtype|_reconstruct|scalar|_frombuffer|encode|bytes|OrderedDict", name
        )
        return super().find_class(module, name)

    def load_build(self):
        if isinstance(target := self.stack[-2], np.dtype):  # wrong flags would corrupt NumPy itself
            self.stack[-1] = (*self.stack[-1][:7], target.flags, *self.stack[-1][8:])
        super().load_build()

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}


def _flattened(content, prefix=""):
    if isinstance(content, tuple) and any(isinstance(each, np.ndarray) for each in content):
        content = {f"arr_{i}": each for i, each in enumerate(content)}
    for key, value in content.items() if isinstance(content, dict) else [("arr_0", content)]:
        if isinstance(key, str | bytes):
            if isinstance(value, list | tuple | np.ndarray):
                yield (prefix + _text(key)).rstrip("\0"), value
            if not prefix and isinstance(value, dict | tuple):
                yield from _flattened(value, _text(key).rstrip("\0") + "/")


def _text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else value


TARGETS = {"pickle": Pickles}
