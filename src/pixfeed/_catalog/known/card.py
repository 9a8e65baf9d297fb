"""What is known about a dataset beyond its files."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed._columns.column import Column
from pixfeed._dataset import Dataset
from pixfeed._errors import DataError
from pixfeed._formats.labels import checked_labels


class Card(NamedTuple):
    name: str
    splits: tuple[str, ...]
    license: str
    citation: str

    def check_split(self, split: str) -> None:
        if split not in self.splits:
            raise ValueError(
                f"{self.name} has no split {split!r}, only {', '.join(map(repr, self.splits))}. "
                "Choose from those, or hold rows out with data.split."
            )

    def describe(
        self,
        data: Dataset,
        classes: Sequence[str] | None = None,
        columns: Mapping[str, Column] | None = None,
    ) -> Dataset:
        """`data` with this license and citation, and with any classes or columns that are given."""
        columns = columns or data._columns
        names = data.classes if classes is None else list(classes)
        checked_labels(columns.get("label"), names, 0, data._origin.source)
        origin = data._origin._replace(license=self.license, citation=self.citation)
        return Dataset(columns, origin, names, data._selection)


def check_shape(data: Dataset, shape: tuple[int, int, int], owner: str) -> None:
    """Files of the right name can still hold another dataset, or another size of this one."""
    if (found := data.fields["image"]) != (shape, np.dtype(np.uint8)):
        raise DataError(
            f"{owner} has uint8 pictures of shape {shape}, but {data._origin.source} holds "
            f"{found.dtype} {found.shape}. Check the root, or read these files with pf.open."
        )
