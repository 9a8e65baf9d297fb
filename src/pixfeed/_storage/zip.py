"""Lists a zip, and unpacks its members from bytes that were read elsewhere."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator

import deflate

from pixfeed._errors import DataError
from pixfeed._storage.entries import DEFLATED, STORED, Entry, Link, Place
from pixfeed._storage.files import File

LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, lengths of the name and the extra field
LONGEST_HEADER = LOCAL_HEADER.size + 2 * 0xFFFF
_LISTED = b"PK\x01\x02"  # starts each entry in the list of members
_TRUSTED_SIZE = 1 << 24  # beyond it, memory is taken only as real bytes come out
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
            if any(_LISTED in i.orig_filename.encode() + i.comment for i in infos):
                raise ValueError("one entry runs into the next")
        except (
            zipfile.BadZipFile,
            NotImplementedError,
            ValueError,
            OverflowError,
            OSError,
        ) as error:
            raise DataError(
                f"{shown} is cut off or damaged: its list of members is unreadable ({error}). "
                "Download or copy it again."
            ) from error
    # Only a local header tells its own length. Reading up to the next one saves a seek a member.
    stops = [info.header_offset for info in infos[1:]] + [file.size]
    for info, stop in zip(infos, stops, strict=False):
        name = _name(info)
        if name.endswith("/"):
            continue
        _check(info, f"{name} in {shown}", file.size)
        offset, packed = info.header_offset, info.compress_size
        extent = min(min(stop, file.size) - offset, LONGEST_HEADER + packed)
        # Nothing else guards the list of members, whose names give the labels.
        spelled = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
        crc = info.CRC ^ zlib.crc32(spelled)
        place = Place(offset, extent, packed, info.file_size, crc, info.compress_type)
        if stat.S_ISLNK(info.external_attr >> 16) and packed <= 4096:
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
    name = info.filename.replace("\\", "/")
    if name.isascii() or info.flag_bits & 0x800:
        return name
    try:  # macOS writes UTF-8 without the flag that says so
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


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
