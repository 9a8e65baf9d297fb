"""Lists a zip, and unpacks its members from bytes that were read elsewhere."""

import contextlib
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import deflate

from pixfeed._io.archive_entries import DEFLATED, STORED, Entry, Link, Place
from pixfeed._io.files import File, is_clutter
from pixfeed._util.errors import DataError, damage_or_failure
from pixfeed._util.limits import MAX_NAME_BYTES

LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, lengths of the name and the extra field
LONGEST_HEADER = LOCAL_HEADER.size + 2 * 0xFFFF
_END = struct.Struct("<4s6xH10x")  # signature, and the count of entries
_CENTRAL_HEADER = b"PK\x01\x02"  # starts each entry in the list of members
_UTF8_FLAG, _UNICODE_PATH = 0x800, b"up"  # the second is the tag of an extra field
_TRUSTED_SIZE = 1 << 24  # larger stated sizes are not allocated in advance
_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "xz", 98: "PPMd"}


class BadMemberError(Exception):
    """Says what is wrong with a member's bytes. The caller knows its name."""


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def zip_entries(file: File, shown: str) -> Iterator[Entry]:
    """The files and links, in the order of their bytes."""
    with file.open() as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
                _check_count(len(infos), stream, file.size - _END.size - len(archive.comment))
            if any(_CENTRAL_HEADER in i.orig_filename.encode() + i.comment for i in infos):
                raise ValueError("one entry runs into the next")
            if infos and 0 < infos[0].header_offset < file.size:  # zipfile would skip that
                raise ValueError("it leaves out the start, as if two zips were joined")
            if not file.is_remote:
                _compare_names(infos, stream)
        except (
            zipfile.BadZipFile,
            NotImplementedError,
            ValueError,
            OverflowError,
            OSError,
        ) as error:
            raise damage_or_failure(error)(
                f"{shown} is cut off or damaged: its list of members is unreadable ({error}). "
                "Download or copy it again."
            ) from error
    # A local header's length is stored only in it. Reading up to the next one saves a seek.
    stops = [info.header_offset for info in infos[1:]] + [file.size]
    for info, stop in zip(infos, stops, strict=False):
        name = _name(info)
        if name.endswith("/") and not info.file_size:
            continue
        _check(info, f"{name} in {shown}", file.size)
        offset, packed = info.header_offset, info.compress_size
        extent = min(min(stop, file.size) - offset, LONGEST_HEADER + packed)
        # The checksum covers the name too: names give the labels, and nothing else checks them.
        crc = info.CRC ^ zlib.crc32(_raw_name(info))
        place = Place(offset, extent, packed, info.file_size, crc, info.compress_type)
        if stat.S_ISLNK(info.external_attr >> 16):
            if max(packed, info.file_size) > MAX_NAME_BYTES:
                raise DataError(
                    f"{name} in {shown} is a link of over {MAX_NAME_BYTES:,} bytes. Pack the file "
                    "itself."
                )
            try:
                target = unpack(memoryview(file.read(offset, extent)), *place[2:])
            except BadMemberError as error:
                raise DataError(f"{name} in {shown} is damaged: {error}. Copy it again.") from error
            yield name, Link(str(target, "utf-8", "surrogateescape"), hard=False)
        else:
            yield name, place


def unpack(raw: memoryview, packed: int, size: int, crc: int, method: int) -> memoryview:
    """A member's content. `raw` starts at its local header; `crc` covers the name there too."""
    name, data = _name_and_data(raw, packed)
    if len(data) != packed:
        raise BadMemberError("it is shorter than the archive states")
    if method == DEFLATED:
        try:
            if size <= _TRUSTED_SIZE:
                data = memoryview(deflate.deflate_decompress(data, size))
            else:
                data = memoryview(zlib.decompressobj(-15).decompress(data, size))
        except (deflate.DeflateError, zlib.error) as error:
            raise BadMemberError("it cannot be inflated") from error
    if len(data) != size:
        raise BadMemberError("it has another size than the archive states")
    if deflate.crc32(data) ^ deflate.crc32(name) != crc:
        raise BadMemberError("its checksum is wrong")
    return data


def unpack_head(raw: memoryview, packed: int, size: int, method: int) -> bytes:
    """Up to `size` bytes of a member, from the start of its raw bytes."""
    _, data = _name_and_data(raw, packed)
    try:
        return (
            bytes(data[:size])
            if method == STORED
            else zlib.decompressobj(-15).decompress(data, size)
        )
    except zlib.error as error:
        raise BadMemberError("it cannot be inflated") from error


def _name_and_data(raw: memoryview, packed: int) -> tuple[memoryview, memoryview]:
    if len(raw) >= LOCAL_HEADER.size:
        signature, name, extra = LOCAL_HEADER.unpack_from(raw)
        if signature == b"PK\x03\x04":
            end = LOCAL_HEADER.size + name
            return raw[LOCAL_HEADER.size : end], raw[end + extra : end + extra + packed]
    raise BadMemberError("its header is missing")


def _name(info: zipfile.ZipInfo) -> str:
    """The member's name in any version of Python: only some read the Unicode path field."""
    name = info.orig_filename
    if not name.isascii() or _UNICODE_PATH in info.extra:
        with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without the flag that says so
            name = (_unicode_path(info) or _raw_name(info)).decode()
    return name.partition("\0")[0].replace("\\", "/")


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_FLAG else "cp437")


def _unicode_path(info: zipfile.ZipInfo) -> bytes:
    """The name in UTF-8, which Info-ZIP and WinRAR add to one in a code page."""
    at, extra = 0, info.extra
    while at < len(extra):
        tag, start = extra[at : at + 2], at + 4
        at = start + int.from_bytes(extra[at + 2 : start], "little")
        version_and_crc = b"\1" + zlib.crc32(_raw_name(info)).to_bytes(4, "little")
        if tag == _UNICODE_PATH and extra.startswith(version_and_crc, start, at):
            return extra[start + 5 : at]
    return b""


def _check_count(count: int, stream: BinaryIO, end: int) -> None:
    """Checks the entry count, which zipfile does not. Above 16 bits, writers clamp or wrap it."""
    stream.seek(end)
    signature, stated = _END.unpack(stream.read(_END.size))
    if signature == b"PK\5\6" and stated not in (0xFFFF, count & 0xFFFF):
        raise ValueError(f"it has {count:,} entries, not {stated:,}")


def _compare_names(infos: list[zipfile.ZipInfo], stream: BinaryIO) -> None:
    """Compares names in the list of members with those in the local headers.

    Reading a member checks its name, but a damaged name could hide the member or add a class. Such
    a name has an odd folder or suffix, or looks like clutter, so one name of each group is checked.
    """
    groups = {}
    for info in (info for info in infos if info.file_size):
        folder, _, name = info.filename.rpartition("/")
        groups[folder, name.rpartition(".")[2] if "." in name else "", is_clutter(name)] = info
    for info in groups.values():
        stream.seek(info.header_offset)
        with contextlib.suppress(BadMemberError):  # reported when that row is read
            raw = memoryview(stream.read(LOCAL_HEADER.size + len(_raw_name(info)) + 1))
            if _name_and_data(raw, 0)[0] != _raw_name(info):
                raise ValueError(f"{info.filename!r} has another name in its own header")


def _check(info: zipfile.ZipInfo, member: str, archive_size: int) -> None:
    if info.flag_bits & 1:
        raise DataError(f"{member} is encrypted. Unpack the archive, and open the folder.")
    if info.compress_type not in (STORED, DEFLATED):
        method = _METHODS.get(info.compress_type, f"method {info.compress_type}")
        raise DataError(
            f"{member} is compressed with {method}, but only stored and deflated members can be "
            "read. Unpack the archive, and open the folder."
        )
    if not 0 <= info.header_offset < archive_size:
        raise DataError(
            f"{member} lies outside the archive, which is damaged or one of several volumes. "
            "Download it again, or join the volumes."
        )
