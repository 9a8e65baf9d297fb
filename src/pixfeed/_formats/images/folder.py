"""Image files in folders."""

import os
from dataclasses import dataclass

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.images.index import pack_metadata, pack_rows, read_container
from pixfeed._formats.images.samples import Samples, find_samples, is_image, row_suffixes
from pixfeed._formats.labels import number_names
from pixfeed._formats.splits import split_named
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index

NAME = "a folder of images"

# With more than this besides the images, the index is stored.
_MAX_UNINDEXED_FILES, _MAX_UNINDEXED_BYTES = 1000, 1 << 22


def recognises(head: bytes, file: File) -> bool:
    return is_image(head)


@dataclass(frozen=True)
class _Folder:
    files: FileSet

    def is_slow_to_scan(self, request: Request) -> bool:
        others = self.files.sizes[~row_suffixes(self.files.names, request)]
        return len(others) > _MAX_UNINDEXED_FILES or others.sum() > _MAX_UNINDEXED_BYTES

    def prepare(self, request: Request, rows: Index | None, taken: list[str]) -> None:
        pass

    def rows(self, request: Request) -> Index:
        return pack_rows(self._samples(request), request, lambda files: {"files": files}, 0)[0]

    def metadata(self, request: Request, rows: Index, taken: list[str]) -> Index:
        return pack_metadata(self._samples(request), request, taken)

    def _samples(self, request: Request) -> Samples:
        samples = find_samples(WholeFiles(self.files), list(self.files.names), request)
        samples.root, samples.folder = os.path.basename(self.files.root), self.files.root
        return samples

    def restore(self, arrays: Index) -> WholeFiles:
        return WholeFiles(self.files.take(arrays["files"]))


def read(files: FileSet, request: Request) -> Table:
    table = read_container(_Folder(files), request)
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
