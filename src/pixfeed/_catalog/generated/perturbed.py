"""Digits with one random edit each: noise, inversion or a shift."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.generated.base import Draws, GeneratedColumn, draws_for
from pixfeed._catalog.generated.digits import (
    derived_origin,
    digit_images,
    digit_labels,
    mnist_digits,
    read,
)
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset
from pixfeed._dataset.table import Table
from pixfeed._kernels.edits import EDITS, NOISE, apply_edits
from pixfeed._kernels.rng import derive_key
from pixfeed._transforms.spec import Kind, Rows

_NAME = "perturbed-mnist"
_DISTANCES = range(3, 8)  # of a shift, in pixels


def perturbed_mnist(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    digits: int | None = None,
    download: bool = True,
) -> Dataset:
    source = mnist_digits(root, split, digits, download)
    return perturbed_digits(source, split, rows=rows, seed=seed)


def perturbed_digits(
    source: Dataset, split: str = "train", *, rows: int | None = None, seed: int = 0
) -> Dataset:
    """Row i is an edit of digit `i % len(source)`. `split` only changes the random draws."""
    images, labels = digit_images(source), digit_labels(source)
    draws = draws_for(_NAME, split, rows, seed, len(source))
    columns = {"image": _Edited(draws, images), "label": _Cycled(draws, labels)}
    return Dataset(Table(columns, derived_origin(source, _NAME), source.classes))


class _Cycled(GeneratedColumn):
    def __init__(self, draws: Draws, source: Column) -> None:
        super().__init__(source.spec, draws, sources=[source])
        self._source = source

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[...] = self._source.read(rows % len(self._source))


class _Edited(GeneratedColumn):
    def __init__(self, draws: Draws, digits: Column) -> None:
        super().__init__(digits.spec._replace(kind=Kind.IMAGE), draws, sources=[digits])
        self._digits = digits
        self._noise = draws._replace(key=derive_key(draws.key, "noise"))  # only some rows need it

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        rng, size = self._draws.at(rows), self.spec.shape[:2]
        edits, distances = rng.integers(len(EDITS)), _DISTANCES[0] + rng.integers(len(_DISTANCES))
        noisy = rows[edits == NOISE]
        normals = self._noise.at(noisy).normal(size) if len(noisy) else np.empty((0, *size), "f4")
        digits = read(self._digits, rows % len(self._digits))
        apply_edits(digits[..., 0], edits, distances, normals, out[..., 0])
