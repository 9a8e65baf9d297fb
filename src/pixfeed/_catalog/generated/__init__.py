"""Datasets in which a row is a pure function of the seed and its number."""

from collections.abc import Callable

from pixfeed._dataset import Dataset

DATASETS: dict[str, Callable[..., Dataset]] = {}
