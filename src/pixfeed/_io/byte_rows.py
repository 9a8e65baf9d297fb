"""One interface to rows of bytes: the files of a folder, an archive's members, or records."""

import contextlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.files import ByteRanges, FileSet
from pixfeed._io.packed import Spans, Strings
from pixfeed._util.digest import cached_fingerprint, digest, evenly_spaced


class ByteRows(ABC):
    """A byte string for each row. It can be pickled, and read by several threads at once."""

    # Upright heights and widths, if a scan has noted them; zeros for the rows where it has not.
    image_sizes: NDArray[np.uint16] | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: NDArray[np.int64]) -> Spans:
        """These rows' bytes, unpacked and verified. A damaged one raises BadRowError."""

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        """What `read` reads of files, so that it can be read ahead."""
        return []

    def open(self, row: int) -> contextlib.AbstractContextManager[BinaryIO]:
        """One row as a seekable stream. Where it can, it reads only what is asked for."""
        return io.BytesIO(self.read(np.array([row], np.int64))[0])

    @abstractmethod
    def name(self, row: int) -> str:
        """Where a user finds this row, for messages."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Covers the rows' names, sizes and a sample of the bytes, even if these are damaged."""

    @abstractmethod
    def source_version(self) -> str:
        """Differs once any file behind the rows is edited."""

    def versions(self, rows: NDArray[np.int64]) -> Iterator[str]:
        """For each row, a text that differs once it is edited. Its hash is remembered by that."""
        whole = digest(self.fingerprint(), self.source_version())
        return (f"{whole} {row}" for row in rows.tolist())


class FileRows(ByteRows):
    """The files of a folder or of archives."""

    names: Strings  # within the folder or the archive, with "/" between folders

    @abstractmethod
    def heads(self, rows: NDArray[np.int64], size: int) -> list[bytes]:
        """Up to `size` bytes from the start of each row, unverified."""

    def each(self, rows: Sequence[int]) -> Iterator[bytes]:
        """The bytes of any number of rows, read a batch at a time."""
        for start in range(0, len(rows), 512):
            yield from map(bytes, self.read(np.array(rows[start : start + 512], np.int64)))


class FilePart(io.RawIOBase):
    """`size` bytes of an open file from `start` on, as a file of their own."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        self._file.seek(self._start + self._position)
        data = self._file.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data


class WholeFiles(FileRows):
    """Each row is one file."""

    def __init__(self, files: FileSet) -> None:
        self.names = files.names
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def read(self, rows: NDArray[np.int64]) -> Spans:
        return self.byte_ranges(rows)[0].read()

    def byte_ranges(self, rows: NDArray[np.int64]) -> list[ByteRanges]:
        return [ByteRanges(self._files, rows, np.zeros_like(rows), self._files.sizes[rows])]

    def open(self, row: int) -> contextlib.AbstractContextManager[BinaryIO]:
        return self._files[row].open()

    def heads(self, rows: NDArray[np.int64], size: int) -> list[bytes]:
        sizes = np.minimum(self._files.sizes[rows], size)
        return list(map(bytes, self._files.read(rows, np.zeros_like(rows), sizes)))

    def name(self, row: int) -> str:
        return self._files[row].path

    @cached_fingerprint
    def fingerprint(self) -> str:
        names, sizes, rows = self._files.names, self._files.sizes, evenly_spaced(len(self), 16)
        taken = np.minimum(sizes[rows], 4096)
        sample = self._files.read(rows, (sizes[rows] - taken) // 2, taken)
        named = (names.buffer, names.bounds) if len(self) > 1 else ()  # a lone file may be renamed
        return digest(*named, sizes, sample.buffer)

    def source_version(self) -> str:
        return self._files.source_version()

    def versions(self, rows: NDArray[np.int64]) -> Iterator[str]:
        return self._files.versions(rows)
