"""Rows of text, such as captions."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import DenseColumn
from pixfeed._io.packed import Strings
from pixfeed._transforms.captions import Captions
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import Chunks, digest

_SPLIT_AT_ONCE = 1 << 12  # texts
BETWEEN = b"\xff"  # separates the stored captions of a row; no UTF-8 has this byte
_BETWEEN = BETWEEN.decode("utf-8", "surrogateescape")
# Halves of surrogate pairs, but for those that stand for the other bytes of a file's name.
UNSTORABLE = re.compile("[\ud800-\udc7f\udcff-\udfff]")


def several(captions: Iterable[str]) -> str:
    """The captions of one row, as a TextColumn stores them."""
    return _BETWEEN.join(captions)


class TextColumn(DenseColumn):
    def __init__(self, strings: Strings) -> None:
        super().__init__(FieldSpec((), np.dtype(object)))
        self._strings = strings

    def __len__(self) -> int:
        return len(self._strings)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        if len(rows) > max(_SPLIT_AT_ONCE, len(self) // 4) and self._can_split():
            out[:] = self._all_texts()[rows]
            return
        texts = map(self._strings.__getitem__, rows.tolist())
        out[:] = np.array(
            [Captions.of(t.split(_BETWEEN)) if _BETWEEN in t else t for t in texts], object
        )

    @property
    def has_several(self) -> bool:
        """Whether any row has several captions."""
        return bool(self._strings.buffer.max(initial=0) == BETWEEN[0])

    def fingerprint(self) -> str:
        text = Chunks.of(self._strings.buffer)
        lines = (chunk.replace(BETWEEN, b"\n") for chunk in text.chunks)
        return digest(Chunks(text.size, lines), self._strings.bounds)

    def source_version(self) -> str:
        return ""  # the fingerprint covers all of the text

    def _can_split(self) -> bool:
        buffer = self._strings.buffer
        return bool(0 < buffer.min(initial=1) <= buffer.max(initial=1) < BETWEEN[0])

    def _all_texts(self) -> NDArray[Any]:
        """With zero bytes between them, many texts are decoded and split in one call each."""
        texts = np.empty(len(self), object)
        for start in range(0, len(self), _SPLIT_AT_ONCE):
            bounds = self._strings.bounds[start : start + _SPLIT_AT_ONCE + 1]
            some = self._strings.buffer[bounds[0] : bounds[-1]]
            joined = np.insert(some, bounds[1:-1] - bounds[0], 0).data
            texts[start : start + _SPLIT_AT_ONCE] = str(joined, "utf-8", "surrogateescape").split(
                "\0"
            )
        return texts
