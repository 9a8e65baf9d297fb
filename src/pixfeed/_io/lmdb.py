"""The values of an LMDB database.

Each lies in one piece in the file. So the library is needed only to index them, and reads need no
open database, which could be neither forked nor opened again by the user.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.compressed import damaged
from pixfeed._io.files import ByteRanges, File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.lmdb_walk import walk
from pixfeed._io.packed import Spans, Strings
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced
from pixfeed._util.errors import DataError
from pixfeed._util.extras import needs
from pixfeed._util.isolated import ChildError, isolated
from pixfeed._util.progress import progress


class LmdbValues(ByteRows):
    """Those values whose first bytes are `wanted`."""

    def __init__(self, file: File, wanted: Callable[[bytes], bool]) -> None:
        if file.is_remote:
            raise DataError(f"{file} is an LMDB database, which must be local. Download it.")
        key = digest("lmdb", file.source_version())
        index = stored_index(key, lambda: _index(file, wanted), str(file))
        self._files = FileSet.of([file])
        self._offsets, self._sizes = index["offsets"], index["sizes"]
        self.keys = Strings(index["keys"], index["key_bounds"])
        self.other_keys = Strings(index["other_keys"], index["other_key_bounds"])

    def __len__(self) -> int:
        return len(self._sizes)

    def read(self, rows: NDArray[np.int64]) -> Spans:
        return self.byte_ranges(rows)[0].read()

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        which = np.zeros_like(rows)
        return [ByteRanges(self._files, which, self._offsets[rows], self._sizes[rows])]

    def name(self, row: int) -> str:
        return f"{self.keys[row]!r} in {self._files[0]}"

    @cached_fingerprint
    def fingerprint(self) -> str:
        values = self.read(evenly_spaced(len(self), 16))
        sample = (bytes(value[len(value) // 2 :][:4096]) for value in values)
        return digest(self.keys.buffer, self.keys.bounds, self._sizes, *sample)

    def source_version(self) -> str:
        return self._files.source_version()


def _index(file: File, wanted: Callable[[bytes], bool]) -> Index:
    with needs("lmdb", "Reading LMDB"):
        import lmdb  # noqa: F401

    keys, others, places = [], [], []
    try:
        total, first = next(listing := isolated(walk, file.path), (0, []))
        with progress(f"Indexing {file}", total) as advance:
            for entries in itertools.chain([first], (some for _, some in listing)):
                for key, head, offset, size in entries:
                    if wanted(head):
                        keys.append(_as_text(key))
                        places.append((offset, size))
                    else:
                        others.append(_as_text(key))
                advance(len(entries))
    except ChildError as error:
        raise damaged(str(file), error) from error
    offsets, sizes = np.array(places, np.int64).reshape(-1, 2).T
    names, other_names = Strings.of(keys), Strings.of(others)
    return {
        "offsets": offsets,
        "sizes": sizes,
        "keys": names.buffer,
        "key_bounds": names.bounds,
        "other_keys": other_names.buffer,
        "other_key_bounds": other_names.bounds,
    }


def _as_text(key: bytes) -> str:
    text = key.decode("utf-8", "surrogateescape")
    return text if text.isprintable() else key.hex()
