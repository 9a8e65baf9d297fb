"""Keeps the result of scanning a source's files in the cache folder, as arrays that are mapped.

A file is its arrays, each at a multiple of 64 bytes; then a JSON list of their names, dtypes,
shapes and offsets; then that list's length in 8 bytes.
"""

import io
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pixfeed._io.cache_folder import CannotStoreError, cache_folder, stored_with_checksum
from pixfeed._io.files import File
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message, warn
from pixfeed._util.version import VERSION

Index = dict[str, NDArray[Any]]
# An array may come in chunks, at least one, so that it is never in memory as a whole.
Arrays = Mapping[str, NDArray[Any] | Iterator[NDArray[Any]]]

_ALIGNMENT = 64
_MAPPED_FROM = 1 << 16  # bytes; a process may have only so many mappings
_VERIFIED_UP_TO = 1 << 26  # bytes; a larger file is verified only if its time has changed


def stored_index(key: str, build: Callable[[], Arrays], source: str) -> Index:
    """The arrays that `build` returns, built once. `key` is a digest of all they depend on."""
    try:
        return stored_arrays(_index_name(key), build, source)
    except CannotStoreError as error:
        index = in_memory(build())
        warn(Message(error, "Until then, each run indexes the data again."))
        return index


def has_index(key: str) -> bool:
    return os.path.exists(cache_folder() / _index_name(key))


def _index_name(key: str) -> str:
    return f"index/{digest(key, VERSION)}.arrays"


def stored_arrays(name: str, build: Callable[[], Arrays], source: str) -> Index:
    """The read-only arrays of a file in the cache folder, which `build` makes if it is missing."""
    try:
        is_small = (cache_folder() / name).stat().st_size <= _VERIFIED_UP_TO
    except OSError:
        is_small = False
    path = stored_with_checksum(
        name, lambda out: write_arrays(out, build()), source, always_verify=is_small
    )
    try:
        file = File.at(path)
        if file.size < _MAPPED_FROM:
            return read_arrays(np.frombuffer(file.read(0, file.size), np.uint8))
        return read_arrays(file.mapped)
    except DataError:  # another process is clearing the cache
        return in_memory(build())


def in_memory(arrays: Arrays) -> Index:
    write_arrays(out := io.BytesIO(), arrays)
    return read_arrays(np.frombuffer(out.getvalue(), np.uint8))


def write_arrays(out: BinaryIO, arrays: Arrays) -> None:
    listed = []
    for name, chunks in arrays.items():
        out.write(bytes(-out.tell() % _ALIGNMENT))
        offset, rows = out.tell(), 0
        for chunk in [chunks] if isinstance(chunks, np.ndarray) else chunks:
            out.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
            rows += len(chunk) if chunk.ndim else 0
        shape = (rows, *chunk.shape[1:]) if chunk.ndim else ()
        listed.append((name, npy.dtype_to_descr(chunk.dtype), shape, offset))
    out.write(text := json.dumps(listed).encode())
    out.write(len(text).to_bytes(8, "little"))


def read_arrays(data: NDArray[np.uint8]) -> Index:
    """Views of the bytes that `write_arrays` wrote."""
    length, index = int.from_bytes(data[-8:].tobytes(), "little"), Index()
    for name, described, shape, offset in json.loads(data[-8 - length : -8].tobytes()):
        dtype = npy.descr_to_dtype(described)
        index[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
    return index


def pack_json(content: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def unpack_json(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())


def pack_strings(strings: Strings) -> Index:
    return {"text": strings.buffer, "bounds": strings.bounds}


def unpack_strings(arrays: Index) -> Strings:
    return Strings(arrays["text"], arrays["bounds"])


def with_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def under_prefix(prefix: str, index: Index) -> Index:
    return {name.removeprefix(prefix): index[name] for name in index if name.startswith(prefix)}
