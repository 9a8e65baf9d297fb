"""The field's well-known datasets."""

from collections.abc import Callable

from pixfeed._dataset import Dataset

DATASETS: dict[str, Callable[..., Dataset]] = {}
