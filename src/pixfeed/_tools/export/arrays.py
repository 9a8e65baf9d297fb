""".npy files: one as the destination, and those beside it or beside a ProGAN pyramid."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._formats.format import USUAL_MASKS
from pixfeed._tools.export.writer import Writer, read, stored_bytes
from pixfeed._tools.inspect.reading import main_field
from pixfeed._transforms.spec import Kind

ALWAYS_BESIDE = "labels", "class_names"  # readers look for these, so an old one must not stay
_TEXTS_AT_ONCE = 1 << 14


class Array(NamedTuple):
    """A .npy file with a row for each of the dataset's."""

    file: str
    shape: tuple[int, ...]  # of a row
    dtype: np.dtype[Any]
    rows: Callable[[range], NDArray[Any]]


def name_beside(name: str, word: str) -> str:
    return f"{name.rpartition('.')[0]}-{word}.npy"


class ArraysWriter(Writer):
    """Keeps each field that the destination does not hold in a .npy file beside it."""

    def __init__(self, table: Table, name: str, main: str) -> None:
        super().__init__(table, name)
        self._main = main
        self.has_labels = "label" in table.fields and len(table.fields["label"].shape) < 2
        self.arrays: dict[str, Array] = {}
        taken = set(ALWAYS_BESIDE)
        for field in table.fields:
            if field == main or not self.has_safe_name(field):
                continue
            if field.lower() in taken:  # some file systems ignore case
                self.left_out[field] = "its file would have the name of another"
                continue
            taken.add(field.lower())
            file = name_beside(name, "labels" if field == "label" and self.has_labels else field)
            self.arrays[field] = self.array(field, file)
            self.beside.append(file)
        if table.classes is not None:
            self._check_texts("a class name", table.classes)
            self.beside.append(name_beside(name, "class_names"))
        masks = [field for field in self.arrays if table.columns[field].spec.kind == Kind.MASK]
        if set(masks) - set(USUAL_MASKS):
            self.options["masks"] = masks

    def files_to_join(self) -> dict[str, str]:
        files = {self._main: self.name} | {field: a.file for field, a in self.arrays.items()}
        is_found = self._main == "image" and len(files) == 1 + self.has_labels
        return {} if is_found else files

    def array(self, field: str, file: str) -> Array:
        self.check_one_size(self.table, field)
        shape, dtype = self.table.fields[field]
        if dtype.hasobject:
            dtype = np.dtype(f"U{self._longest(field)}")
        elif dtype.isbuiltin == 2 or dtype.kind == "V":  # NumPy would store bfloat16 as raw bytes
            self.notes.append(f"{field} is widened from {dtype} to float32, which .npy can name.")
            dtype = np.dtype(np.float32)
        self.least_bytes += stored_bytes(self.table, field)
        return Array(file, shape, dtype, lambda piece: read(self.table, field, piece))

    def array_rows(self, piece: range) -> list[NDArray[Any]]:
        return [np.ascontiguousarray(a.rows(piece), a.dtype) for a in self.arrays.values()]

    @contextlib.contextmanager
    def appending(self, folder: Path) -> Iterator[Callable[[list[NDArray[Any]]], None]]:
        """Gives a function that appends what `array_rows` made. A full disk is then an error, where
        a mapped file would kill the process."""
        if self.table.classes is not None:
            np.save(folder / name_beside(self.name, "class_names"), np.array(self.table.classes))
        with contextlib.ExitStack() as stack:
            streams = [
                stack.enter_context((folder / a.file).open("xb")) for a in self.arrays.values()
            ]
            for stream, array in zip(streams, self.arrays.values(), strict=True):
                header = {"descr": npy_format.dtype_to_descr(array.dtype), "fortran_order": False}
                shape = len(self.table), *map(int, array.shape)
                npy_format.write_array_header_1_0(stream, header | {"shape": shape})

            def append(parts: list[NDArray[Any]]) -> None:
                for stream, part in zip(streams, parts, strict=True):
                    stream.write(part.reshape(-1).view(np.uint8).data)

            yield append

    def _longest(self, field: str) -> int:
        every, longest = range(len(self.table)), 1
        for start in every[::_TEXTS_AT_ONCE]:
            texts = read(self.table, field, every[start : start + _TEXTS_AT_ONCE]).ravel().tolist()
            self._check_texts(f"a text of {field}", texts)
            longest = max(longest, *map(len, texts))
        return longest

    def _check_texts(self, what: str, texts: Iterable[str]) -> None:
        if any(text.endswith("\0") for text in texts):
            problem = f"{what} ends in a zero byte, which NumPy drops"
            raise self.refusal(problem, "Mend it, or leave its field out with {fields}")


class NpyWriter(ArraysWriter):
    """(N, H, W, C), as VDVAE reads it; but any shape and dtype is kept."""

    title = "a .npy file"

    def __init__(self, table: Table, name: str) -> None:
        main = main_field(table)
        super().__init__(table, name, main)
        self.arrays[main] = self.array(main, name)
        shape = table.fields[main].shape
        if len(shape) > 2 and (shape[-1] > 4 or min(shape[-3:-1]) <= 4):
            self.options["axes"] = "N" + "THWC"[-len(shape) :]

    def write(self, folder: Path, threads: int) -> None:
        with self.appending(folder) as append:
            for parts in self.pieces(self.array_rows, threads):
                append(parts)
