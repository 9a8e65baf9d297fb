"""Lists a tar: v7, ustar, GNU or pax.

`tarfile` is several times slower, and mistakes a damaged header for the end of the archive.
"""

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from pixfeed._io.archive_entries import RAW, Entry, Link, Place
from pixfeed._util.errors import DamagedFileError, DataError
from pixfeed._util.limits import MAX_METADATA_BYTES, MAX_TAR_PADDING

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_END, _RECORD = 2 * _BLOCK, 20 * _BLOCK  # a tar ends in zeros, often up to a whole record
_EXTENSIONS = b"LKxXg"
_NO_FILES = b"3456ADV"  # devices, folders, pipes, access lists and labels; unknown kinds are files
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_PAX_KEYS = b"path", b"linkpath", b"size", b"GNU.sparse.major", b"GNU.sparse.size"

_Extended = dict[bytes, bytes]


def is_tar(head: bytes) -> bool:
    return len(head) >= _BLOCK and (head[257:262] == b"ustar" or _has_valid_checksum(head[:_BLOCK]))


def tar_entries(stream: BinaryIO, first: int, stop: int, archive: str) -> Iterator[Entry]:
    """The files and links of the tar between these offsets, in their order.

    The caller may read the stream between two entries.
    """
    offset = start = first
    shared: _Extended = {}  # extended headers for all later members
    own: _Extended = {}  # and for the next member only
    expects_member = False  # whether an extended header came last
    while len(header := _read(stream, offset, _BLOCK, stop)) == _BLOCK:
        if header == _ZEROS and not expects_member:
            offset = start = _after_end(stream, start, offset, stop, archive)
            if offset == stop:
                return
            shared = {}
            continue
        kind, extended = header[156:157], shared | own
        try:
            size = _size(header, extended)
            if kind in _EXTENSIONS:
                values = _extension(kind, stream, size, archive)
                if kind == b"g":
                    shared |= values
                elif any(own.setdefault(key, value) != value for key, value in values.items()):
                    raise ValueError  # the member between two extensions is lost
        except ValueError as error:
            raise _error(archive, f"is damaged at byte {offset:,}") from error
        offset, expects_member = offset + _BLOCK, kind in _EXTENSIONS
        if kind not in _EXTENSIONS:
            name, own = _text(extended.get(b"path") or _name(header)), {}
            if offset + size > stop:
                raise _error(archive, f"is cut off within {name:.200}")
            if size and name.endswith("/") and kind not in _NO_FILES:  # readers differ on it
                raise _error(archive, f"is damaged: the folder {name:.200} has a size")
            _check_supported(kind, extended, f"{name:.200} in {archive}")
            if kind in b"12":
                target = _text(extended.get(b"linkpath") or header[157:257])
                yield name, Link(target, hard=kind == b"1")
            elif kind not in _NO_FILES:
                yield name, Place(offset, size, size, size, 0, RAW)
        offset += size + -size % _BLOCK
    raise _error(archive, f"is cut off at byte {stop - first:,}")


def _after_end(stream: BinaryIO, start: int, end: int, stop: int, archive: str) -> int:
    """Where the zeros at `end` stop. A second tar may follow the one that began at `start`.

    Zeros that are not padding mean lost members, as in an unfinished, preallocated download.
    """
    zeros = 0
    while zeros <= MAX_TAR_PADDING and (ahead := _read(stream, end + zeros, 2 * _RECORD, stop)):
        rest = ahead.lstrip(b"\0")
        zeros += len(ahead) - len(rest)
        if rest:
            break
    if zeros <= MAX_TAR_PADDING:
        if end + zeros == stop:
            return stop
        zeros -= zeros % _BLOCK
        if zeros == _END or (
            _END < zeros < _END + _RECORD and (end + zeros - start) % _RECORD == 0
        ):
            return end + zeros
    raise _error(archive, f"is damaged at byte {end:,}: zeros stand where members should")


def _check_supported(kind: bytes, extended: _Extended, member: str) -> None:
    if kind == b"S" or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
        raise DataError(f"{member} is sparse. Pack it without --sparse.")
    if kind == b"M":
        raise DataError(f"{member} starts in another volume. Unpack the volumes together.")


def _read(stream: BinaryIO, offset: int, size: int, stop: int) -> bytes:
    stream.seek(offset)
    return stream.read(max(min(size, stop - offset), 0))


def _has_valid_checksum(header: bytes) -> bool:
    try:
        stated = _number(header[148:156])
    except ValueError:
        return False
    # Adler-32 holds 1 + the sum of up to 256 bytes. The checksum's own 8 count as spaces.
    parts = header[:148], header[156:412], header[412:]
    total = sum([zlib.adler32(part) & 0xFFFF for part in parts]) - 3 + 8 * ord(" ")
    return stated == total or stated == total - 256 * sum(byte > 127 for byte in header)  # signed


def _size(header: bytes, extended: _Extended) -> int:
    """How many bytes follow this header."""
    if not _has_valid_checksum(header):
        raise ValueError
    kind = header[156:157]
    stated = kind not in _EXTENSIONS and extended.get(b"size")
    if stated and not stated.isdigit():
        raise ValueError
    size = _number(header[124:136])
    size = int(stated) if stated else size
    if not 0 <= size < 1 << 62:
        raise ValueError
    return 0 if kind in b"123456" else size  # links, devices and folders have no content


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


def _extension(kind: bytes, stream: BinaryIO, size: int, archive: str) -> _Extended:
    """What a GNU long name or a pax header says."""
    if size > MAX_METADATA_BYTES:
        raise DataError(
            f"{archive} has an extended header of over {MAX_METADATA_BYTES >> 20} MiB. Pack it "
            "without extended attributes."
        )
    data = stream.read(size + -size % _BLOCK)
    if kind in b"LK":
        if not 0 < len(name := data.partition(b"\0")[0]) <= size:
            raise ValueError
        return {b"path" if kind == b"L" else b"linkpath": name}
    if _PAX_RECORD.match(data, size):  # it goes on beyond its size
        raise ValueError
    records, start, data = {}, 0, data[:size].rstrip(b"\0")
    while start < len(data):
        match = _PAX_RECORD.match(data, start)
        stop = start + int(match[1]) if match else 0
        if not match or stop <= match.end() or data[stop - 1 : stop] != b"\n":
            raise ValueError
        if match[2] in _PAX_KEYS:
            records[match[2]] = data[match.end() : stop - 1]
        start = stop
    if any(0 in value for value in records.values()):
        raise ValueError
    return records


def _error(archive: str, problem: str) -> DataError:
    return DamagedFileError(f"{archive} {problem}. Download or copy it again.")
