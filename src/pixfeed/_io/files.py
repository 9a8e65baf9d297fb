"""Files that are read by byte range, and must not change after they were listed."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.mapping import map_file
from pixfeed._io.packed import Spans, Strings
from pixfeed._kernels.reading import read_ranges
from pixfeed._util.arguments import one_of
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

_CLUTTER = {"__macosx", "icon\r", "lost+found", "__pycache__"}
_CLUTTER |= {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
_CLUTTER |= {"@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"}  # of a NAS
_CLUTTER |= {"@__thumb", "@tmp", "@synoresource", "network trash folder", "temporary items"}
_CLUTTER |= {"recycler", "found.000", "_vti_cnf", "albumartsmall.jpg", "zbthumbnail.info"}
_CLUTTER_STARTS = ".", "~$"
# The hidden streams of files, as WSL and a NAS show them.
_CLUTTER_ENDS = ":zone.identifier", "\uf03azone.identifier", ":encryptable", "@synoeastream"


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is left behind by a tool, and is never data."""
    name = name.lower()
    return name.startswith(_CLUTTER_STARTS) or name in _CLUTTER or name.endswith(_CLUTTER_ENDS)


def mmap_disabled() -> bool:
    """Whether PIXFEED_MMAP is off. Users set it because a mapped file that shrinks crashes."""
    return one_of("PIXFEED_MMAP", os.environ.get("PIXFEED_MMAP") or "on", ("on", "off")) == "off"


def unreadable(path: str, error: OSError) -> DataError:
    return DataError(
        f"Cannot read {path}: {error.strerror or error}. Check that it is still there, and that "
        "you may read it."
    )


def changed(path: str) -> DataError:
    return DataError(f"{path} has changed since it was opened. Open the dataset again.")


@dataclass(frozen=True)
class File:
    """One file. It holds no open handle, so it can be pickled and used after a fork."""

    path: str
    size: int
    modified: int  # in nanoseconds

    is_remote: ClassVar[bool] = False

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        path = os.path.abspath(path)
        try:
            status = os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from error
        return cls(path, status.st_size, status.st_mtime_ns)

    def __str__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.size, self.modified)  # without the map

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def beside(self, name: str) -> "File | None":
        """The file of this name in the same folder, if there is one."""
        path = os.path.join(os.path.dirname(self.path), name)
        return File.at(path) if os.path.isfile(path) else None

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A seekable stream. Raises if the file has changed, on entry and again on exit."""
        with contextlib.ExitStack() as stack:
            try:
                stream = stack.enter_context(open(self.path, "rb"))
            except OSError as error:
                raise unreadable(self.path, error) from error
            self._check_unchanged(stream)
            try:
                yield stream
            except Exception:  # report a changed file as changed, not as damaged
                self._check_unchanged(stream)
                raise
            self._check_unchanged(stream)

    def read(self, offset: int, size: int) -> bytes:
        """These bytes, or fewer where the file ends."""
        with self.open() as stream:
            stream.seek(offset)
            return stream.read(min(size, self.size))

    @lazy
    def mapped(self) -> NDArray[np.uint8]:
        """The whole file as a read-only array, which must not be empty. It holds no descriptor."""
        if mmap_disabled():
            return np.frombuffer(self.read(0, self.size), np.uint8)
        with self.open() as stream:
            try:
                return map_file(stream.fileno(), self.size)
            except OSError as error:
                raise unreadable(self.path, error) from error

    def local(self) -> "File":
        """This file, or a copy if it is remote."""
        return self

    def source_version(self) -> str:
        """Differs for another file, and once this one is edited."""
        folder, name = os.path.split(self.path)
        if folder == os.path.abspath(cache_folder() / "expanded"):
            return name  # its source's version, so that latents survive a second expansion
        return digest(self.path, self.size, self.modified)

    @staticmethod
    def gather(files: Sequence["File"]) -> "FileSet":
        """A FileSet of these files. RemoteFile overrides it."""
        names = Strings.of(file.path.lstrip("/") for file in files)
        sizes, modified = [file.size for file in files], [file.modified for file in files]
        return FileSet(os.sep, names, np.array(sizes, np.int64), np.array(modified, np.int64))

    def _check_unchanged(self, stream: BinaryIO) -> None:
        if stream.closed:  # by a parser
            return
        status = os.fstat(stream.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise changed(self.path)


@dataclass(frozen=True, eq=False)
class FileSet:
    """Files below one folder, with no Python object for each."""

    root: str
    names: Strings  # relative to the root, with "/" between folders
    sizes: NDArray[np.int64]
    modified: NDArray[np.int64]

    @staticmethod
    def of(files: Iterable[File]) -> "FileSet":
        """A set of files from any folders, such as shards of which some are in the cache."""
        files = list(files)
        return next((type(file) for file in files if file.is_remote), File).gather(files)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, i: int) -> File:
        path = os.path.join(self.root, *self.names[i].split("/"))
        return File(path, int(self.sizes[i]), int(self.modified[i]))

    def __iter__(self) -> Iterator[File]:
        return (self[i] for i in range(len(self)))

    def take(self, which: NDArray[np.int64] | list[int]) -> Self:
        which = np.asarray(which, np.int64)
        names = self.names.take(which)
        return replace(self, names=names, sizes=self.sizes[which], modified=self.modified[which])

    def find(self, name: str) -> File | None:
        """The file of this name below the root, whether or not it is one of these."""
        path = os.path.join(self.root, name)
        return File.at(path) if os.path.isfile(path) else None

    def fetch_heads(self, which: NDArray[np.int64]) -> None:
        """A hint that these files' first bytes will be read. Remote sets prefetch them."""

    def folders_in(self, path: str) -> set[str]:
        """The names of the readable, non-empty subfolders of `path`."""

        def has_files(folder: str) -> bool:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                return any(not is_clutter(entry.name) for entry in entries)
            return False

        with contextlib.suppress(OSError), os.scandir(path) as entries:
            return {e.name for e in entries if not is_clutter(e.name) and has_files(e.path)}
        return set()

    def read(
        self, which: NDArray[np.int64], offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> Spans:
        """For each i, `sizes[i]` bytes from `offsets[i]` of file `which[i]`, in a new buffer."""
        file_sizes = self.sizes[which]
        outside = (offsets < 0) | (sizes < 0) | (sizes > file_sizes - offsets)
        if outside.any():
            raise changed(self[int(which[outside][0])].path)
        spans = Spans.allocate(sizes)
        self._fill(spans, which, offsets)
        return spans

    def read_runs(
        self, which: NDArray[np.int64], offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> Spans:
        """As `read`, for the long ranges that are read ahead."""
        return self.read(which, offsets, sizes)

    def source_version(self) -> str:
        """Differs for other files, and once one of these is edited."""
        return digest(self.root, self.names.buffer, self.names.bounds, self.sizes, self.modified)

    def versions(self, which: NDArray[np.int64]) -> Iterator[str]:
        """The path, size and time of each of these files."""
        files = zip(
            *(a.tolist() for a in (which, self.sizes[which], self.modified[which])), strict=True
        )
        root = self.root.rstrip(os.sep)
        return (f"{root}/{self.names[i]} {size} {time}" for i, size, time in files)

    def _fill(self, spans: Spans, which: NDArray[np.int64], offsets: NDArray[np.int64]) -> None:
        order, sizes = np.lexsort((offsets, which)), spans.stops - spans.starts
        # A lone range is not worth a kernel, nor are a fingerprint's few worth loading Numba.
        if len(which) > (1 if "numba" in sys.modules else 16):
            name = self.names.bounds[which], self.names.bounds[which + 1]
            columns = *name, self.sizes[which], self.modified[which], offsets, sizes, spans.starts
            ranges = np.stack(columns, axis=1, dtype=np.int64)[order]
            if read_ranges(self.root, self.names.buffer, ranges, spans.buffer):
                return
        # The fallback works on every system, and gives a precise error.
        for number, group in itertools.groupby(order.tolist(), lambda i: int(which[i])):
            file = self[number]
            with file.open() as stream:
                for i in group:
                    try:
                        stream.seek(offsets[i])
                        count = stream.readinto(spans[i])  # type: ignore[attr-defined]
                    except OSError as error:
                        raise unreadable(file.path, error) from error
                    if count != sizes[i]:
                        raise changed(file.path)


class ByteRanges(NamedTuple):
    """Where some rows are stored, as `FileSet.read` takes it."""

    files: FileSet
    which: NDArray[np.int64]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    prefetch: Callable[[], object] | None = None  # for rows that are no plain ranges of the files

    def read(self) -> Spans:
        return self.files.read(self.which, self.offsets, self.sizes)
