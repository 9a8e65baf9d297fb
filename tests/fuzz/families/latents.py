"""safetensors files, and the small files in which other trainers keep a row's latents."""

import io
import json

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from fuzz.arrays import ArraysTarget, same, saved
from fuzz.target import Target
from support import random_pixels

from pixfeed._formats.arrays.safetensors import arrays_in
from pixfeed._formats.latents.arrays import read_arrays

_TYPES = {"BOOL": bool, "BF16": ml_dtypes.bfloat16, "C64": "c8", "U8": "u1", "I8": "i1"}
_TYPES |= {f"{kind}{n}": f"{kind.lower()}{n // 8}" for kind in "UIF" for n in (16, 32, 64)}
_LATENT = random_pixels(4, 2, 3).astype("f2")


def _by_the_library(data):
    tensors = dict(safetensors.deserialize(data))
    return {
        key: np.frombuffer(each["data"], _TYPES[each["dtype"]]).reshape(each["shape"])
        for key, each in tensors.items()
    }


class Safetensors(ArraysTarget):
    words = (*(each.encode() for each in _TYPES), b"F8_E4M3", b"[", b"0,", b"-", b"null", b"1e9")

    def valid(self):
        for arrays in {"x": random_pixels(3, 2, 5), "y": np.arange(3)}, {"x": _LATENT[None]}:
            yield safetensors.numpy.save(arrays, {"by": "me"})

    def mutated(self, data, rng):
        if rng.random() < 0.4:
            return super().mutated(data, rng)
        end = 8 + int.from_bytes(data[:8], "little")
        header = super().mutated(data[8:end], rng)
        return len(header).to_bytes(8, "little") + header + data[end:]

    def parse(self, file):
        return {key: each.values() for key, each in arrays_in(file).items()}

    def arrays(self, data):
        """The library is stricter about metadata and the spelling of JSON, so those are redone."""
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end])
        header.pop("__metadata__", None)
        plain = {
            n: {k: each[k] for k in ("dtype", "shape", "data_offsets")}
            for n, each in header.items()
        }
        text = json.dumps(plain).encode()
        return _by_the_library(len(text).to_bytes(8, "little") + text + data[end:])


class Row(Target):
    """The .npy and .npz files of one row, which are parsed in memory."""

    def valid(self):
        yield saved(_LATENT)
        for save in np.savez, np.savez_compressed:
            save(stream := io.BytesIO(), moments=_LATENT, size=[8, 6])
            yield stream.getvalue()

    def read(self, data):
        return read_arrays(memoryview(data), "input")

    def judge(self, data, arrays):
        expected = np.load(io.BytesIO(data))
        expected = {"latents": expected} if isinstance(expected, np.ndarray) else expected
        assert all(same(array, expected[key]) for key, array in arrays.items())


TARGETS = {"safetensors": Safetensors, "row": Row}
