"""Compressed streams cannot be read at random, so they are expanded into the cache folder once."""

import bz2
import gzip
import lzma
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from pixfeed._io.cache_folder import cache_folder, stored_with_checksum
from pixfeed._io.files import File
from pixfeed._util.errors import DataError, damage_or_failure
from pixfeed._util.limits import FREE_EXPANSION, MAX_EXPANSION_ON_DISK, MAX_XZ_MEMORY
from pixfeed._util.progress import progress

BLOCK = 1 << 20
_RESERVED_BYTES = 256 << 20  # disk space that a large expansion must leave free
_SNIFF_BYTES = 4096

_Expander = Callable[[BinaryIO, int], Iterator[bytes]]  # gives blocks of up to that size


def head(file: File, size: int = 1024) -> bytes:
    """The file's first bytes, decompressed if it is compressed."""
    start = file.read(0, max(size, _SNIFF_BYTES))
    expander = _expander_for(start[:_SNIFF_BYTES])
    if expander is None:
        return start[:size]
    start = b""
    with file.open() as packed:
        for block in _reporting_damage(file, expander(packed, size)):
            if len(start := start + block) >= size:
                break
    return start[:size]


def expanded(file: File, limit: int | None = None) -> File:
    """The file itself or, if it is compressed, its content, which may not exceed `limit` bytes."""
    expander = _expander_for(file.read(0, _SNIFF_BYTES))
    if expander is None:
        return file

    def blocks() -> Iterator[bytes]:
        with file.open() as packed, progress(f"Expanding {file}", file.size) as advance:
            consumed = produced = 0
            for block in _reporting_damage(file, expander(packed, BLOCK)):
                produced += len(block)
                if limit is not None and produced > limit:
                    raise DataError(
                        f"{file} is longer than its header says: it expands to more than "
                        f"{limit:,} bytes. Download, copy or write it again."
                    )
                if produced > FREE_EXPANSION + MAX_EXPANSION_ON_DISK * packed.tell():
                    raise DataError(
                        f"{file} expands more than {MAX_EXPANSION_ON_DISK:,} times. If that is "
                        "plausible, decompress it yourself."
                    )
                yield block
                advance(packed.tell() - consumed)
                consumed = packed.tell()

    return store_expansion(file.source_version(), str(file), blocks())


def store_expansion(key: str, name: str, blocks: Iterable[bytes | memoryview]) -> File:
    """The cache's file for `key`, written from `blocks` if it is missing. `name` is for messages.

    The expanded size is not known in advance, so free space is checked at each block.
    """

    def write(out: BinaryIO) -> None:
        for block in blocks:
            size = out.tell() + len(block)
            if shutil.disk_usage(cache_folder()).free < len(block) + min(size, _RESERVED_BYTES):
                raise DataError(
                    f"{name} expands to {size:,} bytes or more, and the cache folder "
                    f"{cache_folder()} has no room for that. If that size is plausible, make room "
                    "or set PIXFEED_CACHE to a folder on a larger disk."
                )
            out.write(block)

    return File.at(stored_with_checksum(f"expanded/{key}", write, name, always_verify=False))


def damaged(name: str, error: Exception) -> DataError:
    message = f"{name} is cut off or damaged ({error}). Download or copy it again."
    return damage_or_failure(error)(message)


def starts_with_record(head: bytes) -> bool:
    """Whether these bytes begin as a TFRecord does: with a length and its masked CRC-32C.

    It is plain Python, so that opening other files compiles no kernel.
    """
    if len(head) < 12 or any(head[5:8]):
        return False
    crc = int.from_bytes(head[:8], "little") ^ 0xFFFFFFFF
    for _ in range(64):
        crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return head[8:12] == (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def _expander_for(start: bytes) -> _Expander | None:
    if starts_with_record(start):  # a TFRecord's first length can look like a signature
        return None
    if start.startswith(b"\x1f\x8b\x08"):
        return lambda packed, size: _blocks(gzip.GzipFile(fileobj=packed).read, size)
    if re.match(rb"BZh[1-9]1AY&SY", start):
        return lambda packed, size: _streams(bz2.BZ2Decompressor, packed, size)
    if start.startswith(b"\xfd7zXZ\0"):
        return lambda packed, size: _streams(_xz_stream, packed, size)
    if re.match(rb"\x78[\x01\x5e\x9c\xda]", start):
        try:  # two bytes are too weak a signature
            return _zlib_blocks if zlib.decompressobj().decompress(start, _SNIFF_BYTES) else None
        except zlib.error:
            return None
    return None


def _blocks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    return iter(lambda: read(size), b"")


def _streams(new_stream: Callable[[], Any], packed: BinaryIO, size: int) -> Iterator[bytes]:
    """Reads joined streams. Python's readers stop silently at one that is damaged or padded."""
    stream = new_stream()
    while data := packed.read(1 << 13):
        while data or not (stream.eof or stream.needs_input):
            if stream.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                stream = new_stream()
            if block := stream.decompress(data, size):
                yield block
            data = stream.unused_data if stream.eof else b""
    if not stream.eof:
        raise EOFError("the stream has no end")


def _xz_stream() -> lzma.LZMADecompressor:
    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=MAX_XZ_MEMORY)


def _zlib_blocks(packed: BinaryIO, size: int) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or packed.read(1 << 17)
        if block := stream.decompress(data, size):
            yield block
        elif not data:
            raise EOFError("the stream has no end")
    if stream.unused_data or packed.read(1):
        raise EOFError("other bytes follow the stream")


def _reporting_damage(file: File, blocks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from blocks
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise damaged(str(file), error) from error
