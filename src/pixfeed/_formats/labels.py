"""Numbers labels, shifts them, and checks them against the declared classes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._util.errors import DataError, Message

_UNLABELLED = -1  # as in the test splits of Hugging Face and TFDS
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_MAX_NUMBERED_CLASSES = 1_000_000


def label_column(parts: Sequence[NDArray[Any]], place: str) -> Column:
    """Concatenates labels: classes as int64, and any other numbers as float32."""
    if any(part.dtype.kind == "u" and part.max(initial=0) >= 1 << 63 for part in parts):
        raise DataError(f"{place} has labels beyond int64. Number the classes from 0.")
    values = np.concatenate(parts)
    are_classes = values.ndim == 1 and values.dtype.kind != "f"
    return ArrayColumn(values.astype(np.int64 if are_classes else np.float32, copy=False))


def check_named(names: Sequence[str], place: str) -> None:
    """An empty name would become class 0, and shift the other labels of its split only."""
    if "" in names:
        raise DataError(
            f"Row {names.index('')} of {place} is empty. Give it a label, or leave labels out."
        )


def number_names(
    names: Iterable[str], other_splits: Iterable[str] = ()
) -> tuple[NDArray[np.int64], list[str] | None]:
    """A label for each name, the same in every split, and the name of each label."""
    names = list(names)
    distinct = sorted({*names, *filter(None, other_splits)})
    classes: list[str] | None = distinct
    labels = {name: rank for rank, name in enumerate(distinct)}
    if all(map(_INTEGER.fullmatch, distinct)):
        labels, classes = {name: int(name) for name in distinct}, None
        spelled = {label: name for name, label in labels.items()}
        if spelled and min(spelled) >= 0 and max(spelled) < _MAX_NUMBERED_CLASSES:
            classes = [spelled.get(label, str(label)) for label in range(max(spelled) + 1)]
    return np.array([labels[name] for name in names], np.int64), classes


def checked_labels(
    column: Column | None, classes: list[str] | None, offset: int, source: str
) -> tuple[Column | None, list[str] | None]:
    """The label column, with classes as int64, and their names after `label_offset`."""
    if column is None or column.spec.shape or column.spec.dtype.kind not in "iu":
        if offset:
            raise ValueError(
                Message(f"{source} has no class labels to shift.", "Leave {label_offset} out.")
            )
        return column, classes
    if not offset and (classes is None or column.runs_user_code) and column.spec.dtype == np.int64:
        return column, classes

    stored = column.read(np.arange(len(column), dtype=np.int64))
    labelled = stored != _UNLABELLED
    labels = stored.astype(np.int64) + offset * labelled
    # Classes named 0, 1, 2... shift with their labels, unless the offset is what makes those fit.
    in_range = classes and stored.max(initial=0) < len(classes)
    numbered = (_INTEGER.fullmatch(name) and int(name) == i for i, name in enumerate(classes or ()))
    if classes and in_range and all(numbered):
        classes = [*map(str, range(-offset, 0)), *classes[max(-offset, 0) :]]
    if labelled.any() and (offset or classes is not None):
        low, high = int(labels[labelled].min()), int(labels[labelled].max())
        if low < 0 or (classes is not None and high >= len(classes)):
            raise _out_of_range(source, low, high, classes, offset)
    return ArrayColumn(labels) if offset or stored.dtype != np.int64 else column, classes


def _out_of_range(
    source: str, low: int, high: int, classes: list[str] | None, offset: int
) -> DataError:
    shifted = Message("", " after {label_offset}", label_offset=offset) if offset else ""
    allowed = "none may be negative"
    if classes is not None:
        allowed = f"it declares {len(classes):,} classes (0..{len(classes) - 1})"
    return DataError(
        Message(
            "",
            "The labels of {} run {}{}, but {}. If they start at {}, give {label_offset}; "
            "otherwise fix the labels or the classes.",
            source,
            f"{low}..{high}",
            shifted,
            allowed,
            low - offset,
            label_offset=offset - low,
        )
    )
