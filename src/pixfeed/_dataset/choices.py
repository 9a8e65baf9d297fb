"""The several encoded captions of some rows, of which ChooseCaption picks one."""

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.sharded import ShardedColumn
from pixfeed._dataset.underlying import underlying
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import Rows


class EncodedChoices:
    def __init__(self, column: Column, rows: Rows) -> None:
        self._column, self._rows = column, rows

    def counts(self) -> Rows | None:
        """For each row; 0 where it has only its own value. None if they are not all stored."""
        counts = np.zeros(len(self._rows), np.int64)
        for column, places, rows in underlying(self._column, self._rows):
            if not isinstance(column, ShardedColumn) or column.choices is None:
                return None
            counts[places] = column.choices.bounds[rows + 1] - column.choices.bounds[rows]
        return counts

    def read_into(self, picks: Rows, out: Array) -> None:
        """Writes each row's pick over its own value, if it has any to pick from."""
        for column, places, rows in underlying(self._column, self._rows):
            assert isinstance(column, ShardedColumn)
            assert column.choices is not None
            bounds, captions = column.choices
            has_any = bounds[rows + 1] > bounds[rows]
            if captions is not None and has_any.any():
                out[places[has_any]] = captions.read((bounds[rows] + picks[places])[has_any])
