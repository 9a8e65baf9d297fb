"""Makes a column of the files of one field."""

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import Request
from pixfeed._formats.images.moments import MomentsColumn
from pixfeed._io.byte_rows import FileRows


def file_column(field: str, files: FileRows, request: Request) -> Column:
    """`samples.row_suffixes` says which files these may be."""
    if is_moments(files.names[0]):
        return MomentsColumn(files)
    return ImageFileColumn(files, request.decoding, request.kind_of(field))
