"""Images in zips and tars, WebDataset shards among them."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.contents import find_contents
from pixfeed._formats.images.index import (
    index_key,
    pack_strings,
    to_index,
    to_table,
    unpack_strings,
)
from pixfeed._formats.images.samples import find_samples
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._io.archive_entries import RAW
from pixfeed._io.archives import ArchiveMembers, Archives
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.packed import Strings
from pixfeed._io.tar import is_tar
from pixfeed._io.zip import is_zip
from pixfeed._util.progress import progress

NAME = "a zip or tar of pictures"  # `info --json` reports it, so it cannot change


def recognises(head: bytes, file: File) -> bool:
    return is_zip(head) or is_tar(head)


def read(files: FileSet, request: Request) -> Table:
    archives = Archives.of(files)
    key = index_key(NAME, files, request)
    index = stored_index(key, lambda: _build(archives, request), request.source)
    return to_table(
        index,
        request,
        lambda arrays: ArchiveMembers(archives, unpack_strings(arrays), arrays["places"]),
    )


def _build(archives: Archives, request: Request) -> Index:
    members, clutter = archives.scan()
    names, archive_of = list(members.names), members.places["archive"].tolist()

    def locate(files: NDArray[np.int64]) -> Index:
        taken = Strings.of(names[file] for file in files.tolist())
        return pack_strings(taken) | {"places": members.places[files]}

    # Archives are read as if unpacked into one folder, unless their names would clash there.
    paths = names
    if len(archives.given) > 1 and len(set(names)) < len(names):
        paths = [f"{number}/{name}" for number, name in zip(archive_of, names, strict=True)]
    splits = [_split_of(name) for name in archives.given.names]
    with progress(f"Reading the labels of {request.source}"):
        sharded = bool((members.places["method"] == RAW).all())
        samples = find_samples(members, paths, request, sharded)
        return to_index(
            find_contents(samples, request, [splits[number] for number in archive_of]),
            clutter,
            locate,
        )


def _split_of(archive: str) -> str | None:
    *folders, name = archive.split("/")
    return next(filter(None, map(split_named, reversed(folders))), None) or split_mentioned(name)
