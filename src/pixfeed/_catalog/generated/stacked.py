"""Three digits in one image, which makes 1,000 modes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.generated.base import Draws, GeneratedColumn, default_rows, draws_for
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
from pixfeed._kernels.gather import gather
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.arguments import flag

_NAME = "stacked-mnist"
_PLACE_VALUES = np.array([100, 10, 1])


def stacked_mnist(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    side_by_side: bool = False,
    digits: int | None = None,
    download: bool = True,
) -> Dataset:
    source = mnist_digits(root, split, digits, download)
    return stacked_digits(source, split, rows=rows, seed=seed, side_by_side=side_by_side)


def stacked_digits(
    source: Dataset,
    split: str = "train",
    *,
    rows: int | None = None,
    seed: int = 0,
    side_by_side: bool = False,
) -> Dataset:
    """Rows of three digits, drawn with replacement. `split` only changes the random draws."""
    draws = draws_for(_NAME, split, rows, seed, default_rows(split, 160_000))
    columns = {
        "image": _Images(draws, digit_images(source), flag("side_by_side", side_by_side)),
        "label": _Labels(draws, digit_labels(source)),
    }
    classes = [f"{label:03}" for label in range(1000)]
    return Dataset(Table(columns, derived_origin(source, _NAME), classes))


def _three_of(column: Column, draws: Draws, rows: Rows) -> NDArray[Any]:
    return read(column, draws.at(rows).integers(len(column), shape=3))


class _Images(GeneratedColumn):
    def __init__(self, draws: Draws, digits: Column, side_by_side: bool) -> None:
        height, width, _ = digits.spec.shape
        shape = (height, 3 * width, 1) if side_by_side else (height, width, 3)
        super().__init__(FieldSpec(shape, digits.spec.dtype, Kind.IMAGE), draws, sources=[digits])
        self._digits = digits
        self._side_by_side = side_by_side

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        digits = _three_of(self._digits, self._draws, rows)[..., 0]  # (row, digit, y, x)
        if self._side_by_side:
            out.reshape(*out.shape[:2], 3, -1)[...] = digits.transpose(0, 2, 1, 3)
        else:
            gather(digits.transpose(0, 2, 3, 1), np.arange(len(rows), dtype=np.int64), out)


class _Labels(GeneratedColumn):
    def __init__(self, draws: Draws, labels: Column) -> None:
        super().__init__(labels.spec, draws, sources=[labels])
        self._labels = labels

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[...] = _three_of(self._labels, self._draws, rows) @ _PLACE_VALUES
