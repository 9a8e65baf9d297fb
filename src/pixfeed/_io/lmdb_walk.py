"""Lists an LMDB database. It runs in a process of its own, since LMDB trusts every page."""

import ctypes
import itertools
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

Entry = tuple[bytes, bytes, int, int]  # a key, and its value's first bytes, offset and size

_AT_ONCE = 4096
_HEAD = 64  # bytes


def walk(path: str) -> Iterator[tuple[int, list[Entry]]]:
    """The entries in the order of their keys, some at a time, and how many there are in all."""
    import lmdb

    with lmdb.open(path, subdir=False, readonly=True, lock=False, readahead=False) as database:
        page_size, total = database.stat()["psize"], database.stat()["entries"]
        if os.path.getsize(path) < (database.info()["last_pgno"] + 1) * page_size:
            raise EOFError("its last pages are missing")
        with database.begin(buffers=True) as transaction:
            entries, count = _entries(transaction.cursor(), page_size, path), 0
            while count <= total and (some := list(itertools.islice(entries, _AT_ONCE))):
                yield total, some
                count += len(some)
    if count != total:
        raise ValueError(f"it should have {total:,} entries")


def _entries(cursor: Any, page_size: int, path: str) -> Iterator[Entry]:
    start, size = None, os.path.getsize(path)
    for key, value in cursor:
        start = start or _start_of_map(key, page_size, path)
        offset = _address(value) - start if len(value) else 0
        if not 0 <= offset <= size - len(value):
            raise ValueError("a value lies outside it")
        yield bytes(key), bytes(value[:_HEAD]), offset, len(value)


def _start_of_map(key: Any, page_size: int, path: str) -> int:
    """Where LMDB has mapped the file. The page that holds a key begins with its own number."""
    address = _address(key)
    last = address - address % min(page_size, mmap.PAGESIZE)
    with open(path, "rb") as file:
        for page in range(last, last - page_size, -mmap.PAGESIZE):  # it may be another system's
            offset = ctypes.c_uint64.from_address(page).value * page_size
            head = ctypes.string_at(page, address - page + len(key))
            file.seek(min(offset, os.path.getsize(path)))
            if offset and file.read(len(head)) == head:
                return page - offset
    raise ValueError("a page has the wrong number")


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)
