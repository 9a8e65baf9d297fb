"""The handwritten digits from which datasets are made."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog import known
from pixfeed._catalog.generated.base import SPLITS
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Origin
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import one_of, whole_number
from pixfeed._util.errors import DataError


def mnist_digits(root: Path | None, split: str, digits: int | None, download: bool) -> Dataset:
    """The split's first `digits` digits, or all. "valid" is the last sixth of MNIST's "train"."""
    one_of("split", split, SPLITS)
    count = None if digits is None else whole_number("digits", digits, 1)
    source = known.DATASETS["mnist"](
        root, "test" if split == "test" else "train", download=download
    )
    if split != "test":
        boundary = len(source) - len(source) // 6
        source = source.select(slice(boundary) if split == "train" else slice(boundary, None))
    if count is not None and count > len(source):
        raise ValueError(
            f"digits must be at most {len(source):,}, the size of the split {split!r}, not "
            f"{count:,}. Leave it out to use them all."
        )
    return source.select(slice(count))


def digit_images(source: Dataset) -> Column:
    table = table_of(source)
    field = table.fields.get("image") if len(table) else None
    if field is None or field.dtype != np.uint8 or field.shape[2:] != (1,) or None in field.shape:
        raise DataError(
            f"{table.origin.source} has {field or 'no images'} where digits are needed. Give grey "
            "uint8 images of one size, as MNIST has."
        )
    return SelectedColumn(table.uniform_columns["image"], table.selection)


def digit_labels(source: Dataset) -> Column:
    table = table_of(source)
    where, field = table.origin.source, table.fields.get("label")
    if field is None or field.shape or field.dtype.kind not in "iu":
        raise DataError(f"{where} needs a whole number as the label of each digit, as MNIST has.")
    labels = table.values("label")
    if len(wrong := np.flatnonzero((labels < 0) | (labels > 9))):
        raise DataError(
            f"Digit {wrong[0]} of {where} has the label {labels[wrong[0]]}. Give digits with "
            "labels from 0 to 9, as MNIST has."
        )
    return ArrayColumn(labels.astype(np.int64))


def derived_origin(source: Dataset, name: str) -> Origin:
    """A dataset that is made from digits inherits their license and citation."""
    return Origin(name, license=source.license, citation=source.citation)


def read(column: Column, rows: Rows) -> NDArray[Any]:
    """`column[rows]`, for rows of any shape."""
    return column.read(rows.ravel()).reshape(*rows.shape, *column.spec.shape)
