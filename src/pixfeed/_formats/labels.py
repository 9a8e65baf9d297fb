"""Shifts class labels on request, and holds them to the declared classes."""

import numpy as np

from pixfeed._columns.array import ArrayColumn
from pixfeed._columns.column import Column
from pixfeed._errors import DataError

_UNLABELLED = -1  # as in the test splits of Hugging Face and TFDS


def checked_labels(
    column: Column | None, classes: list[str] | None, offset: int, source: str
) -> tuple[Column | None, list[str] | None]:
    """The label column, with classes as int64, and their names after `label_offset`."""
    if column is None or column.field.shape or column.field.dtype.kind not in "iu":
        if offset:
            raise ValueError(f"{source} has no class labels to shift. Leave label_offset= out.")
        return column, classes
    if not offset and classes is None and column.field.dtype == np.int64:
        return column, None

    stored = np.empty(len(column), column.field.dtype)
    column.read_into(np.arange(len(column), dtype=np.int64), stored)
    labelled = stored != _UNLABELLED
    labels = stored.astype(np.int64) + offset * labelled
    if classes and all(name.isdecimal() and int(name) == i for i, name in enumerate(classes)):
        classes = [*map(str, range(-offset, 0)), *classes[max(-offset, 0) :]]  # numbered folders
    if labelled.any() and (offset or classes is not None):
        low, high = int(labels[labelled].min()), int(labels[labelled].max())
        if low < 0 or (classes is not None and high >= len(classes)):
            raise _out_of_range(source, low, high, classes, offset)
    return ArrayColumn(labels) if offset or stored.dtype != np.int64 else column, classes


def _out_of_range(
    source: str, low: int, high: int, classes: list[str] | None, offset: int
) -> DataError:
    shifted = f" after label_offset={offset}" if offset else ""
    allowed = "none may be negative"
    if classes is not None:
        allowed = f"it declares {len(classes):,} classes (0..{len(classes) - 1})"
    return DataError(
        f"The labels of {source} run {low}..{high}{shifted}, but {allowed}. If they start at "
        f"{low - offset}, give label_offset={offset - low}; else mend the labels or the classes."
    )
