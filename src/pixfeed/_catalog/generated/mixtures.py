"""AdaGAN's mixtures of Gaussians, with equal weights and one variance."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.generated.base import Draws, GeneratedColumn, draws_for
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Origin, Table
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.arguments import real_number, whole_number
from pixfeed._util.errors import Message

_TIGHTNESS = {1: 3, 2: 3, 3: 8, 4: 20, 5: 10}  # extent / variance in two dimensions, by modes
_CIRCLE_VARIANCE = 0.01
_MAX_MODES = 10**5
_MAX_COORDINATES = 10**8  # of all centres, which are kept in memory


def gmm(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 66,
    modes: int = 5,
    dim: int = 2,
    extent: float = 15.0,
) -> Dataset:
    seed = whole_number("seed", seed, 0, 2**32 - 1)  # the range of NumPy's legacy generator
    draws = draws_for("gmm", split, rows, seed, 10_000)
    modes, extent = whole_number("modes", modes, 1, _MAX_MODES), _extent(extent)
    dim = whole_number("dim", dim, 1, _MAX_COORDINATES // modes)
    # The formula of NumPy's `uniform`, written out so that no compiler fuses the multiply and add.
    centers = -extent + 2 * extent * np.random.RandomState(seed).random_sample((modes, dim))
    tightness = _TIGHTNESS[modes] ** (2 / dim) if modes in _TIGHTNESS else 3 * modes**2
    return _mixture("gmm", draws, centers, extent / tightness)


def circle_gmm(
    root: Path | None,
    split: str,
    *,
    rows: int | None = None,
    seed: int = 0,
    modes: int = 8,
    dim: int = 2,
    extent: float = 15.0,
) -> Dataset:
    draws = draws_for("circle-gmm", split, rows, seed, 2_560)
    modes, extent = whole_number("modes", modes, 1, _MAX_MODES), _extent(extent)
    if whole_number("dim", dim) != 2:
        template = "A circle has {dim}, not {}. For other dimensions, load 'gmm'."
        raise ValueError(Message("", template, dim, dim=2))
    angles = 2 * np.pi * np.arange(modes) / modes
    # Rounding puts the quarter turns exactly on the axes.
    directions = np.stack([np.sin(angles), np.cos(angles)], 1).round(12) + 0.0
    return _mixture("circle-gmm", draws, extent * directions, _CIRCLE_VARIANCE)


def mode_centers(data: Dataset) -> NDArray[np.float32]:
    """The means of a "gmm" or "circle-gmm" dataset, or of a view of it, as (modes, dim) by label.

    >>> pf.mode_centers(pf.load("circle-gmm", modes=4, extent=2)).tolist()
    [[0.0, 2.0], [2.0, 0.0], [0.0, -2.0], [-2.0, 0.0]]
    """
    points = table_of(data).columns.get("point") if isinstance(data, Dataset) else None
    if not isinstance(points, _Points):
        raise TypeError(
            'mode_centers needs a dataset from pf.load("gmm") or pf.load("circle-gmm").'
        )
    return points.centers.copy()


def _extent(value: object) -> float:
    return real_number("extent", value, 1e-30, 1e30)  # well within float32


def _mixture(name: str, draws: Draws, centers: NDArray[np.float64], variance: float) -> Dataset:
    # Rounding to float32 hides the last bits of pow, sin and cos, in which platforms differ.
    points = _Points(draws, centers.astype(np.float32), np.float32(math.sqrt(variance)))
    columns = {"point": points, "label": _Components(draws, len(centers))}
    return Dataset(Table(columns, Origin(name), [str(mode) for mode in range(len(centers))]))


class _Points(GeneratedColumn):
    def __init__(self, draws: Draws, centers: NDArray[np.float32], deviation: np.float32) -> None:
        spec = FieldSpec(centers.shape[1:], centers.dtype)
        super().__init__(spec, draws, (centers, float(deviation)))
        self.centers = centers
        self._deviation = deviation

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        rng = self._draws.at(rows)
        self.centers.take(rng.integers(len(self.centers)), 0, out, "clip")
        out += self._deviation * rng.normal(self.spec.shape)


class _Components(GeneratedColumn):
    def __init__(self, draws: Draws, modes: int) -> None:
        super().__init__(FieldSpec((), np.dtype(np.int64)), draws, modes)
        self._modes = modes

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        out[...] = self._draws.at(rows).integers(self._modes)
