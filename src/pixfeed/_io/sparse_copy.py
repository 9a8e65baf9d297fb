"""Parts of a remote file at their own offsets, for libraries that parse a buffer."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.mapping import map_file
from pixfeed._io.packed import Spans
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError

Parts = Iterable[tuple[int, bytes | memoryview]]  # each an offset, and the bytes there


class SparseCopy:
    """`data` is as long as the file, and has zeros wherever nothing was fetched."""

    def __init__(self, file: File, temporary: BinaryIO) -> None:
        self.file, self._temporary = file, temporary
        temporary.truncate(file.size)
        self.data = map_file(temporary.fileno(), file.size)

    def put(self, parts: Parts) -> None:
        for offset, data in parts:
            try:
                self._temporary.seek(offset)
                self._temporary.write(data)
                self._temporary.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot hold a part of {self.file} in {tempfile.gettempdir()} ({error}). Make "
                    "room there, or set TMPDIR."
                ) from error

    def fetch(self, ranges: Iterable[tuple[int, int]], *, keep: bool) -> None:
        """Each range is an offset and a size. With `keep`, a later run makes no request."""
        offsets, sizes = np.array(sorted(ranges), np.int64).reshape(-1, 2).T
        if ((offsets < 0) | (sizes < 0) | (sizes > self.file.size - offsets)).any():
            raise ValueError("it points outside itself")

        def read() -> Parts:
            spans = FileSet.of([self.file]).read_runs(np.zeros_like(offsets), offsets, sizes)
            return zip(offsets.tolist(), spans, strict=True)

        if len(offsets):
            self.put(self.kept(digest(offsets, sizes), read) if keep else read())

    def kept(self, key: str, read: Callable[[], Parts]) -> Parts:
        """What `read` gives. It is called once for each key and version of the file."""

        def build() -> Index:
            parts = list(read())
            spans = Spans.of(bytes(data) for _, data in parts)
            return vars(spans) | {"offsets": np.array([offset for offset, _ in parts], np.int64)}

        index = stored_index(digest(key, self.file.source_version()), build, str(self.file))
        spans = Spans(index["buffer"], index["starts"], index["stops"])
        return zip(index["offsets"].tolist(), spans, strict=True)


@contextlib.contextmanager
def sparse_copy(file: File) -> Iterator[SparseCopy]:
    """Its `data` stays valid after the block."""
    with tempfile.TemporaryFile() as temporary:
        yield SparseCopy(file, temporary)
