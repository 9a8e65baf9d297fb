"""How well a model's samples spread over the modes of a dataset."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixfeed._util.arguments import whole_number


def mode_coverage(labels: ArrayLike, modes: int) -> float:
    """The share of the modes that occur among `labels`, each a whole number in range(modes).

    >>> pf.mode_coverage([0, 0, 3, 7], modes=10)
    0.3
    """
    return len(_counts(labels, modes)) / int(modes)


def mode_divergence(labels: ArrayLike, modes: int) -> float:
    """The Jensen-Shannon divergence of the labels' histogram from the uniform one, in nats.

    It lies between 0 and ln 2. AdaGAN's `js_div_uniform` computes another quantity.

    >>> round(pf.mode_divergence([0, 0, 0, 1], modes=2), 7)
    0.0338221
    """
    counts = _counts(labels, modes)
    found, uniform = counts / counts.sum(), 1 / int(modes)
    middle = (found + uniform) / 2
    present = np.sum(found * np.log(found / middle) + uniform * np.log(uniform / middle))
    absent = (int(modes) - len(counts)) * uniform * math.log(2)
    return max(float(present + absent) / 2, 0.0)


def _counts(labels: ArrayLike, modes: int) -> NDArray[np.intp]:
    """The count of each mode that occurs."""
    modes, given = whole_number("modes", modes, 1), np.asarray(labels)
    if given.ndim != 1 or not given.size:
        raise ValueError(
            f"labels must be a flat list with one mode for each sample, and at least one, not of "
            f"shape {given.shape}."
        )
    if given.dtype.kind not in "iu":
        raise TypeError(f"labels must be whole numbers, not {given.dtype}. Of scores, take argmax.")
    distinct, counts = np.unique(given, return_counts=True)
    if int(distinct[0]) < 0 or int(distinct[-1]) >= modes:
        raise ValueError(
            f"With modes={modes}, labels must be from 0 to {modes - 1}, but they are from "
            f"{distinct[0]} to {distinct[-1]}."
        )
    return counts
