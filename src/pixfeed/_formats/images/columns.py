"""Makes a column of the files of one field."""

from collections.abc import Iterable

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.videos import VideoFileColumn
from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import Request
from pixfeed._formats.images.moments import MomentsColumn
from pixfeed._image.video.containers import VIDEO_SUFFIXES
from pixfeed._io.byte_rows import FileRows

_ANIMATED = ".gif", ".webp", ".avif", ".avifs"


def moving_suffixes(names: Iterable[str]) -> list[str]:
    """Those of videos and animations among these names. An index keeps them, to spare a pass."""
    found = {name[name.rfind(".") :] for name in names}
    return sorted({suffix.lower() for suffix in found} & {*VIDEO_SUFFIXES, *_ANIMATED})


def file_column(field: str, files: FileRows, moving: list[str], request: Request) -> Column:
    """`samples.row_suffixes` says which files these may be."""
    if is_moments(files.names[0]):
        return MomentsColumn(files)
    is_main = field == "image" and request.is_main
    if set(moving) - set(_ANIMATED) or (request.videos and (is_main or moving)):
        return VideoFileColumn(files, request.decoding, request.kind_of(field), request.source)
    return ImageFileColumn(files, request.decoding, request.kind_of(field))
