"""Class counts and sizes, from so few reads that any dataset is described in moments."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._transforms.spec import Rows

UNLABELLED = -1

_COUNTED_ROWS = 1 << 22
_COUNTED_LAZY_ROWS = 1 << 17  # where the labels are not in memory
_SIZED_ROWS = 256


def has_classes(data: Dataset) -> bool:
    label = data.fields.get("label")
    return label is not None and not label.shape and label.dtype.kind in "iu"


def class_counts(data: Dataset) -> dict[int, int]:
    """Rows by label, declared classes first. Only a sample is counted if the rows are very many."""
    is_ready = table_of(data).columns["label"].in_memory(np.zeros(0, np.int64)) is not None
    rows = _sample(data, _COUNTED_ROWS if is_ready else _COUNTED_LAZY_ROWS)
    labels, counts = np.unique(table_of(data).read(rows, ["label"])["label"], return_counts=True)
    declared = dict.fromkeys(range(len(data.classes or ())), 0)
    return declared | dict(zip(labels.tolist(), counts.tolist(), strict=True))


def sampled_sizes(data: Dataset, field: str) -> Counter[tuple[int, int]]:
    """Rows by height and width, from the headers of a sample. Unreadable ones are left out."""
    column = table_of(data).columns[field]
    if bucketing := column.buckets:
        rows = table_of(data).selection(_sample(data, _COUNTED_ROWS))
        return size_counts(bucketing.sizes[bucketing.of_row[rows]])
    return size_counts(column.sizes(table_of(data).selection(_sample(data, _SIZED_ROWS))))


def size_counts(sizes: NDArray[np.integer]) -> Counter[tuple[int, int]]:
    distinct, counts = np.unique(sizes[sizes.all(1)], axis=0, return_counts=True)
    return Counter(dict(zip(map(tuple, distinct.tolist()), counts.tolist(), strict=True)))


def _sample(data: Dataset, most: int) -> Rows:
    """Drawn at random: an even stride could fall in step with the classes."""
    if len(data) <= most:
        return np.arange(len(data), dtype=np.int64)
    return np.sort(np.random.default_rng(0).choice(len(data), most, replace=False))
