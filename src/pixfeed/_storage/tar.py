"""Lists a tar: v7, ustar, GNU or pax.

`tarfile` is several times slower, and takes a damaged header for the end of the archive.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pixfeed._errors import DataError
from pixfeed._storage.entries import BARE, Entry, Link, Place
from pixfeed._storage.files import File

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_LONGEST_EXTENSION = 1 << 24
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")


def is_tar(head: bytes) -> bool:
    return len(head) >= _BLOCK and (head[257:262] == b"ustar" or _is_sound(head[:_BLOCK]))


def tar_entries(file: File, shown: str, advance: Callable[[float], None]) -> Iterator[Entry]:
    """The files and links, in their order. `advance` is told of each share of the whole."""
    with file.open() as stream:
        offset, ended, told = 0, False, 0
        extended: dict[bytes, bytes] = {}
        while len(header := _read(stream, offset, _BLOCK)) == _BLOCK:
            offset += _BLOCK
            if ended := header == _ZEROS:  # go on: tars may have been joined end to end
                continue
            kind = header[156:157]
            try:
                size = _size(header, extended)
                if kind in b"LKxX":
                    extended |= _extension(kind, stream, size)
            except ValueError as error:
                raise _broken(shown, f"is damaged at byte {offset - _BLOCK:,}") from error
            if kind not in b"LKxXg":
                name = _text(extended.get(b"path") or _name(header))
                if offset + size > file.size:
                    raise _broken(shown, f"is cut off within {name}")
                if (
                    kind == b"S"
                    or b"GNU.sparse.major" in extended
                    or b"GNU.sparse.size" in extended
                ):
                    raise DataError(f"{name} in {shown} is sparse. Pack it without --sparse.")
                if kind in b"12":
                    yield (
                        name,
                        Link(_text(extended.get(b"linkpath") or header[157:257]), kind == b"1"),
                    )
                elif kind in b"07\0" and not name.endswith("/"):
                    yield name, Place(offset, size, size, size, 0, BARE)
                extended = {}
            offset += size + -size % _BLOCK
            if offset - told > 1 << 22:
                advance((offset - told) / file.size)
                told = offset
        if not ended:
            raise _broken(shown, f"is cut off at byte {file.size:,}")
        advance(1 - told / file.size)


def _read(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _is_sound(header: bytes) -> bool:
    try:
        stated = _number(header[148:156])
    except ValueError:
        return False
    # Adler-32 holds 1 + the sum of up to 256 bytes. The checksum's own 8 count as spaces.
    parts = header[:148], header[156:412], header[412:]
    total = sum([zlib.adler32(part) & 0xFFFF for part in parts]) - 3 + 8 * ord(" ")
    return stated == total or stated == total - 256 * sum(byte > 127 for byte in header)  # signed


def _size(header: bytes, extended: dict[bytes, bytes]) -> int:
    """How many bytes follow this header."""
    if not _is_sound(header):
        raise ValueError
    kind = header[156:157]
    if kind in b"123456":  # links, devices and folders have no content, whatever they state
        return 0
    stated = kind not in b"LKxXg" and extended.get(b"size")
    size = int(stated) if stated else _number(header[124:136])
    if not 0 <= size < 1 << 62:
        raise ValueError
    return size


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, from 8 GiB on
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _name(header: bytes) -> bytes:
    if header[345] and header[257:263] == b"ustar\0":  # GNU keeps times in the prefix's place
        return header[345:500].partition(b"\0")[0] + b"/" + header[:100]
    return header[:100]


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _extension(kind: bytes, stream: BinaryIO, size: int) -> dict[bytes, bytes]:
    """What a GNU long name or a pax header says about the next member."""
    if size > _LONGEST_EXTENSION:
        raise ValueError
    data = stream.read(size)
    if kind in b"LK":
        return {b"path" if kind == b"L" else b"linkpath": data}
    records, start = {}, 0
    while start < len(data) and data[start]:
        match = _PAX_RECORD.match(data, start)
        if not match or (stop := start + int(match[1])) <= match.end():
            raise ValueError
        records[match[2]], start = data[match.end() : stop - 1], stop
    return records


def _broken(shown: str, problem: str) -> DataError:
    return DataError(f"{shown} {problem}. Download or copy it again.")
