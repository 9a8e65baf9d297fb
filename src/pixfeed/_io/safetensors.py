"""The safetensors format: the length of a JSON header, the header, and arrays end to end."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._util.dtypes import dtype_named
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_AXES

SUFFIX = ".safetensors"
CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
CODES |= {
    f"{kind}{n}": f"{kind[0].upper()}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)
}
CODES |= {f"float{n}": f"F{n}" for n in (16, 32, 64)}
_DTYPES = {code: name for name, code in CODES.items()}
_MAX_HEADER = 100_000_000  # bytes, as in the format's own library


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0  # in the file

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and 2 <= int.from_bytes(head[:8], "little") <= _MAX_HEADER


def read_header(
    read: Callable[[int, int], bytes], size: int, name: str
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The arrays and the metadata of a file of this size. `read` takes an offset and a count."""
    start = 8 + int.from_bytes(read(0, 8), "little")
    try:
        if start > min(size, _MAX_HEADER):
            raise ValueError("its header is cut off")
        entries = dict(json.loads(read(8, start - 8)))
        metadata = dict(entries.pop("__metadata__", None) or {})
        tensors = {key: _tensor(entry, start, name) for key, entry in entries.items()}
        for tensor in sorted(tensors.values(), key=lambda each: (each.offset, each.size)):
            if tensor.offset != start:
                raise ValueError("its arrays overlap or leave gaps")
            start += tensor.size
        if start != size:
            raise ValueError(f"it has {size:,} bytes, not {start:,}")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{name} is damaged: {error}. Download, copy or write it again.") from error
    return tensors, metadata


def arrays_of(data: bytes | memoryview, name: str) -> dict[str, NDArray[Any]]:
    """Views of the arrays in a file's bytes."""
    tensors, _ = read_header(lambda at, count: bytes(data[at : at + count]), len(data), name)
    return {
        key: np.ndarray(each.shape, each.dtype, data, each.offset) for key, each in tensors.items()
    }


def laid_out(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> tuple[bytes, dict[str, Tensor]]:
    """The header of a file with these arrays, and their offsets. Each is aligned."""
    entries: dict[str, object] = {"__metadata__": dict(metadata)}
    offsets, end = {}, 0
    for key, each in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        offsets[key], end = end, end + each.size
        entry = {"dtype": CODES[each.dtype.name], "shape": each.shape}
        entries[key] = entry | {"data_offsets": [offsets[key], end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    placed = {
        key: each._replace(offset=8 + len(text) + offsets[key]) for key, each in tensors.items()
    }
    return len(text).to_bytes(8, "little") + text, placed


def _tensor(entry: Mapping[str, Any], start: int, name: str) -> Tensor:
    shape, (first, end) = tuple(entry["shape"]), entry["data_offsets"]
    if len(shape) > MAX_AXES or not all(type(n) is int and n >= 0 for n in (*shape, first, end)):
        raise ValueError(f"an array has the shape {shape} and the offset {first}")
    if entry["dtype"] not in _DTYPES:
        raise DataError(f"{name} holds {entry['dtype']}, which NumPy lacks. Save it as bfloat16.")
    tensor = Tensor(shape, dtype_named(_DTYPES[entry["dtype"]]), start + first)
    if tensor.size != end - first or math.prod(filter(None, shape)) >> 56:
        raise ValueError(f"an array of {shape} has {end - first:,} bytes")
    return tensor
