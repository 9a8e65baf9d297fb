"""Image files in folders."""

import os

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.contents import find_contents
from pixfeed._formats.images.index import index_key, to_index, to_table
from pixfeed._formats.images.samples import find_samples, image_suffixes, is_image
from pixfeed._formats.labels import number_names
from pixfeed._formats.splits import split_named
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._util.progress import progress

NAME = "a folder of pictures"  # `info --json` reports it, so it cannot change

_MAX_UNINDEXED_FILES = 1000  # with more files besides the images, the index is stored


def recognises(head: bytes, file: File) -> bool:
    return is_image(head)


def read(files: FileSet, request: Request) -> Table:
    def build() -> Index:
        samples = find_samples(WholeFiles(files), list(files.names), request, sharded=False)
        return to_index(find_contents(samples, request), 0, lambda numbers: {"files": numbers})

    def build_with_progress() -> Index:
        with progress(f"Indexing {files.root}"):
            return build()

    if len(files) - image_suffixes(files.names).sum() <= _MAX_UNINDEXED_FILES:
        index = build()
    else:
        index = stored_index(index_key(NAME, files, request), build_with_progress, request.source)
    table = to_table(index, request, lambda arrays: WholeFiles(files.take(arrays["files"])))
    is_split = request.is_folder and split_named(os.path.basename(files.root))
    return _with_sibling_classes(table, files) if is_split else table


def _with_sibling_classes(table: Table, files: FileSet) -> Table:
    """Numbers the classes of `valid/` as in `train/` beside it, which may have more of them."""
    own, others = table.classes, set[str]()
    if not own or not set(own) <= files.folders_in(files.root) or all(map(str.isdecimal, own)):
        return table
    labels = table.values("label")
    if own != sorted(own) or not np.isin(labels, range(len(own))).all():
        return table  # the labels come from a dataset.json, not from the folders
    parent = files.root[: -len(os.path.basename(files.root)) - 1]
    for sibling in filter(split_named, files.folders_in(parent or os.sep)):
        if (theirs := files.folders_in(f"{parent}/{sibling}")) & set(own):
            others |= theirs
    numbers, classes = number_names(own, others)
    columns = table.columns | {"label": ArrayColumn(numbers[labels])}
    return table.replace(columns=columns, classes=classes)
