"""The several encoded captions of some rows, of which ChooseCaption picks one."""

import numpy as np

from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._dataset.underlying import underlying
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import digest


class EncodedChoices:
    def __init__(self, column: Column, rows: Rows) -> None:
        self._column, self._rows = column, rows

    def counts(self) -> Rows | None:
        """For each row; 0 where it has only its own value. None if they are not all stored."""
        counts = np.zeros(len(self._rows), np.int64)
        for column, places, rows in underlying(self._column, self._rows):
            if column.choices is None:
                return None
            counts[places] = column.choices.bounds[rows + 1] - column.choices.bounds[rows]
        return counts

    def read_into(self, picks: Rows, out: Array) -> None:
        """Writes each row's pick over its own value, if it has any to pick from."""
        for column, places, rows in underlying(self._column, self._rows):
            assert column.choices is not None
            bounds, captions = column.choices
            has_any = bounds[rows + 1] > bounds[rows]
            if has_any.any():
                out[places[has_any]] = captions.read((bounds[rows] + picks[places])[has_any])


class ChoicesColumn(DenseColumn):
    """All captions of some rows of a column, end to end. `counts` are EncodedChoices'."""

    def __init__(self, column: Column, rows: Rows, counts: Rows) -> None:
        super().__init__(column.spec)
        self._column, self._rows = column, rows.repeat(counts)
        self._picks = np.arange(len(self._rows)) - (counts.cumsum() - counts).repeat(counts)

    def __len__(self) -> int:
        return len(self._rows)

    def read_into(self, rows: Rows, out: Array) -> None:
        EncodedChoices(self._column, self._rows[rows]).read_into(self._picks[rows], out)

    def fingerprint(self) -> str:
        return digest(self._column.fingerprint(), self._rows)
