"""Keeps what is known of each shard in the cache folder, and lets the ranks split the work."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import run_pieces
from pixfeed._formats.format import Request
from pixfeed._formats.images.index import options_of
from pixfeed._formats.images.shards import scan
from pixfeed._formats.images.shards.scan import ShardIndex
from pixfeed._formats.images.shards.shipped import Shipped
from pixfeed._io.archives import Archives
from pixfeed._io.cache_folder import CannotStoreError, cache_folder
from pixfeed._io.compressed import expanded
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_arrays
from pixfeed._io.urls import shown
from pixfeed._util.digest import digest
from pixfeed._util.errors import DamagedFileError, DataError, Message, warn
from pixfeed._util.lazy import lazy
from pixfeed._util.progress import progress
from pixfeed._util.version import VERSION

_REMOTE_THREADS = 4  # shards that a process streams at once


class Step(NamedTuple):
    """Work on one shard's index. Its result is stored too."""

    key: str  # of all that it depends on, but for the shard and the options
    run: Callable[["Shards", int], Index]


def is_indexed(file: File) -> bool:
    """Whether it is known to be an archive that is not compressed as a whole."""
    return os.path.exists(cache_folder() / _name(file))


def _name(file: File, *parts: str) -> str:
    """The shards of one folder are one entry of the cache. An index outlives an upgrade."""
    key = digest(scan.VERSION, file.source_version(), *parts)
    return f"index/{digest(os.path.dirname(file.path))}/{key[:2]}/{key}"


def _expanded(file: File, skip_damaged: bool, count: int) -> File:
    """One that cannot be expanded may stay as it is. The scan then finds it damaged."""
    try:
        return file if is_indexed(file) else expanded(file)
    except DamagedFileError as error:
        if not skip_damaged:
            raise _refusal(error, count) from error
        return file


def _refusal(damage: object, count: int) -> DataError:
    remedy = "Or leave it out with {skip_damaged}." * (count > 1)
    return DataError(Message(damage, remedy, skip_damaged=True))


class Shards:
    """The archives of a source, by number. It can be pickled."""

    def __init__(self, files: FileSet, loose: FileSet, request: Request) -> None:
        plain = [_expanded(file, request.skip_damaged, len(files)) for file in files]
        self.archives, self.request = Archives(files, loose, FileSet.of([*plain, *loose])), request
        self._unstored: dict[str, Index] = {}  # where the cache folder cannot be written

    def __len__(self) -> int:
        return len(self.archives.given)

    def index(self, number: int) -> ShardIndex:
        """That of a damaged shard is an error, or with `skip_damaged` has no members."""
        index = ShardIndex(self._stored(number, None, lambda: self._build(number, [])))
        if (damage := index.summary["damage"]) and not self.request.skip_damaged:
            raise _refusal(damage, len(self))
        return index

    def result(self, number: int, step: Step) -> Index:
        return self._stored(number, step, lambda: step.run(self, number))

    def prepare(self, step: Step | None = None) -> None:
        """Makes what is missing of the indexes, or of this step's results."""
        names = (self._name(number, step) for number in range(len(self)))
        pieces = [
            Piece(name, np.array([number], np.int64))
            for number, name in enumerate(names)
            if not os.path.exists(cache_folder() / name)
        ]
        is_remote = any(self.archives.plain[int(each.rows[0])].is_remote for each in pieces)
        if pieces:
            _ = self._shipped  # listed once, and not by each task
        job, title = (
            _Job(self, step, _REMOTE_THREADS * is_remote),
            f"Indexing {self.request.source}",
        )
        if scanned := run_pieces(job, pieces, self.request.fill, title, len(self)):
            problem = (
                f"{shown(str(self.request.index))} has no index that fits {min(scanned)}"
                f"{f' and {len(scanned) - 1:,} more' * (len(scanned) > 1)}, so those were read."
            )
            warn(Message(problem, "Run `pixfeed index` again."))

    def make(self, number: int, step: Step | None) -> Faults:
        """Returns the shard's name, if it should have had a shipped index."""
        scanned: Faults = []
        self._stored(number, None, lambda: self._build(number, scanned))
        self.index(number)
        if step:
            self.result(number, step)
        return scanned

    @lazy
    def _shipped(self) -> Shipped | None:
        request = self.request
        return None if request.index is None else Shipped(request.index, request.storage_options)

    def _build(self, number: int, scanned: Faults) -> Index:
        given, file = self.archives.given[number], self.archives.plain[number]
        if self._shipped:
            if found := self._shipped.find(given):
                return found
            scanned.append(given.path)
        with contextlib.ExitStack() as stack:
            advance: Callable[[float], None] = lambda _: None  # noqa: E731
            if len(self) == 1:  # or else the progress is counted in shards
                advance = stack.enter_context(progress(f"Reading {given}", file.size))
            return scan.scan(file, given.path, advance)

    def _stored(self, number: int, step: Step | None, build: Callable[[], Index]) -> Index:
        if (name := self._name(number, step)) not in self._unstored:
            try:
                return stored_arrays(name, build, self.request.source)
            except CannotStoreError:  # the index of the whole source warns of that
                self._unstored[name] = build()
        return self._unstored[name]

    def _name(self, number: int, step: Step | None) -> str:
        given, plain = self.archives.given[number], self.archives.plain[number]
        parts = [] if given.path == plain.path else ["expanded"]
        if step:
            parts += step.key, options_of(self.request), VERSION
        return _name(given, *parts)


@dataclass
class _Job:
    shards: Shards
    step: Step | None
    threads: int
    gpus: int = 0

    def run(self, piece: Piece) -> Faults:
        return self.shards.make(int(piece.rows[0]), self.step)
