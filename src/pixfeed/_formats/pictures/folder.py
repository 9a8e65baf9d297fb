"""Picture files in folders."""

from pixfeed._dataset import Dataset
from pixfeed._formats.format import Request
from pixfeed._formats.pictures.index import index_key, to_dataset, to_index
from pixfeed._formats.pictures.samples import (
    find_samples,
    is_picture,
    picture_suffixes,
)
from pixfeed._formats.pictures.survey import survey
from pixfeed._progress import progress
from pixfeed._storage.files import File, FileSet
from pixfeed._storage.index import Index, stored_index
from pixfeed._storage.members import WholeFiles

NAME = "a folder of pictures"

_FILES_READ_AFRESH = 1000  # with more to look into, an index is worth keeping


def recognises(head: bytes, file: File) -> bool:
    return is_picture(head)


def read(files: FileSet, request: Request) -> Dataset:
    def build() -> Index:
        samples = find_samples(WholeFiles(files), list(files.names), request, sharded=False)
        return to_index(survey(samples, request), 0, lambda numbers: {"files": numbers})

    def build_slowly() -> Index:
        with progress(f"Indexing {files.root}"):
            return build()

    if len(files) - picture_suffixes(files.names).sum() <= _FILES_READ_AFRESH:
        index = build()
    else:
        index = stored_index(index_key(NAME, files, request), build_slowly)
    return to_dataset(index, request, lambda arrays: WholeFiles(files.take(arrays["files"])))
