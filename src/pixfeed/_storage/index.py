"""What a format learns by scanning its files is kept in the cache folder."""

import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pixfeed._storage.cache_folder import stored, unwritable

Index = dict[str, NDArray[Any]]


def stored_index(key: str, build: Callable[[], Index], source: str) -> Index:
    """The arrays that `build` returns, built once. `key` is a digest of all they depend on."""

    def write(out: BinaryIO) -> None:
        np.savez(out, allow_pickle=False, **build())

    path = stored(f"index/{key}.npz", write, source)
    try:
        return _load(path)
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise unwritable(error) from error
        return _load(stored(f"index/{key}.npz", write))


def _load(path: Any) -> Index:
    with open(path, "rb") as stream, np.load(stream) as arrays:  # the zip's checksums catch damage
        return dict(arrays)
