"""TFRecord files may also be bare zlib streams, which have no signature to speak of."""

import zlib
from typing import BinaryIO

from pixfeed._errors import DataError
from pixfeed._progress import progress
from pixfeed._storage.cache_folder import stored
from pixfeed._storage.files import File

_BLOCK = 1 << 20


def zlib_head(head: bytes) -> bytes | None:
    """The first bytes of what a stream that starts like this holds, or None if it is not zlib."""
    try:
        return zlib.decompressobj().decompress(head, 64) if len(head) >= 8 else None
    except zlib.error:
        return None


def zlib_expanded(file: File) -> File:
    """The content of a zlib stream, kept in the cache folder."""

    def damaged(problem: object) -> DataError:
        return DataError(f"{file} is cut off or damaged ({problem}). Download or copy it again.")

    def write(out: BinaryIO) -> None:
        stream = zlib.decompressobj()
        with progress(f"Expanding {file}", file.size) as advance:
            for offset in range(0, file.size, _BLOCK):
                packed = file.read(offset, _BLOCK)
                advance(len(packed))
                try:
                    while block := stream.decompress(packed, _BLOCK):
                        out.write(block)
                        packed = b"" if stream.eof else stream.unconsumed_tail
                except zlib.error as error:
                    raise damaged(error) from error
                if stream.unused_data:
                    raise damaged("bytes follow the end of its zlib stream")
        if not stream.eof:
            raise damaged("its zlib stream does not end")

    return File.at(stored(f"expanded/{file.stamp()}", write))
