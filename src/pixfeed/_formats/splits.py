"""The three splits, however a source spells them."""

import re
from collections.abc import Collection

from pixfeed._formats.format import Request
from pixfeed._util.errors import DataError, Message, SplitNeededError

WORD = re.compile(r"[tT]10[kK]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

_SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}


def split_named(name: str) -> str | None:
    """The split that a whole name stands for, such as that of a folder."""
    return _SPLITS.get(name.lower())


def standard_split(split: object) -> str:
    """A user's `split` in its usual spelling. Any other name stays as it is."""
    if not isinstance(split, str):
        raise TypeError(f'split must be a name such as "train", not {split!r}.')
    return split_named(split) or split


def split_mentioned(name: str) -> str | None:
    """The split that a word of this file name stands for; the last one, if there are several."""
    return next(filter(None, map(split_named, reversed(WORD.findall(name)))), None)


def choose_split(found: Collection[str | None], request: Request) -> str | None:
    """The requested one of a source's splits. None stands for rows that belong to no split."""
    names = ", ".join(sorted({repr(split) for split in found if split is not None}))
    if request.split is None:
        if len(splits := tuple(set(found))) == 1:
            return next(iter(found))
        if None in found:
            problem = f"has data in splits ({names}) and data outside them"
            remedy = "Choose with {split}, or give the path of the part that you want."
        else:
            problem, remedy = f"has the splits {names}", "Choose one with {split}."
        raise SplitNeededError(Message(f"{request.source} {problem}.", remedy), splits)
    if request.split in found:
        return request.split
    remedy = "It has {}." if names else "It has none, so leave {split} out."
    raise DataError(Message(f"{request.source} has no split {request.split!r}.", remedy, names))
