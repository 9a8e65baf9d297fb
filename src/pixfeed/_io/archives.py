"""Random access to the members of zips and tars."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.archive_entries import RAW, Entry, Place, unpacked
from pixfeed._io.byte_rows import FilePart, FileRows
from pixfeed._io.files import ByteRanges, File, FileSet, is_clutter, unreadable
from pixfeed._io.packed import Spans, Strings
from pixfeed._io.zip import (
    LONGEST_HEADER,
    BadMemberError,
    unpack,
    unpack_head,
)
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.limits import FREE_EXPANSION, MAX_EXPANSION_IN_MEMORY, MAX_MEMBER_BYTES

_COMPARE_BLOCK = 1 << 20  # bytes at a time
_UNPACK_REMEDY = "If that is true, unpack the archive; if not, download or copy it again."
PLACE = np.dtype(
    [("archive", "<u4"), ("offset", "<i8")]
    + [(field, "<u4") for field in ("extent", "packed", "size", "crc")]
    + [("method", "u1")]
)


@dataclass(frozen=True, eq=False)
class Archives:
    """The archives as they were given, and as `plain` files: a .tar.gz is expanded first.

    `loose` files lie beside them, and are read as if they were members too.
    """

    given: FileSet
    loose: FileSet
    plain: FileSet  # the archives, and then the loose files

    @property
    def with_loose(self) -> FileSet:
        return FileSet.of([*self.given, *self.loose]) if len(self.loose) else self.given


def members_of(entries: Iterator[Entry], file: File, archive: str) -> tuple[dict[str, Place], int]:
    """The members by name, and how many were left out as clutter."""
    try:
        listed = list(entries)
    except OSError as error:
        raise unreadable(archive, error) from error
    found = unpacked(listed, archive, functools.partial(_same_content, file))
    kept = {name: at for name, at in found.items() if not any(map(is_clutter, name.split("/")))}
    return kept, len(found) - len(kept)


def _same_content(file: File, first: Place, second: Place) -> bool:
    if (first.size, first.crc) != (second.size, second.crc):
        return False
    size = first.size if first.method == RAW else 0  # a tar has no checksums
    parts = ((at, min(_COMPARE_BLOCK, size - at)) for at in range(0, size, _COMPARE_BLOCK))
    return all(
        file.read(first.offset + at, n) == file.read(second.offset + at, n) for at, n in parts
    )


def _expands_too_far(packed: NDArray[np.integer], size: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.asarray(size > FREE_EXPANSION + MAX_EXPANSION_IN_MEMORY * packed.astype(np.int64))


def table_of_places(archive: int, places: list[Place]) -> NDArray[np.void]:
    table = np.empty(len(places), PLACE)
    table["archive"] = archive
    for field, values in zip(Place._fields, np.array(places, np.uint64).T, strict=False):
        table[field] = np.minimum(values, np.iinfo(PLACE[field]).max)  # too large to read anyway
    return table


class ArchiveMembers(FileRows):
    """`places` has a `Place` and the number of its archive for each name."""

    image_sizes: NDArray[np.uint16]

    def __init__(
        self,
        archives: Archives,
        names: Strings,
        places: NDArray[np.void],
        image_sizes: NDArray[np.uint16],
    ) -> None:
        self.names, self.places, self.image_sizes = names, places, image_sizes
        self._archives = archives

    def __len__(self) -> int:
        return len(self.places)

    def versions(self, rows: NDArray[np.int64]) -> Iterator[str]:
        numbers, offsets = self.places["archive"][rows], self.places["offset"][rows]
        archives = list(self._archives.given.versions(np.arange(len(self._archives.given))))
        pairs = zip(numbers.tolist(), offsets.tolist(), strict=True)
        return (f"{archives[number]} {offset}" for number, offset in pairs)

    def read(self, rows: NDArray[np.int64]) -> Spans:
        places = self.places[rows]
        if (large := np.maximum(places["size"], places["extent"]) > FREE_EXPANSION).any():
            for row in rows[large].tolist():
                self._check_size(row)
        raw = self._raw(places, places["extent"])
        if (places["method"] == RAW).all():
            return raw
        contents: list[memoryview] = []
        try:
            for data, (*_, packed, size, crc, method) in zip(raw, places.tolist(), strict=True):
                contents.append(data if method == RAW else unpack(data, packed, size, crc, method))
        except BadMemberError as error:
            raise self._damaged(int(rows[len(contents)]), error) from error
        return Spans.of(contents)  # type: ignore[arg-type]

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        places = self.places[rows]
        return [self._ranges(places, places["extent"])]

    @contextlib.contextmanager
    def open(self, row: int) -> Iterator[BinaryIO]:
        place = self.places[row]
        if place["method"] != RAW or place["size"] > MAX_MEMBER_BYTES:
            with super().open(row) as whole:
                yield whole
            return
        with self._archives.plain[int(place["archive"])].open() as file:
            yield cast(BinaryIO, FilePart(file, int(place["offset"]), int(place["size"])))

    def each(self, rows: Sequence[int]) -> Iterator[bytes]:
        """The caller keeps them all in memory, so the expansion limit applies to their sum."""
        places = self.places[np.array(rows, np.int64)]
        packed = np.minimum(places["packed"], places["extent"])
        if (over := _expands_too_far(packed.cumsum(), places["size"].cumsum())).any():
            raise DataError(
                f"The texts up to {self.name(rows[int(over.argmax())])} claim to expand more than "
                f"{MAX_EXPANSION_IN_MEMORY} times. {_UNPACK_REMEDY}"
            )
        return super().each(rows)

    def heads(self, rows: NDArray[np.int64], size: int) -> list[bytes]:
        places = self.places[rows]
        enough = np.where(places["method"] == RAW, size, LONGEST_HEADER + size + 1024)
        raw = self._raw(places, np.minimum(places["extent"], enough))
        heads: list[bytes] = []
        try:
            for data, (*_, packed, _, _, method) in zip(raw, places.tolist(), strict=True):
                heads.append(
                    bytes(data) if method == RAW else unpack_head(data, packed, size, method)
                )
        except BadMemberError as error:
            raise self._damaged(int(rows[len(heads)]), error) from error
        return heads

    def name(self, row: int) -> str:
        number, given = int(self.places["archive"][row]), self._archives.given
        if number >= len(given):
            return str(self._archives.plain[number])
        return f"{self.names[row]} in {given[number]}"

    def path(self, row: int) -> str:
        """Within the source, with its archive as a folder."""
        number, given = int(self.places["archive"][row]), self._archives.given
        folder = f"{given.names[number]}/" if number < len(given) else ""
        return folder + self.names[row]

    @cached_fingerprint
    def fingerprint(self) -> str:
        places = self.places[evenly_spaced(len(self), 16)]
        places["offset"] += places["extent"] // 2
        places = places[places["method"] == RAW]  # a zip's members have checksums instead
        sample = self._raw(places, np.minimum(places["extent"] // 2, 4096))
        names = self.names
        return digest(
            names.buffer, names.bounds, self.places["size"], self.places["crc"], *map(bytes, sample)
        )

    def source_version(self) -> str:
        return self._archives.given.source_version()

    def _check_size(self, row: int) -> None:
        place = self.places[row]
        if max(place["size"], place["extent"]) > MAX_MEMBER_BYTES:
            claim = f"have over {MAX_MEMBER_BYTES >> 30} GiB"
        elif _expands_too_far(min(place["packed"], place["extent"]), place["size"]):
            claim = f"expand more than {MAX_EXPANSION_IN_MEMORY} times"
        else:
            return
        raise BadRowError(f"{self.name(row)} claims to {claim}. {_UNPACK_REMEDY}")

    def _raw(self, places: NDArray[np.void], sizes: NDArray[np.integer]) -> Spans:
        return self._ranges(places, sizes).read()

    def _ranges(self, places: NDArray[np.void], sizes: NDArray[np.integer]) -> ByteRanges:
        which, offsets = places["archive"].astype(np.int64), places["offset"].astype(np.int64)
        return ByteRanges(self._archives.plain, which, offsets, sizes.astype(np.int64))

    def _damaged(self, row: int, error: BadMemberError) -> BadRowError:
        return BadRowError(
            f"{self.name(row)} is damaged: {error}. Download or copy the archive again."
        )
