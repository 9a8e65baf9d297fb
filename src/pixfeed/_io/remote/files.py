"""`File` and `FileSet` for URLs. Their `modified` holds a hash of the ETag."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Self, cast

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.compressed import store_expansion
from pixfeed._io.files import File, FileSet, is_clutter
from pixfeed._io.packed import Spans, Strings
from pixfeed._io.read_ahead import LONGEST_RUN, fill_from_read_ahead
from pixfeed._io.remote.client import Found
from pixfeed._io.remote.ranges import Object, Range, read_ranges
from pixfeed._io.remote.requests import DeniedError, MissingError, run
from pixfeed._io.remote.store import Store, url_of
from pixfeed._io.remote.stream import Stream
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy
from pixfeed._util.progress import progress

_HEAD = 10_240  # enough bytes to detect a format, and for any array's header
_MAX_HEADS = 10_000
_PROBES = 32  # after so many look-ups, a listing of the folder is likely to be quicker
_BLOCK = 1 << 24


@dataclass(frozen=True)
class RemoteFile(File):
    store: Store = field(repr=False, compare=False)

    is_remote = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.size, self.modified, self.store)

    def beside(self, name: str) -> File | None:
        return _find(self.store, f"{self.path.rpartition('/')[0]}/{name}")

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        stream = Stream(self.read, self.size, self._head)
        try:
            yield cast(BinaryIO, stream)
        except Exception:
            if stream.failure is None:
                raise
        if stream.failure:  # a parser may have swallowed it, or reported it as damage
            raise stream.failure

    def read(self, offset: int, size: int) -> bytes:
        size = max(min(size, self.size - offset), 0)
        if offset + size <= len(self._head):
            return self._head[offset : offset + size]
        out = bytearray(size)
        read_ranges([Range(self.source, offset, memoryview(out))])
        return bytes(out)

    @lazy
    def mapped(self) -> NDArray[np.uint8]:
        return self.local().mapped

    def local(self) -> File:
        """A copy in the cache folder: the last resort, where range requests do not fit."""

        def blocks() -> Iterator[bytes]:
            with progress(f"Downloading {self}", self.size) as advance:
                for offset in range(0, self.size, _BLOCK):
                    yield self.read(offset, _BLOCK)
                    advance(_BLOCK)

        return store_expansion(digest("copy", self.source_version()), self.path, blocks())

    @property
    def source(self) -> Object:
        return Object(self.store, self.path, self.size, self.modified)

    @property
    def _head(self) -> bytes:
        return self.store.heads.get(self.source_version(), b"")

    @staticmethod
    def gather(files: Sequence[File]) -> FileSet:
        file_stores = [file.store if isinstance(file, RemoteFile) else None for file in files]
        return RemoteFileSet.build("", [(f.path, f.size, f.modified) for f in files], file_stores)


@dataclass(frozen=True, eq=False)
class RemoteFileSet(FileSet):
    """With an empty root, names are full URLs or local paths. A local file's store is None."""

    stores: tuple[Store | None, ...] = field(repr=False)
    store_of_file: NDArray[np.int32]  # each file's store

    @classmethod
    def build(
        cls, root: str, entries: Sequence[tuple[str, int, int]], file_stores: Sequence[Store | None]
    ) -> Self:
        names, sizes, versions = zip(*entries, strict=True)
        numbers = {store: number for number, store in enumerate(dict.fromkeys(file_stores))}
        store_of_file = np.array([numbers[store] for store in file_stores], np.int32)
        columns = Strings.of(names), np.array(sizes, np.int64), np.array(versions, np.int64)
        return cls(root, *columns, tuple(numbers), store_of_file)

    def __getitem__(self, i: int) -> File:
        path = f"{self.root}/{self.names[i]}" if self.root else self.names[i]
        details = path, int(self.sizes[i]), int(self.modified[i])
        store = self.stores[self.store_of_file[i]]
        return File(*details) if store is None else RemoteFile(*details, store)

    def take(self, which: NDArray[np.int64] | list[int]) -> Self:
        return replace(
            super().take(which), store_of_file=self.store_of_file[np.asarray(which, np.int64)]
        )

    def find(self, name: str) -> File | None:
        store = self.stores[0]
        return None if store is None else _find(store, f"{self.root}/{name}")

    def fetch_heads(self, which: NDArray[np.int64]) -> None:
        which = which[:_MAX_HEADS]
        which = which[[isinstance(f, RemoteFile) and not f._head for f in self.take(which)]]
        heads = self.read(which, np.zeros_like(which), np.minimum(self.sizes[which], _HEAD))
        for file, head in zip(self.take(which), heads, strict=True):
            if isinstance(file, RemoteFile):
                file.store.heads[file.source_version()] = bytes(head)

    def folders_in(self, path: str) -> set[str]:
        store = self.stores[0]
        if store is None or path.endswith(":/"):  # above the bucket or the host
            return set()
        try:
            listed = run(store.children(path))
        except (MissingError, DeniedError):
            return set()
        folders = (each.url for each in listed if isinstance(each, Found) and each.size is None)
        return {name for url in folders if not is_clutter(name := url.rpartition("/")[2])}

    def read_runs(
        self, which: NDArray[np.int64], offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> Spans:
        spans = Spans.allocate(sizes)
        read_ranges(self._remote_ranges(spans, which, offsets), LONGEST_RUN)
        return spans

    def _fill(self, spans: Spans, which: NDArray[np.int64], offsets: NDArray[np.int64]) -> None:
        ranges = self._remote_ranges(spans, which, offsets)
        read_ranges(each for each in ranges if not fill_from_read_ahead(each.source[1:], *each[1:]))

    def _remote_ranges(
        self, spans: Spans, which: NDArray[np.int64], offsets: NDArray[np.int64]
    ) -> Iterator[Range]:
        """Sorted by file and offset. Those of local files are filled on the way."""
        files = {number: self[number] for number in np.unique(which).tolist()}
        sources = {n: file.source for n, file in files.items() if isinstance(file, RemoteFile)}
        for i in np.lexsort((offsets, which)).tolist():
            number, offset, out = int(which[i]), int(offsets[i]), spans[i]
            if number in sources:
                yield Range(sources[number], offset, out)
            else:
                out[:] = files[number].read(offset, len(out))


def _find(store: Store, url: str) -> File | None:
    # A server that forbids listing answers "denied" for a missing object.
    with contextlib.suppress(MissingError, DeniedError):
        listed = _neighbours(store, url.rpartition("/")[0])
        if entry := url if listed is None else listed.get(url):
            found = run(store.known(entry))
            if found.size is not None:
                return RemoteFile(url, found.size, store.number(found), store)
    return None


def _neighbours(store: Store, folder: str) -> dict[str, Found | str] | None:
    store.probes += 1
    if store.probes > _PROBES and folder not in store.neighbours:
        store.neighbours[folder] = None
        if not folder.startswith("http"):  # an index page need not name every file
            with contextlib.suppress(DataError):
                store.neighbours[folder] = {url_of(e): e for e in run(store.children(folder))}
    return store.neighbours.get(folder)
