"""The arrays that a format lists, and what their names say about splits and shards."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pixfeed._formats.arrays.stored import StoredArray
from pixfeed._formats.format import Request
from pixfeed._formats.keys import Key
from pixfeed._formats.splits import WORD, split_mentioned, split_named
from pixfeed._io.files import File, FileSet
from pixfeed._io.listing import natural_key


class Entry(NamedTuple):
    """One array of a source. Those with the same key and split are shards, in this order."""

    key: str  # with "/" after each group
    array: StoredArray
    split: str | None = None  # what its file's name says; a split in the key overrides that


@dataclass(frozen=True, eq=False)
class NamedArray(Key):
    """The shards of one array."""

    name: str  # the key without its split
    shards: list[StoredArray]

    @property
    def first(self) -> StoredArray:
        return self.shards[0]

    @property
    def words(self) -> str:
        """The words of the name's last part, in lower case and separated by spaces."""
        return " ".join(WORD.findall(self.name.rpartition("/")[2])).lower()

    def is_called(self, name: str) -> bool:
        return name.strip("/").removesuffix(".npy") in (self.key, self.name)

    def __str__(self) -> str:
        return f"{self.key!r} {self.first.shape}"


def take_split(key: str, asked: str | None) -> tuple[str | None, str]:
    """The split in a key such as "training/features" or "test_set_x", and the rest of it."""
    *groups, last = key.split("/")
    for i, group in enumerate(groups):
        if split := group if group == asked else split_mentioned(group):
            return split, "/".join([*groups[:i], *groups[i + 1 :], last])
    for word in reversed(list(WORD.finditer(last))):
        if split := split_named(word[0]):
            before, after = last[: word.start()], last[word.end() :]
            after = re.sub(r"(?i)^[-_. ]?set(?![a-z])", "", after)
            rest = "_".join(filter(None, [before.rstrip("-_. "), after.lstrip("-_. ")]))
            return split, "/".join(filter(None, [*groups, rest])) or "data"
    return None, key


def in_order(files: FileSet, request: Request) -> Iterable[tuple[str, File]]:
    """Each file with its name: in natural order, unless the caller chose an order."""
    names = list(files.names)
    pairs = list(zip(names, files, strict=True))
    is_chosen = request.is_list or names != sorted(names)
    return pairs if is_chosen else sorted(pairs, key=lambda pair: natural_key(pair[0]))
