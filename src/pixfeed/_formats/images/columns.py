"""Makes a column of the files of one field."""

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.videos import VideoFileColumn
from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import Request
from pixfeed._formats.images.moments import MomentsColumn
from pixfeed._formats.images.samples import video_suffixes
from pixfeed._io.byte_rows import FileRows

_ANIMATED = ".gif", ".webp", ".avif", ".avifs"


def file_column(field: str, files: FileRows, request: Request) -> Column:
    """`samples.row_suffixes` says which files these may be."""
    if is_moments(files.names[0]):
        return MomentsColumn(files)
    is_main = field == "image" and request.is_main
    if video_suffixes(files.names).any() or (
        request.videos and (is_main or any(n.lower().endswith(_ANIMATED) for n in files.names))
    ):
        return VideoFileColumn(files, request.decoding, request.kind_of(field), request.source)
    return ImageFileColumn(files, request.decoding, request.kind_of(field))
