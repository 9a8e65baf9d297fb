"""What is written under a sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed._tools.preview.arrays import to_numpy

_LEVELS = "t", "sigma"


def rows_of(values: Any, count: int, single: bool) -> list[Any] | None:
    """A value for each of `count` samples, or None if this field has no such rows."""
    if values is None:
        return None
    if not isinstance(values, list | tuple | str):
        values = to_numpy(values)
    if single or isinstance(values, str):
        return [values] if count == 1 else None
    return list(values) if getattr(values, "ndim", 1) and len(values) == count else None


def batch_texts(
    batch: Mapping[str, Any], count: int, single: bool, classes: Sequence[str] | None
) -> list[list[str]]:
    """For each sample: its label, its caption, its noise level, and whether it is padding."""
    texts: list[list[str]] = [[] for _ in range(count)]
    for name in "label", "caption", *_LEVELS, "padding":
        for text, value in zip(texts, rows_of(batch.get(name), count, single) or (), strict=False):
            if name == "padding":
                text += ["padding"] * bool(value)
            elif name in _LEVELS:
                text.append(f"{name} = {label_text(value, None)}")
            else:
                text.append(label_text(value, classes))
    return texts


def label_text(label: Any, classes: Sequence[str] | None) -> str:
    """A class by its name; a vector of zeros and ones by the names of its ones."""
    if isinstance(label, str | bytes):
        return label if isinstance(label, str) else label.decode(errors="replace")
    values = to_numpy(label).ravel()
    if values.dtype.kind not in "biuf":  # such as a caption for each frame
        return " / ".join(dict.fromkeys(label_text(_text(v), None) for v in values.tolist()))
    # Integers may also be class numbers, as of frames, unless there is one for each class.
    marks_classes = len(values) == len(classes or ()) and len(np.unique(values)) == 2
    is_vector = values.dtype.kind in "fb" or marks_classes
    if len(values) > 1 and is_vector and np.isin(values, (0, 1)).all():
        values = np.flatnonzero(values)
    if values.dtype.kind == "f":
        return ", ".join(f"{value:.3g}" for value in values[:8].tolist())
    numbers = dict.fromkeys(map(int, values.tolist()))
    names = [classes[n] if classes and 0 <= n < len(classes) else str(n) for n in numbers]
    return ", ".join(names) or "none"


def _text(value: object) -> str | bytes:
    return value if isinstance(value, bytes) else str(value)
