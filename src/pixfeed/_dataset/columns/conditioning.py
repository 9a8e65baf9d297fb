"""SDXL's conditioning: plain fields that say how each image was resized, mirrored and cropped.

A row is its original, resized to `resized_size`, mirrored if `flipped`, and then cut to the
`target_size` at `crop_top_left`. Nothing here looks at pixels, so it all holds for latents too.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.bucketed import Sorting
from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._image.crops import covering
from pixfeed._util.digest import digest

FIELDS = ("original_size", "resized_size", "crop_top_left", "target_size", "flipped")


class ConditioningColumn(Column):
    """One of FIELDS, as the dataset gives it: for the central crop, and not mirrored."""

    kind = "plain"

    def __init__(self, what: str, sorting: Sorting, stretched: bool) -> None:
        is_flag = what == "flipped"
        self.field = Field((), np.dtype(bool)) if is_flag else Field((2,), np.dtype(np.int64))
        self._what = what
        self._sorting = sorting
        self._stretched = stretched

    def __len__(self) -> int:
        return len(self._sorting.lead)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if self._what == "flipped":
            out[...] = False
            return
        self._sorting.check(rows)
        sizes, of_row = self._sorting.originals
        original, target = sizes[of_row[rows]], self._sorting.targets[of_row[rows]]
        resized = target if self._stretched else covering(original, target)
        values = original, resized, (resized - target) // 2, target
        out[...] = values[FIELDS.index(self._what)]

    def name(self, row: int) -> str:
        return self._sorting.lead.name(row)

    def fingerprint(self) -> str:
        return digest(self._sorting.fingerprint(), self._what, self._stretched)

    def source_version(self) -> str:
        return self._sorting.lead.source_version()
