"""Class counts and sizes, from few enough reads to be quick on any dataset."""

import statistics
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.sample import random_rows
from pixfeed._dataset.table import Table

UNLABELLED = -1

_COUNTED_ROWS = 1 << 22
_COUNTED_LAZY_ROWS = 1 << 17  # where the labels are not in memory
_SIZED_ROWS = 256
_COUNTED_VIDEOS = 1 << 14


def has_classes(table: Table) -> bool:
    label = table.fields.get("label")
    return label is not None and not label.shape and label.dtype.kind in "iu"


def class_counts(table: Table) -> dict[int, int]:
    """Rows by label, declared classes first. Only a sample is counted if the rows are very many."""
    in_memory = isinstance(table.columns["label"], ArrayColumn)
    rows = random_rows(len(table), _COUNTED_ROWS if in_memory else _COUNTED_LAZY_ROWS)
    labels, counts = np.unique(table.read(rows, ["label"])["label"], return_counts=True)
    declared = dict.fromkeys(range(len(table.classes or ())), 0)
    return declared | dict(zip(labels.tolist(), counts.tolist(), strict=True))


def sampled_sizes(table: Table, field: str) -> Counter[tuple[int, int]]:
    """Rows by height and width, from the headers of a sample. Unreadable ones are left out."""
    column = table.columns[field]
    if buckets := column.buckets:
        rows = table.selection(random_rows(len(table), _COUNTED_ROWS))
        return size_counts(buckets.sizes[buckets.of_row[rows]])
    return size_counts(column.sizes(table.selection(random_rows(len(table), _SIZED_ROWS))))


def video_summary(table: Table, field: str) -> dict[str, Any] | None:
    """How long the rows are, if they are whole videos or clips of several lengths."""
    column, rows = table.columns[field], table.selection(random_rows(len(table), _COUNTED_VIDEOS))
    if not column.spec.is_clip:
        return None
    timelines = [each for each in map(column.timeline, rows.tolist()) if each]
    lengths = column.lengths(rows)
    if not (timelines or column.spec.length_varies) or not lengths.any():
        return None
    summary = {"rows": len(rows), "unreadable": int((lengths == 0).sum())}
    found: dict[str, Any] = summary | {"frames": _spread(lengths[lengths > 0].tolist())}
    if moving := [each for each in timelines if each.length > 1]:
        found["seconds"] = _spread([round(each.seconds, 2) for each in moving])
        found["fps"] = _spread([round(each.length / each.seconds, 2) for each in moving])
    return found


def _spread(values: list[Any]) -> dict[str, Any]:
    return {"min": min(values), "median": statistics.median_low(values), "max": max(values)}


def size_counts(sizes: NDArray[np.integer]) -> Counter[tuple[int, int]]:
    distinct, counts = np.unique(sizes[sizes.all(1)], axis=0, return_counts=True)
    return Counter(dict(zip(map(tuple, distinct.tolist()), counts.tolist(), strict=True)))
