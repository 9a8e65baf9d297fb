"""Rows of text, such as captions."""

import re
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field, Rows
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest

BETWEEN = b"\xff"  # parts the stored captions of a row; no UTF-8 has this byte
_BETWEEN = BETWEEN.decode("utf-8", "surrogateescape")
# Halves of surrogate pairs, but for those that stand for the other bytes of a file's name.
UNSTORABLE = re.compile("[\ud800-\udc7f\udcff-\udfff]")


class Several(str):
    """The captions of one row, a line each. It knows where they part, for ChooseCaption."""

    choices: list[str]

    @classmethod
    def of(cls, stored: str) -> Self:
        text = cls(stored.replace(_BETWEEN, "\n"))
        text.choices = stored.split(_BETWEEN)
        return text


def several(captions: Iterable[str]) -> str:
    """The captions of one row, as a TextColumn stores them."""
    return _BETWEEN.join(captions)


class TextColumn(Column):
    field = Field((), np.dtype(object))
    kind = "plain"

    def __init__(self, strings: Strings) -> None:
        self._strings = strings

    def __len__(self) -> int:
        return len(self._strings)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        texts = map(self._strings.__getitem__, rows.tolist())
        out[:] = np.array([Several.of(t) if _BETWEEN in t else t for t in texts], object)

    def fingerprint(self) -> str:
        return digest(self._strings.buffer.tobytes().replace(BETWEEN, b"\n"), self._strings.bounds)

    def source_version(self) -> str:
        return ""  # the fingerprint covers all of the text
