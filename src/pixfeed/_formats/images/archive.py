"""Images in zips and tars, WebDataset shards among them."""

import posixpath
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.index import read_container
from pixfeed._formats.images.samples import Samples, find_samples, row_suffixes
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._io.archive_entries import RAW
from pixfeed._io.archives import ArchiveMembers, Archives
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, pack_strings, unpack_strings
from pixfeed._io.packed import Strings
from pixfeed._io.tar import is_tar
from pixfeed._io.zip import is_zip

NAME = "a zip or tar of pictures"  # `info --json` reports it, so it cannot change


def recognises(head: bytes, file: File) -> bool:
    return is_zip(head) or is_tar(head)


def read(files: FileSet, request: Request, tables: FileSet | None = None) -> Table:
    """`tables` lie beside the archives, and may have the labels or captions of their images."""
    return read_container(_Container(Archives.of(files, tables)), request)


@dataclass(frozen=True)
class _Container:
    archives: Archives

    @property
    def files(self) -> FileSet:
        return self.archives.with_loose

    def is_slow_to_scan(self, request: Request) -> bool:
        return True

    def scan(self, request: Request) -> tuple[Samples, int]:
        given = list(self.archives.given.names)
        members, clutter, inner_tars = self.archives.scan(
            lambda names: bool(row_suffixes(Strings.of(names), request).any())
        )
        names, numbers = list(members.names), members.places["archive"].tolist()
        packed = int((members.places["archive"] < len(given)).sum())
        # Archives are read as if unpacked into one folder, unless their names would clash there.
        paths = names
        if len(given) > 1 and len(set(names[:packed])) < packed:
            paths = [f"{n}/{name}" for n, name in zip(numbers[:packed], names, strict=False)]
            paths += names[packed:]
        samples = find_samples(members, paths, request)
        samples.root = posixpath.basename(given[0]).partition(".")[0] if len(given) == 1 else ""
        samples.is_sharded = bool((members.places["method"] == RAW).all())
        samples.beside = range(packed, len(names))
        given += names[packed:]
        splits = list(map(_split_of, given))
        samples.outer_splits = [splits[number] for number in numbers]
        samples.archives = [given[number] for number in numbers]
        for tar, files in inner_tars:  # its name is no folder
            above, split = posixpath.dirname(tar), _split_of(tar)
            for file in files:
                below = samples.folders[file][len(tar) + 1 :]
                samples.folders[file] = posixpath.join(above, below).strip("/")
                samples.archives[file] += f"/{tar}"
                samples.outer_splits[file] = split or samples.outer_splits[file]
        return samples, clutter

    def locate(self, samples: Samples, files: NDArray[np.int64]) -> Index:
        members = samples.members
        assert isinstance(members, ArchiveMembers)
        taken = Strings.of(members.names[file] for file in files.tolist())
        return pack_strings(taken) | {"places": members.places[files]}

    def restore(self, arrays: Index) -> ArchiveMembers:
        return ArchiveMembers(self.archives, unpack_strings(arrays), arrays["places"])


def _split_of(archive: str) -> str | None:
    *folders, name = archive.split("/")
    return next(filter(None, map(split_named, reversed(folders))), None) or split_mentioned(name)
