"""Keeps the result of scanning a source's files in the cache folder."""

import functools
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import CannotStoreError, stored_with_checksum
from pixfeed._util.digest import digest
from pixfeed._util.errors import Message, warn
from pixfeed._util.version import VERSION

Index = dict[str, NDArray[Any]]


def stored_index(key: str, build: Callable[[], Index], source: str) -> Index:
    """The arrays that `build` returns, built once. `key` is a digest of all they depend on."""
    built = functools.cache(build)

    def write(out: BinaryIO) -> None:
        np.savez(out, **built())  # type: ignore[arg-type]  # no array is named allow_pickle

    try:
        path = stored_with_checksum(
            f"index/{digest(key, VERSION)}.npz", write, source, always_verify=True
        )
        with open(path, "rb") as stream, np.load(stream) as arrays:
            return dict(arrays)
    except FileNotFoundError:  # another process is clearing the cache
        return built()
    except CannotStoreError as error:
        index = built()
        warn(Message(error, "Until then, each run indexes the data again."))
        return index
