"""NumPy's .npz archives. Stored members are mapped in place; others are expanded when needed."""

import contextlib
import functools
import struct
import zipfile
import zlib
from collections.abc import Iterator

import deflate

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays import npy
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent, Mapped
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.cache_folder import stored
from pixfeed._io.compressed import BLOCK, damaged, expanded, store_expansion
from pixfeed._io.files import File, FileSet
from pixfeed._io.zip import LOCAL_HEADER
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress

NAME = ".npz files"

_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(OSError, EOFError, ValueError, OverflowError, RuntimeError),
)


def recognises(head: bytes, file: File) -> bool:
    if len(head) < LOCAL_HEADER.size:
        return False
    signature, length, _ = LOCAL_HEADER.unpack_from(head)
    if signature != b"PK\3\4" or not head[LOCAL_HEADER.size :][:length].endswith(b".npy"):
        return False
    try:
        with _opened(file, str(file)) as archive:
            names = archive.namelist()
        return all(name.endswith(".npy") for name in names) and not any(map(npy.is_moments, names))
    except DataError:
        return True  # it is compressed as a whole, or `read` will say what is wrong


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, file in in_order(files, request):
        entries += [
            Entry(key, each, split_mentioned(name)) for key, each in arrays_in(file).items()
        ]
    return read_named(entries, request)


def arrays_in(source: File) -> dict[str, Mapped]:
    """By key. Of two members with one name the last counts, as in NumPy."""
    file, arrays = expanded(source), {}
    with _opened(file, str(source)) as archive:
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            where = f"{key!r} in {source}"
            _check(member, where)
            with _reporting_damage(where), archive.open(member) as stream:
                start = stream.read(npy.HEADER_LIMIT)
            arrays[key] = npy.parse(start, where, functools.partial(_locate, file, member, where))
    return arrays


def _check(member: zipfile.ZipInfo, name: str) -> None:
    if b"PK\1\2" in member.comment:  # a wrong length has hidden the members after it
        raise damaged(name, ValueError("its entry runs into the next"))
    # With any other method, `zipfile` puts no limit on how much one read expands to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(
            f"{name} is neither stored nor deflated, as NumPy would write it. Unpack the archive, "
            "and open the folder."
        )


def _locate(file: File, member: zipfile.ZipInfo, name: str, size: int) -> Extent:
    if member.file_size != size:
        raise damaged(name, ValueError(f"it has {member.file_size:,} bytes, not {size:,}"))
    key = digest(file.source_version(), member.header_offset)
    if member.compress_type != zipfile.ZIP_STORED:
        return Extent.of(store_expansion(key, name, _inflated(file, member, name)))
    _, *lengths = LOCAL_HEADER.unpack(file.read(member.header_offset, LOCAL_HEADER.size))
    extent = Extent(file, member.header_offset + LOCAL_HEADER.size + sum(lengths), size)
    if size <= BLOCK:
        _verify(extent, member.CRC, name)
    elif not file.is_remote:  # an empty file in the cache records that it was verified
        stored(f"verified/{key}", lambda _: _verify(extent, member.CRC, name), name)
    return extent


def _verify(extent: Extent, expected: int, name: str) -> None:
    crc = 0
    with _reporting_damage(name), progress(f"Checking {name}", extent.size) as advance:
        for start in range(0, min(extent.size, extent.file.size), BLOCK):
            block = extent.file.read(extent.offset + start, min(BLOCK, extent.size - start))
            crc = deflate.crc32(block, crc)
            advance(len(block))
        if crc != expected:
            raise ValueError("its checksum is wrong")


def _inflated(file: File, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    with (
        _opened(file, name) as archive,
        archive.open(member) as stream,
        progress(f"Expanding {name}", member.file_size) as advance,
    ):
        while block := stream.read(BLOCK):
            yield block
            advance(len(block))


@contextlib.contextmanager
def _opened(file: File, name: str) -> Iterator[zipfile.ZipFile]:
    with _reporting_damage(name), file.open() as stream, zipfile.ZipFile(stream) as archive:
        yield archive


@contextlib.contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise damaged(name, error) from error
