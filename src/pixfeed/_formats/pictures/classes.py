"""Splits and classes from the folders that pictures lie in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.splits import split_named


def first_branch(folders: Sequence[list[str]]) -> int | None:
    """The depth of the first folder level at which these paths differ."""
    for depth in range(max(map(len, folders))):
        if len({tuple(folder[depth : depth + 1]) for folder in folders}) > 1:
            return depth
    return None


def take_splits(folders: Sequence[list[str]]) -> list[str | None]:
    """Each folder's split. The level that names the splits is removed from the folders."""
    branch = first_branch(folders)
    for depth in range(len(folders[0]) if branch is None else branch + 1):
        splits = [split_named(f[depth]) if depth < len(f) else None for f in folders]
        if any(splits):
            for folder, split in zip(folders, splits, strict=True):
                del folder[depth : depth + bool(split)]
            return splits
    return [None] * len(folders)


def number_classes(names: Sequence[str]) -> tuple[NDArray[np.int64], list[str] | None]:
    """A label for each name, and the name of each label."""
    if all(name.isascii() and name.isdigit() and len(name) < 19 for name in names):
        labels = np.array([int(name) for name in names], np.int64)
        count = int(labels.max()) + 1
        return labels, [str(label) for label in range(count)] if count <= 1_000_000 else None
    classes = sorted(set(names))
    ranks = {name: rank for rank, name in enumerate(classes)}
    return np.array([ranks[name] for name in names], np.int64), classes
