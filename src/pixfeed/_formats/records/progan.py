"""ProGAN's and StyleGAN's TFRecords: a file for each resolution, and one of labels.

All records of a level are equally long, so they are found by arithmetic and never scanned.
"""

import re

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.levels import PyramidColumn
from pixfeed._dataset.columns.raw import RawColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.arrays.npy import array_in
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.labels import label_column
from pixfeed._formats.records.scan import Form, forms_of, sample
from pixfeed._io.files import File, FileSet
from pixfeed._io.tfrecord import Feature, Shards
from pixfeed._kernels.tfrecord import INTS
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message, Option

KEYS = ("data", "shape")
_LEVEL = re.compile(r"(.*)-r\d\d\.tfrecords?(\.gz)?")


def are_levels(files: FileSet) -> bool:
    return all(map(_LEVEL.fullmatch, files.names))


def read(files: FileSet, request: Request) -> Table:
    stems = {_LEVEL.sub(r"\1", name): name for name in files.names}
    if len(stems) > 1:
        first, second, *_ = stems.values()
        raise DataError(
            f"{request.source} holds several pyramids ({first} and {second}). Give a glob for one."
        )
    for option, given, own in ("image", request.image, "data"), ("label", request.label, None):
        if given not in (None, own):
            problem = f"{request.source} has no key {given!r}."
            raise DataError(Message(problem, "Leave {} out.", Option(option)))
    found = [(_level(files.take([i])), files[i]) for i in range(len(files))]
    (top, top_file), *lower = sorted(found, key=lambda pair: -pair[0].spec.shape[0])
    levels = [top]
    for level, file in lower:
        if len(level) != len(top):
            raise DataError(
                f"{top_file} has {len(top):,} records, but {file} has {len(level):,}. Write the "
                "levels again, or give the one file that you want."
            )
        height, width, channels = level.spec.shape
        if (2 * height, 2 * width, channels) == levels[-1].spec.shape:  # stop at a missing level
            levels.append(level)
    columns: dict[str, Column] = {"image": PyramidColumn(levels)}
    label_file = top_file.beside(_LEVEL.sub(r"\1-rxx.labels", top_file.name))
    if label_file and request.wants("label"):
        columns["label"] = _labels(label_file, top_file, len(top))
    return Table(columns, Origin(request.source))


def _level(file: FileSet) -> Column:
    shards = Shards.of(file)
    examples = sample(shards, str(file[0]))
    if examples.keys != KEYS or forms_of(examples)["shape"] != Form(INTS, 3):
        raise DataError(f"{file[0]} is not a level as ProGAN writes it. Write it again.")
    channels, height, width = examples.numbers("shape")[:3]
    step, size = int(next(shards.blocks(1))[1].stops[0]), int(shards.starts[-1])
    if size % step:
        raise DataError(
            f"Cannot read {shards.place(size - size % step)}: it is cut off, or the records differ "
            "in size. Download, copy or write the file again."
        )
    data = Feature(shards, np.arange(0, size + 1, step, dtype=np.int64), "data")
    shapes = np.array([[height, width, channels]])
    if not 0 < shapes.prod(dtype=np.float64) < step or shapes.min() < 1:
        raise DataError(f"The shape in {file[0]} does not fit its pixels. Write it again.")
    return RawColumn(data, shapes, np.dtype(np.uint8), Kind.IMAGE, planar=True)


def _labels(file: File, images: File, rows: int) -> Column:
    array = array_in(file)
    if not array.is_numbers or not array.shape:
        raise DataError(
            Message(f"{file} holds no numbers by row.", "Leave it out with {}.", ONLY_IMAGES)
        )
    labels = label_column([array.values()], str(file))
    if len(labels) != rows:
        raise DataError(
            f"{images} has {rows:,} images, but {file} has {len(labels):,} labels. Use the "
            "label file that belongs to these images."
        )
    return labels
