"""Sorts shards into splits by their names, and notices a missing one."""

import posixpath
import re
from collections import defaultdict

from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split, split_mentioned, split_named
from pixfeed._io.files import FileSet
from pixfeed._util.errors import DataError

_NUMBERED = re.compile(r"(?P<series>.*?)[-_.](?P<number>\d{1,9})-of-(?P<total>\d{1,9})(?!\d)")
_TFDS = re.compile(r"\w+-(?P<split>[A-Za-z]\w*)\.tfrecord")  # the series, after the dataset's name


def is_numbered(name: str) -> bool:
    """Whether a file is named as `train-00003-of-00016` is."""
    return _NUMBERED.match(name) is not None


def choose_shards(files: FileSet, request: Request) -> tuple[FileSet, FileSet]:
    """The files of the requested split, and those of the others.

    Only a folder must be complete and hold one dataset: a glob or a list may take any shards.
    """
    names = list(files.names)
    splits = _splits(names, request.split, request.is_folder)
    split = choose_split(splits, request)
    chosen = files.take([i for i, its in enumerate(splits) if its == split])
    if request.is_folder:
        if split is not None or any(map(is_numbered, chosen.names)):
            _check_one_dataset(list(chosen.names), request)
        _check_complete(chosen)
    return chosen, files.take([i for i, its in enumerate(splits) if its != split])


def _splits(names: list[str], requested: str | None, whole: bool) -> list[str | None]:
    """A series such as `extra-0-of-2` or `test_hard-0-of-2` is a split if there are others."""
    usual, series = [split_mentioned(name) for name in names], [_series(name) for name in names]
    sharing: dict[str | None, set[str | None]] = defaultdict(set)
    for split, its_series in zip(usual, series, strict=True):
        sharing[split].add(its_series)
    splits = []
    for split, own in zip(usual, series, strict=True):
        is_ambiguous = len(sharing[split]) > 1 or (split is None and len(sharing) > 1)
        if own and (tfds := _TFDS.fullmatch(own)):
            split = split_named(tfds["split"]) or tfds["split"]
        elif own and (own == requested or (whole and is_ambiguous)):
            split = split_named(own) or own
        splits.append(split)
    return splits


def _series(name: str) -> str | None:
    numbered = _NUMBERED.match(posixpath.basename(name))
    return numbered["series"] if numbered else None


def _check_one_dataset(names: list[str], request: Request) -> None:
    """Versions and configurations of a dataset lie in folders side by side."""
    roots: dict[tuple[str, ...], str] = {}
    for name in names:
        folders = name.split("/")[:-1]
        depth = next((i for i, each in enumerate(folders) if split_mentioned(each)), len(folders))
        roots.setdefault(tuple(folders[:depth]), name)
    if len(roots) > 1:
        first, second, *_ = roots.values()
        raise DataError(
            f"{request.source} holds several datasets ({first} and {second}). Give the folder of "
            "the one that you want, or a glob to join them."
        )


def _check_complete(files: FileSet) -> None:
    found: dict[tuple[str, str], set[int]] = defaultdict(set)
    for name in files.names:
        if numbered := _NUMBERED.match(name):
            found[numbered["series"], numbered["total"]].add(int(numbered["number"]))
    totals: dict[str, str] = {}
    for (series, total), numbers in found.items():
        if totals.setdefault(series, total) != total:
            raise DataError(
                f"{files.root} has {series} both in {int(totals[series]):,} and in {int(total):,} "
                "shards. Remove the older ones, or give a glob to join them."
            )
        if len(numbers) < int(total):
            start = int(int(total) in numbers and 0 not in numbers)  # some tools count from 1
            missing = next(n for n in range(start, start + len(numbers) + 1) if n not in numbers)
            raise DataError(
                f"{files.root} has {len(numbers):,} of {int(total):,} shards: "
                f"{series}-{missing:0{len(total)}}-of-{total} is missing. Download or copy it, or "
                "give a glob to read only those that are there."
            )
