"""Makes `Samples` of the members of shards, from their indexes alone."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.samples import Samples, find_samples
from pixfeed._formats.images.shards.scan import ShardIndex
from pixfeed._formats.images.shards.store import Shards
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._formats.unused import Note
from pixfeed._io.archive_entries import RAW, Place
from pixfeed._io.archives import ArchiveMembers, Archives, table_of_places
from pixfeed._io.index import Index, pack_strings
from pixfeed._io.packed import Spans, Strings
from pixfeed._util.errors import DataError, Message

_MAX_NAMED = 10  # damaged shards, in the warning

Numbers = NDArray[np.int64]


class Located(NamedTuple):
    """Members, as the index of a source stores them."""

    names: Strings
    places: NDArray[np.void]
    image_sizes: NDArray[np.uint16]

    @classmethod
    def of(cls, index: ShardIndex, number: int, files: Numbers) -> "Located":
        places = index.places[files]
        places["archive"] = number
        return cls(index.names.take(files), places, index.image_sizes[files])

    @classmethod
    def joined(cls, parts: Sequence["Located"]) -> "Located":
        names, places, sizes = zip(*parts, strict=True)
        return cls(Strings.joined(names), np.concatenate(places), np.concatenate(sizes))

    def take(self, rows: Numbers) -> "Located":
        return Located(self.names.take(rows), self.places[rows], self.image_sizes[rows])

    def pack(self) -> Index:
        return pack_strings(self.names) | {"places": self.places, "image_sizes": self.image_sizes}


class Members(NamedTuple):
    """Some members of one shard, or a loose file."""

    archive: int
    located: Located
    kept: Spans
    inner_tars: list[tuple[str, range]]
    clutter: int = 0
    damage: str | None = None

    @property
    def names(self) -> Strings:
        return self.located.names

    @classmethod
    def of(cls, shards: Shards, number: int, files: Numbers | None = None) -> "Members":
        """`files` are ascending. The default is all."""
        index = shards.index(number)
        kept, summary = index.kept(), index.summary
        if files is None:
            files = np.arange(len(index.places))
        else:
            kept = Spans.of(bytes(kept[file]) for file in files.tolist())
        tars = [(tar, range(*files.searchsorted(ends))) for tar, *ends in summary["inner_tars"]]
        located = Located.of(index, number, files)
        return cls(number, located, kept, tars, summary["clutter"], summary["damage"])


def loose_members(archives: Archives) -> Iterable[Members]:
    for i, size in enumerate(archives.loose.sizes.tolist()):
        number, name = len(archives.given) + i, Strings.of([archives.loose.names[i]])
        places = table_of_places(number, [Place(0, size, size, size, 0, RAW)])
        yield Members(
            number, Located(name, places, np.zeros((1, 2), np.uint16)), Spans.of([b""]), []
        )


class IndexedMembers(ArchiveMembers):
    """They are read from the shards' indexes, where those have the bytes."""

    def __init__(self, archives: Archives, parts: list[Members]) -> None:
        super().__init__(archives, *Located.joined([part.located for part in parts]))
        self._kept = Spans.joined([part.kept for part in parts])

    def read(self, rows: Numbers) -> Spans:
        kept = self._kept.take(rows)
        is_kept = (kept.stops - kept.starts == self.places["size"][rows]).all()
        return (
            kept if is_kept and (self.places["method"][rows] == RAW).all() else super().read(rows)
        )

    def heads(self, rows: Numbers, size: int) -> list[bytes]:
        kept = self._kept.take(rows)
        lacking = kept.stops - kept.starts < np.minimum(self.places["size"][rows], size)
        read = iter(super().heads(rows[lacking], size) if lacking.any() else ())
        pairs = zip(kept, lacking.tolist(), strict=True)
        return [next(read) if lacks else bytes(data[:size]) for data, lacks in pairs]

    def locate(self, files: Numbers) -> Located:
        names = Strings.of(map(self.names.__getitem__, files.tolist()))  # `take` needs more memory
        return Located(names, self.places[files], self.image_sizes[files])

    def pack(self, files: Numbers) -> Index:
        return self.locate(files).pack()


def samples_of(
    shards: Shards, parts: list[Members], names_clash: bool | None = None
) -> tuple[Samples, IndexedMembers]:
    """Archives are read as if unpacked into one folder, unless their names would clash there.

    `names_clash` says whether they do, if these are not all their members.
    """
    archives, damaged = shards.archives, [part.damage for part in parts if part.damage]
    if len(damaged) == len(shards):
        raise DataError(damaged[0])
    members = IndexedMembers(archives, parts)
    names, numbers = list(members.names), members.places["archive"].tolist()
    packed = int((members.places["archive"] < len(shards)).sum())
    if names_clash is None:
        names_clash = len(shards) > 1 and len(set(names[:packed])) < packed
    paths = names
    if names_clash:
        paths = [f"{n}/{name}" for n, name in zip(numbers[:packed], names, strict=False)]
        paths += names[packed:]
    samples = find_samples(members, paths, shards.request)
    if len(shards) == 1:
        samples.root = posixpath.basename(archives.given.names[0]).partition(".")[0]
    samples.is_sharded = bool((members.places["method"] == RAW).all())
    samples.beside = range(packed, len(names))
    for part in parts:
        first, is_loose = len(samples.archives), part.archive >= len(shards)
        name = part.names[0] if is_loose else archives.given.names[part.archive]
        samples.archives += [name] * len(part.names)
        samples.outer_splits += [split_of(name)] * len(part.names)
        for tar, files in part.inner_tars:  # its name is no folder
            above, split = posixpath.dirname(tar), split_of(tar)
            for file in range(first + files.start, first + files.stop):
                below = samples.folders[file][len(tar) + 1 :]
                samples.folders[file] = posixpath.join(above, below).strip("/")
                samples.archives[file] += f"/{tar}"
                samples.outer_splits[file] = split or samples.outer_splits[file]
    if damaged:
        problem = f"{len(damaged):,} of {len(shards):,} shards are left out:"
        samples.notes.append(Note(Message(" ".join([problem, *damaged[:_MAX_NAMED]]))))
    return samples, members


def split_of(archive: str) -> str | None:
    *folders, name = archive.split("/")
    return next(filter(None, map(split_named, reversed(folders))), None) or split_mentioned(name)
