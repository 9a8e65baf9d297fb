"""NumPy's .npy files, mapped into memory."""

from typing import Any

from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pixfeed._dataset import Dataset, Origin
from pixfeed._errors import DataError
from pixfeed._formats.arrays.layout import picture_column
from pixfeed._formats.arrays.mapping import map_array
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split, split_mentioned
from pixfeed._storage.compressed import expanded
from pixfeed._storage.files import File, FileSet

NAME = "a .npy file"


def recognises(head: bytes, file: File) -> bool:
    return head.startswith(npy_format.MAGIC_PREFIX)


def read(files: FileSet, request: Request) -> Dataset:
    splits = [split_mentioned(name) for name in files.names]
    split = choose_split(splits, request)
    source, *others = (file for file, its in zip(files, splits, strict=True) if its == split)
    if others:
        raise DataError(f"Both {source} and {others[0]} are arrays. Give the one that you want.")
    file = expanded(source)
    column = picture_column(_map(file, str(source)), request.axes, str(source), file)
    return Dataset({"image": column}, Origin(request.source))


def _map(file: File, name: str) -> NDArray[Any]:
    with file.open() as stream:
        try:
            if npy_format.read_magic(stream) == (1, 0):
                shape, fortran, dtype = npy_format.read_array_header_1_0(stream)
            else:
                shape, fortran, dtype = npy_format.read_array_header_2_0(stream)
        except Exception as error:  # NumPy lets the errors of Python's own parser through
            raise DataError(
                f"The header of {name} is cut off or damaged ({error}). Copy or write it again."
            ) from error
        return map_array(file, name, stream.tell(), shape, dtype, "F" if fortran else "C")
