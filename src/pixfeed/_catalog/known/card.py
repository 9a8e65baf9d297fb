"""A dataset's published facts, and checks of a copy against them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.labels import checked_labels
from pixfeed._util.errors import DataError, warn

_SIZE_REMEDY = "Check the root, or open these files by their path."


class Card(NamedTuple):
    name: str
    splits: Mapping[str, int]  # with their published numbers of rows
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
        split: str,
        classes: Sequence[str] | None = None,
        columns: Mapping[str, Column] | None = None,
    ) -> Dataset:
        """`data` with this license and citation, and with any classes or columns that are given."""
        checked_length(data, self.splits[split])
        table = table_of(data)
        columns = columns or table.columns
        names = table.classes if classes is None else list(classes)
        checked_labels(columns.get("label"), names, 0, table.origin.source)
        origin = table.origin._replace(license=self.license, citation=self.citation)
        return Dataset(table.replace(columns=columns, origin=origin, classes=names))


def checked_length(
    data: Dataset, published: int, remedy: str = "Check that the copy is whole."
) -> Dataset:
    """Warns if the length is not the published one. Up to a quarter is a deliberate sample."""
    if published // 4 < len(data) != published:
        warn(
            f"{table_of(data).origin.source} gives {len(data):,} rows where the published data has "
            f"{published:,}, so results are not comparable with others'. {remedy}"
        )
    return data


def checked_size(
    data: Dataset, side: int, channels: int = 3, remedy: str = _SIZE_REMEDY
) -> Dataset:
    """Files of the right name can still hold another dataset, or another size of this one."""
    shape, dtype = data.fields["image"]
    if shape != (side, side, channels) or dtype != np.uint8:
        found = "differ in size" if None in shape else f"are {dtype} {shape}"
        raise DataError(
            f"The images of {table_of(data).origin.source} {found}, but should be uint8 "
            f"{(side, side, channels)}. {remedy}"
        )
    return data
