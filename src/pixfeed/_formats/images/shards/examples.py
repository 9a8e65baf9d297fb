"""Chooses the samples that stand for their groups, over all shards."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.shards.groups import Groups, groups_of
from pixfeed._formats.images.shards.members import Numbers, split_of
from pixfeed._formats.images.shards.store import Shards

_EXAMPLES = 3  # of each group: as many as a message names


@dataclass
class Group:
    examples: list[tuple[int, int]] = field(default_factory=list)  # each one's shard and row there
    omitted: int = 0  # how many more samples it has
    split: int = -1
    row: int = -1  # of its first example, within that split of the chosen files


class Example(NamedTuple):
    shard: int
    groups: Groups  # of that shard
    row: int  # within it
    group: Group


class Examples:
    """The chosen files are those of the examples, and of all samples that are in no group.

    They are numbered through, shard after shard.
    """

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._groups: dict[str | None, dict[int, Group]] = {}  # by the shard's split, and the hash
        self._rows: list[list[int]] = []  # each shard's examples
        shared = _repeated(shards, "key_hashes")
        self.names_clash = len(shared) > 0 and len(_repeated(shards, "name_hashes")) > 0
        if self.names_clash:  # each shard is then like a folder of its own
            shared = shared[:0]
        self.files = [self._choose(number, shared) for number in range(len(shards))]  # by shard
        self.starts = np.cumsum([0, *map(len, self.files)])

    def __iter__(self) -> Iterator[Example]:
        for number, rows in enumerate(self._rows):
            groups, by_hash = groups_of(self._shards, number), self.groups(number)
            for row in rows:
                yield Example(number, groups, row, by_hash[int(groups.of_row[row])])

    def groups(self, number: int) -> dict[int, Group]:
        """Those that a shard's rows may be in, by their hashes."""
        return self._groups.setdefault(split_of(self._shards.archives.given.names[number]), {})

    def numbers(self, shard: int, files: NDArray[np.integer]) -> Numbers:
        """Those of chosen files of a shard. A missing file stays -1."""
        return np.where(files < 0, -1, self.starts[shard] + self.files[shard].searchsorted(files))

    def counts(self) -> dict[int, int]:
        """How many files each one of a group's first example stands for."""
        counts: dict[int, int] = {}
        for shard, groups, row, group in self:
            if group.omitted and group.examples[0] == (shard, row):
                samples = groups.sample_of_file
                own = np.flatnonzero(samples[self.files[shard]] == samples[groups.files[0, row]])
                counts |= dict.fromkeys((self.starts[shard] + own).tolist(), 1 + group.omitted)
        return counts

    def _choose(self, number: int, shared: NDArray[np.uint64]) -> Numbers:
        """Samples whose names are `shared` may belong together, so they are in no group."""
        groups, by_hash, examples = groups_of(self._shards, number), self.groups(number), []
        keys, smallest = groups.arrays["key_hashes"], groups.summary.smallest
        samples = groups.sample_of_file[groups.files[0]]
        is_omitted = np.bincount(samples)[samples] == 1
        if len(shared):
            is_omitted &= shared[shared.searchsorted(keys[samples]) % len(shared)] != keys[samples]
        rows = np.flatnonzero(is_omitted)
        for row, hashed in zip(rows.tolist(), groups.of_row[rows].tolist(), strict=True):
            if (group := by_hash.get(hashed)) is None:
                group = by_hash[hashed] = Group()
            if len(group.examples) < _EXAMPLES or row == smallest:
                group.examples.append((number, row))
                examples.append(row)
            else:
                group.omitted += 1
        self._rows.append(examples)
        is_omitted[examples] = False
        return np.flatnonzero(~np.isin(groups.sample_of_file, samples[is_omitted]))


def _repeated(shards: Shards, name: str) -> NDArray[np.uint64]:
    """The hashes that occur more than once, in order."""

    def each() -> Iterator[NDArray[np.uint64]]:
        return (groups_of(shards, number).arrays[name] for number in range(len(shards)))

    hashes, start = np.empty(sum(map(len, each())), np.uint64), 0
    for own in each():
        hashes[start : start + len(own)] = own
        start += len(own)
    hashes.sort()
    return np.compress(hashes[1:] == hashes[:-1], hashes[1:])
