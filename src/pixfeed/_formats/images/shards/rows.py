"""The rows of many shards, with only one shard's in memory at a time.

The rules for layouts, splits and labels look at a source as a whole, and take a kilobyte a row. So
they are shown a few samples of each group, and whatever belongs to no group. The other samples get
the split and the label of their group. If the rules treat any sample otherwise than its shard did,
shards depend on each other, and the rules must be shown everything.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.contents import Contents
from pixfeed._formats.images.index import pack_rows
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.shards.groups import GROUPS, Summary, may_name_images
from pixfeed._formats.images.shards.members import (
    IndexedMembers,
    Members,
    Numbers,
    loose_members,
    pack_members,
    samples_of,
    split_of,
    take_members,
)
from pixfeed._formats.images.shards.store import Shards
from pixfeed._formats.images.split import Split
from pixfeed._io.index import Arrays, Index, pack_strings, under_prefix, unpack_strings, with_prefix
from pixfeed._io.packed import Strings
from pixfeed._io.spool import Spool
from pixfeed._util.errors import DataError

_EXAMPLES = 3  # samples of each group that the rules are shown: as many as a message names

GroupKey = tuple[str | None, int]  # the split that the shard's name stands for, and a hash


@dataclass
class _Group:
    examples: list[tuple[int, int]] = field(default_factory=list)  # each one's shard and row there
    hidden: int = 0  # how many more samples it has
    split: int = -1
    row: int = -1  # that of its first example, in the split of the rows that are shown


class _Shown(NamedTuple):
    """What the rules are shown of a shard."""

    files: Numbers
    rows: Numbers  # the examples among its rows


def rows_by_groups(shards: Shards) -> Arrays | None:
    """As `pack_rows` gives them, or None if the shards depend on each other.

    For each split it adds each row's number among the members of its shard, if the metadata can
    be gathered shard by shard too.
    """
    loose = shards.archives.loose
    if any(may_name_images(file.name, str(file), file.read(0, file.size)) for file in loose):
        return None
    return _Merge(shards).arrays()


class _Merge:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._groups: dict[GroupKey, _Group] = {}
        self._shown: list[_Shown] = []

    def arrays(self) -> Arrays | None:
        shards = self._shards
        summaries = [Summary.of(each) for each in self._each()]
        if not all(summary.is_separable for summary in summaries):
            return None
        shared = self._repeated("key_hashes")  # these samples may belong to each other
        names_clash = len(shared) > 0 and len(self._repeated("name_hashes")) > 0
        if names_clash:  # each shard is then a folder of its own
            shared = shared[:0]
        parts = []
        for number, groups in enumerate(self._each()):
            self._shown.append(self._choose(number, groups, shared))
            parts.append(Members.of(shards, number, self._shown[-1].files))
        self._starts = np.cumsum([0, *(len(shown.files) for shown in self._shown)])
        try:
            samples, members = samples_of(
                shards, [*parts, *loose_members(shards.archives)], names_clash
            )
            self._count_hidden(samples)
            clutter = sum(part.clutter for part in parts)
            index, found = pack_rows(samples, shards.request, members.pack, clutter)
        except DataError:
            if any(summary.has_failed for summary in summaries):
                raise
            return None
        layouts = {summary.layout for summary in summaries} - {None}
        if layouts - {samples.layout} or not self._place_groups(found):
            return None
        is_separate = not len(shared) and all(
            summary.layout or not len(shown.files)
            for summary, shown in zip(summaries, self._shown, strict=True)
        )
        spool = Spool()
        for number, groups in enumerate(self._each()):
            for chunk in self._chunks(number, groups, members, list(found.splits.values())):
                spool.extend({k: v for k, v in chunk.items() if is_separate or "members" not in k})
        return {**spool.arrays(), "summary": index["summary"]}

    def _each(self) -> Iterator[Index]:
        return (self._shards.result(number, GROUPS) for number in range(len(self._shards)))

    def _repeated(self, name: str) -> NDArray[np.uint64]:
        """The hashes that occur more than once, in order."""
        hashes = np.empty(sum(len(groups[name]) for groups in self._each()), np.uint64)
        start = 0
        for groups in self._each():
            hashes[start : start + len(groups[name])] = groups[name]
            start += len(groups[name])
        hashes.sort()
        return hashes[1:][hashes[1:] == hashes[:-1]]

    def _key(self, number: int, hashed: int) -> GroupKey:
        return split_of(self._shards.archives.given.names[number]), hashed

    def _choose(self, number: int, groups: Index, shared: NDArray[np.uint64]) -> _Shown:
        """Sorts a shard's rows into the groups. Those that are in none are all shown."""
        of_file, summary = groups["sample_of_file"], Summary.of(groups)
        if summary.layout is None:
            return _Shown(np.arange(len(of_file)), np.zeros(0, np.int64))
        of_row = of_file[groups["files"][0]]
        is_grouped = np.bincount(of_row)[of_row] == 1
        if len(shared):
            hashes = groups["key_hashes"][of_row]
            is_grouped &= shared[shared.searchsorted(hashes) % len(shared)] != hashes
        examples, outer = [], self._key(number, 0)[0]
        for row, hashed in zip(
            np.flatnonzero(is_grouped).tolist(), groups["groups"][is_grouped].tolist(), strict=True
        ):
            if (group := self._groups.get((outer, hashed))) is None:
                group = self._groups[outer, hashed] = _Group()
            if len(group.examples) < _EXAMPLES or row == summary.smallest:
                group.examples.append((number, row))
                examples.append(row)
            else:
                group.hidden += 1
        is_grouped[examples] = False
        is_hidden = np.zeros(len(groups["key_hashes"]), bool)
        is_hidden[of_row[is_grouped]] = True
        return _Shown(np.flatnonzero(~is_hidden[of_file]), np.array(examples, np.int64))

    def _as_shown(self, number: int, files: NDArray[Any]) -> Numbers:
        """The numbers that the rules know these files of a shard by. A missing one stays -1."""
        found = self._starts[number] + self._shown[number].files.searchsorted(files)
        return np.where(files < 0, -1, found)

    def _examples(self) -> Iterator[tuple[int, Index, int, _Group]]:
        for number, groups in enumerate(self._each()):
            for row in self._shown[number].rows.tolist():
                key = self._key(number, int(groups["groups"][row]))
                yield number, groups, row, self._groups[key]

    def _count_hidden(self, samples: Samples) -> None:
        """So that messages count right, the first example of a group stands for the hidden."""
        for number, groups, row, group in self._examples():
            if group.hidden and group.examples[0] == (number, row):
                of_file, shown = groups["sample_of_file"], self._shown[number].files
                files = np.flatnonzero(of_file[shown] == of_file[groups["files"][0, row]])
                files += self._starts[number]
                samples.stands_for |= dict.fromkeys(files.tolist(), 1 + group.hidden)

    def _place_groups(self, found: Contents) -> bool:
        """Finds each group's split and label. False if an example has not come out as expected."""
        splits, places = list(found.splits.values()), {}
        for i, split in enumerate(splits):
            files = split.images["image"]
            if (np.diff(files) <= 0).any():
                return False
            places |= {file: (i, row) for row, file in enumerate(files.tolist())}
        for number, groups, row, group in self._examples():
            files = self._as_shown(number, groups["files"][:, row]).tolist()
            if files[0] not in places:
                return False
            i, at = places[files[0]]
            if group.split < 0:
                group.split, group.row = i, at
            split, own = splits[i], dict(zip(Summary.of(groups).fields, files, strict=True))
            labels, captions = split.labels, split.captions
            if (
                i != group.split
                or any(own.get(name) != each[at] for name, each in split.images.items())
                or not own.keys() <= {*split.images, *split.problems}
                or (labels is not None and not np.array_equal(labels[at], labels[group.row]))
                or (captions is not None and captions[at] != _captions(groups)[row])
            ):
                return False
        return True

    def _chunks(
        self, number: int, groups: Index, members: IndexedMembers, splits: list[Split]
    ) -> Iterator[Index]:
        """A shard's part of the arrays of each split: its shown and hidden rows, in their order."""
        shown, index, fields = (
            self._shown[number],
            self._shards.index(number),
            Summary.of(groups).fields,
        )
        hidden = np.zeros(0, np.int64)
        places = np.zeros((0, 2), np.int64)
        if fields:
            hidden = np.flatnonzero(~np.isin(groups["files"][0], shown.files))
            hashes, which = np.unique(groups["groups"][hidden], return_inverse=True)
            outer = self._key(number, 0)[0]
            found = [self._groups[outer, hashed] for hashed in hashes.tolist()]
            places = np.array([(g.split, g.row) for g in found], np.int64).reshape(-1, 2)[which]
        for i, split in enumerate(splits):
            main = split.images["image"]
            own = np.arange(*main.searchsorted(self._starts[number : number + 2]))
            rows, stand_ins = hidden[places[:, 0] == i], places[places[:, 0] == i, 1]
            if not len(own) + len(rows):
                continue
            files = shown.files[main[own] - self._starts[number]]
            if len(rows):
                files = np.concatenate([files, groups["files"][0, rows]])
            order = files.argsort()
            chunk: Index = {"members": files[order].astype(np.int32)}
            for j, (name, each) in enumerate(split.images.items()):
                parts = [members.take(each[own])]
                if len(rows):
                    parts.append(
                        take_members(index, number, groups["files"][fields.index(name), rows])
                    )
                names, *arrays = zip(*parts, strict=True)
                joined = (np.concatenate(array)[order] for array in arrays)
                chunk |= with_prefix(
                    f"{j}/", pack_members(Strings.joined(names).take(order), *joined)
                )
            if split.labels is not None:
                chunk["labels"] = split.labels[np.concatenate([own, stand_ins])[order]]
            if split.captions is not None:
                texts = [
                    split.captions.take(own),
                    *[_captions(groups).take(rows) for _ in rows[:1]],
                ]
                chunk |= with_prefix("captions/", pack_strings(Strings.joined(texts).take(order)))
            yield with_prefix(f"{i}/", chunk)


def _captions(groups: Index) -> Strings:
    return unpack_strings(under_prefix("captions/", groups))
