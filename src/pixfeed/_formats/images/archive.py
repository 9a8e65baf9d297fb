"""Images in zips and tars, WebDataset shards among them."""

from dataclasses import dataclass

from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.index import pack_metadata, pack_rows, read_container
from pixfeed._formats.images.shards.groups import GROUPS
from pixfeed._formats.images.shards.members import Members, loose_members, samples_of
from pixfeed._formats.images.shards.metadata import metadata_by_shards, metadata_step
from pixfeed._formats.images.shards.rows import rows_by_groups
from pixfeed._formats.images.shards.store import Shards
from pixfeed._io.archives import ArchiveMembers
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Arrays, Index, unpack_strings
from pixfeed._io.tar import is_tar
from pixfeed._io.zip import is_zip

NAME = "a zip or tar of images"

_LARGE = 1 << 26  # bytes of shards, below which all their rows fit in memory with ease


def recognises(head: bytes, file: File) -> bool:
    return is_zip(head) or is_tar(head)


def read(files: FileSet, request: Request, tables: FileSet | None = None) -> Table:
    """`tables` lie beside the archives, and may have the labels or captions of their images."""
    loose = files.take([]) if tables is None else tables
    return read_container(_Container(Shards(files, loose, request)), request)


@dataclass(frozen=True)
class _Container:
    shards: Shards

    @property
    def files(self) -> FileSet:
        return self.shards.archives.with_loose

    def is_slow_to_scan(self, request: Request) -> bool:
        return True

    def prepare(self, request: Request, rows: Index | None, taken: list[str]) -> None:
        if rows is None:
            self.shards.prepare(GROUPS if self._is_large else None)
        else:
            self.shards.prepare(metadata_step(taken) if "0/members" in rows else None)

    def rows(self, request: Request) -> Arrays:
        if self._is_large and (rows := rows_by_groups(self.shards)):
            return rows
        parts = self._all_members()
        samples, members = samples_of(self.shards, parts)
        return pack_rows(samples, request, members.pack, sum(part.clutter for part in parts))[0]

    def metadata(self, request: Request, rows: Index, taken: list[str]) -> Arrays:
        if "0/members" in rows:
            return metadata_by_shards(self.shards, rows, taken)
        return pack_metadata(samples_of(self.shards, self._all_members())[0], request, taken)

    def restore(self, arrays: Index) -> ArchiveMembers:
        names, archives = unpack_strings(arrays), self.shards.archives
        return ArchiveMembers(archives, names, arrays["places"], arrays["image_sizes"])

    @property
    def _is_large(self) -> bool:
        return len(self.shards) > 1 and self.shards.archives.plain.sizes.sum() >= _LARGE

    def _all_members(self) -> list[Members]:
        packed = (Members.of(self.shards, number) for number in range(len(self.shards)))
        return [*packed, *loose_members(self.shards.archives)]
