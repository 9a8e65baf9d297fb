"""Compressed streams cannot be read at random, so they are expanded into the cache folder once."""

import gzip
import zlib
from typing import BinaryIO

from pixfeed._errors import DataError
from pixfeed._progress import progress
from pixfeed._storage.cache_folder import stored
from pixfeed._storage.files import File

_GZIP = b"\x1f\x8b\x08"


def head(file: File, size: int = 1024) -> bytes:
    """The first bytes of what the file holds, seen through any compression."""
    start = file.read(0, 1 << 17)
    if not start.startswith(_GZIP):
        return start[:size]
    try:
        return zlib.decompressobj(wbits=31).decompress(start, size)
    except zlib.error as error:
        raise _damaged(file, error) from error


def expanded(file: File) -> File:
    """The file itself or, if it is compressed, its content."""
    if file.read(0, len(_GZIP)) != _GZIP:
        return file

    def write(out: BinaryIO) -> None:
        with file.open() as packed, progress(f"Expanding {file}", file.size) as advance:
            stream, done = gzip.GzipFile(fileobj=packed), 0
            while True:
                try:
                    block = stream.read(1 << 20)
                except (OSError, EOFError, zlib.error) as error:
                    raise _damaged(file, error) from error
                if not block:
                    return
                out.write(block)
                advance(packed.tell() - done)
                done = packed.tell()

    return File.at(stored(f"expanded/{file.stamp()}", write))


def _damaged(file: File, error: Exception) -> DataError:
    return DataError(f"{file} is cut off or damaged ({error}). Download or copy it again.")
