"""Image files in folders."""

import os

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.index import index_key, to_dataset, to_index
from pixfeed._formats.images.samples import find_samples, image_suffixes, is_image
from pixfeed._formats.images.survey import survey
from pixfeed._formats.labels import number_names
from pixfeed._formats.splits import split_named
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.members import WholeFiles
from pixfeed._util.progress import progress

NAME = "a folder of images"

_FILES_READ_AFRESH = 1000  # with more to look into, an index is worth keeping


def recognises(head: bytes, file: File) -> bool:
    return is_image(head)


def read(files: FileSet, request: Request) -> Dataset:
    def build() -> Index:
        samples = find_samples(WholeFiles(files), list(files.names), request, sharded=False)
        return to_index(survey(samples, request), 0, lambda numbers: {"files": numbers})

    def build_slowly() -> Index:
        with progress(f"Indexing {files.root}"):
            return build()

    if len(files) - image_suffixes(files.names).sum() <= _FILES_READ_AFRESH:
        index = build()
    else:
        index = stored_index(index_key(NAME, files, request), build_slowly, request.source)
    data = to_dataset(index, request, lambda arrays: WholeFiles(files.take(arrays["files"])))
    is_split = request.is_folder and split_named(os.path.basename(files.root))
    return _numbered_as_split(data, files) if is_split else data


def _numbered_as_split(data: Dataset, files: FileSet) -> Dataset:
    """`valid/` by itself may lack a class of `train/` beside it, and must not shift the others."""
    own, others = data.classes, set[str]()
    if not own or not set(own) <= files.folders_in(files.root) or all(map(str.isdecimal, own)):
        return data
    labels = table_of(data).read(np.arange(len(data)), ["label"])["label"]
    if own != sorted(own) or not np.isin(labels, range(len(own))).all():
        return data  # they are no ranks of folders, but numbers that a dataset.json states
    parent = files.root[: -len(os.path.basename(files.root)) - 1]
    for sibling in filter(split_named, files.folders_in(parent or os.sep)):
        if (theirs := files.folders_in(f"{parent}/{sibling}")) & set(own):
            others |= theirs
    numbers, classes = number_names(own, others)
    return Dataset(
        Table(
            table_of(data).columns | {"label": ArrayColumn(numbers[labels])},
            table_of(data).origin,
            classes,
        )
    )
