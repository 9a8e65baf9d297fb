"""The index of one archive: all that opening needs to know of it, from one pass through it.

It depends on no option of `pf.open`, and on no other archive.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.samples import (
    ALL_TEXT_SUFFIXES,
    has_image_suffix,
    image_suffixes,
    is_image,
)
from pixfeed._image import jpeg
from pixfeed._image.decoders import stated_size
from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._io.archive_entries import Entry, Place
from pixfeed._io.archives import members_of, table_of_places
from pixfeed._io.files import File
from pixfeed._io.forward import open_forward
from pixfeed._io.index import Index, pack_json, pack_strings, unpack_json, unpack_strings
from pixfeed._io.packed import Spans, Strings
from pixfeed._io.tar import tar_entries
from pixfeed._io.zip import is_zip, zip_entries
from pixfeed._util.errors import DamagedFileError

VERSION = 1  # raise it when the same archive would give another index
MAX_KEPT = 1 << 30  # bytes of an archive's texts; the rest are read when they are needed

_HEAD = 4096  # bytes that hold most JPEG headers
_SIGNATURE, _FIRST_KEY = 16, 256  # bytes that tell an image, and a trainer's latents
_MAX_TEXT, _MAX_IMAGE = 1 << 20, 1 << 24
_MAX_SIDE = np.iinfo(np.uint16).max
_DECODING = Decoding()
# What the pass learns of a member: where its first bytes are kept, and an image's size.
DETAILS = np.dtype([("start", "<u4"), ("stop", "<u4"), ("height", "<u2"), ("width", "<u2")])


@dataclass(frozen=True)
class ShardIndex:
    """A zip's members are sorted by name. An inner tar's stand in its place, as "x.tar/name"."""

    arrays: Index

    @property
    def names(self) -> Strings:
        return unpack_strings(self.arrays)

    @property
    def places(self) -> NDArray[np.void]:
        """With 0 for the archive's number."""
        return self.arrays["places"]

    @property
    def image_sizes(self) -> NDArray[np.uint16]:
        return np.stack([self.arrays["details"][side] for side in ("height", "width")], axis=1)

    @property
    def summary(self) -> Any:
        """How much "clutter" was left out, its "inner_tars" with their members, any "damage"."""
        return unpack_json(self.arrays["summary"])

    def kept(self) -> Spans:
        """The whole of each text file, and the first bytes of other files that may be no images."""
        details = self.arrays["details"]
        size = int(details["stop"].max(initial=1))
        data = zlib.decompressobj().decompress(self.arrays["kept"].data, max(size, 1))
        starts, stops = (details[key].astype(np.int64) for key in ("start", "stop"))
        return Spans(np.frombuffer(data, np.uint8), starts, stops)


def scan(file: File, archive: str, advance: Callable[[float], None]) -> Index:
    """`file` is not compressed, and `archive` is its name in messages. `advance` gets bytes."""
    scanner, damage = _Scanner(file, archive, advance), None
    try:
        members = scanner.members()
    except DamagedFileError as error:  # it is stored, so that nobody reads the archive again
        scanner, members, damage = _Scanner(file, archive, advance), {}, str(error)
    details = [scanner.details.get(place.offset, (0, 0, 0, 0)) for place in members.values()]
    summary = {"clutter": scanner.clutter, "inner_tars": scanner.inner_tars, "damage": damage}
    return pack_strings(Strings.of(members)) | {
        "places": table_of_places(0, list(members.values())),
        "details": np.array(details, DETAILS),
        "kept": np.frombuffer(zlib.compress(scanner.kept, 1), np.uint8),
        "summary": pack_json(summary),
    }


class _Scanner:
    def __init__(self, file: File, archive: str, advance: Callable[[float], None]) -> None:
        self._file, self._archive, self._advance = file, archive, advance
        self._reported = 0
        self.clutter = 0
        self.inner_tars: list[tuple[str, int, int]] = []
        self.details: dict[int, tuple[int, int, int, int]] = {}  # by offset, which links share
        self.kept = bytearray()

    def members(self) -> dict[str, Place]:
        if is_zip(self._file.read(0, 4)):
            listed = self._listed(zip_entries(self._file, self._archive), self._archive)
            return dict(sorted(listed.items()))
        with open_forward(self._file) as stream:
            found = self._tar(stream, 0, self._file.size, self._archive)
            tars = {n: at for n, at in found.items() if n.endswith(".tar")}
            if not tars or image_suffixes(Strings.of(found)).any():
                return found
            members: dict[str, Place] = {}
            for tar, at in tars.items():
                shown = f"{tar} in {self._archive}"
                inner = self._tar(stream, at.offset, at.offset + at.size, shown)
                self.inner_tars.append((tar, len(members), len(members) + len(inner)))
                members |= {f"{tar}/{name}": place for name, place in inner.items()}
            return members | {name: at for name, at in found.items() if name not in tars}

    def _listed(self, entries: Iterator[Entry], archive: str) -> dict[str, Place]:
        found, clutter = members_of(entries, self._file, archive)
        self.clutter += clutter
        return found

    def _tar(self, stream: BinaryIO, first: int, stop: int, archive: str) -> dict[str, Place]:
        def entries() -> Iterator[Entry]:
            for name, place in tar_entries(stream, first, stop, archive):
                if isinstance(place, Place) and not name.endswith(".tar"):
                    self._look_into(stream, name, place)
                yield name, place

        return self._listed(entries(), archive)

    def _look_into(self, stream: BinaryIO, name: str, place: Place) -> None:
        offset, size, start = place.offset, place.size, len(self.kept)
        stream.seek(offset)
        data, sides = stream.read(min(size, _HEAD)), (0, 0)
        if is_an_image := is_image(data):
            # A disk is asked for no more than the header, and only a JPEG's says it all.
            if self._file.is_remote and _HEAD < size <= _MAX_IMAGE:
                data += stream.read(size - _HEAD)
            if data.startswith(jpeg.SIGNATURE) or (self._file.is_remote and len(data) == size):
                sides = _sides(data)
        if not has_image_suffix(name) and start + _MAX_TEXT <= MAX_KEPT:
            is_text = not is_an_image and (
                0 not in data or name.lower().endswith(ALL_TEXT_SUFFIXES)
            )
            is_whole = is_text and size <= _MAX_TEXT
            head = _FIRST_KEY if name.endswith((".npz", ".safetensors")) else _SIGNATURE
            self.kept += data + stream.read(size - len(data)) if is_whole else data[:head]
        self.details[offset] = start, len(self.kept), *sides
        if offset - self._reported > 1 << 22:
            self._advance(offset - self._reported)
            self._reported = offset


def _sides(data: bytes) -> tuple[int, int]:
    with contextlib.suppress(DecodeError):  # reported when the row is read
        if max(sides := stated_size(memoryview(data), _DECODING)) <= _MAX_SIDE:
            return sides
    return 0, 0
