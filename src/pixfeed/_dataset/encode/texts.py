"""The captions of rows that have several."""

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.underlying import underlying
from pixfeed._io.packed import Strings
from pixfeed._transforms.captions import Captions, choices_of
from pixfeed._transforms.spec import Rows


def several_captions(column: Column, rows: Rows) -> tuple[Rows, Column]:
    """Those of these sorted rows end to end, and where those of each row of the column start."""
    counts, texts = np.zeros(len(column) + 1, np.int64), []
    plain = (isinstance(c, TextColumn) and not c.has_several for c, *_ in underlying(column, rows))
    if not all(plain):
        for row, text in zip(rows.tolist(), column.read(rows).tolist(), strict=True):
            if isinstance(text, Captions):
                texts += (choices := choices_of(text))
                counts[row + 1] = len(choices)
    return counts.cumsum() if texts else counts, TextColumn(Strings.of(texts))
