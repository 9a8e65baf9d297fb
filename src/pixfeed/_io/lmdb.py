"""The values of an LMDB database.

Each lies in one piece in the file. So the library is needed only to index them, and reads need no
open database, which could be neither forked nor opened again by the user.
"""

import ctypes
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.compressed import damaged
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.packed import Spans, Strings
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced
from pixfeed._util.errors import DataError
from pixfeed._util.extras import needs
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
        return self._files.read(np.zeros_like(rows), self._offsets[rows], self._sizes[rows])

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
        import lmdb

    keys, others, places = [], [], []
    try:
        with (
            lmdb.open(file.path, subdir=False, readonly=True, lock=False) as database,
            progress(f"Indexing {file}", database.stat()["entries"]) as advance,
        ):
            page_size, start = database.stat()["psize"], None
            if file.size < (database.info()["last_pgno"] + 1) * page_size:  # LMDB would crash
                raise damaged(str(file), EOFError("its last pages are missing"))
            with database.begin(buffers=True) as transaction:
                for key, value in transaction.cursor():
                    start = start or _start_of_map(key, page_size, file)
                    if wanted(bytes(value[:64])):
                        keys.append(_as_text(bytes(key)))
                        places.append((_address(value) - start, len(value)))
                    else:
                        others.append(_as_text(bytes(key)))
                    advance(1)
    except lmdb.Error as error:
        raise DataError(
            f"Cannot index {file} ({error}). If this program has it open, close it first. "
            "Otherwise download or copy it again."
        ) from error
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


def _start_of_map(key: Any, page_size: int, file: File) -> int:
    """Where LMDB has mapped the file. The page that holds a key begins with its own number."""
    address = _address(key)
    last = address - address % min(page_size, mmap.PAGESIZE)
    for page in range(last, last - page_size, -mmap.PAGESIZE):  # it may be from another system
        offset = ctypes.c_uint64.from_address(page).value * page_size
        head = ctypes.string_at(page, address - page + len(key))
        if 0 < offset < file.size and file.read(offset, len(head)) == head:
            return page - offset
    raise damaged(str(file), ValueError("a page has the wrong number"))


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


def _as_text(key: bytes) -> str:
    text = key.decode("utf-8", "surrogateescape")
    return text if text.isprintable() else key.hex()
