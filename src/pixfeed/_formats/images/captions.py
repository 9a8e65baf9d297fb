"""Captions as files state them: one, or several for an image."""

import json
from typing import Any

from pixfeed._dataset.columns.text import several
from pixfeed._formats.images.text import tidy
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_CAPTIONS

SUFFIXES = ("txt", "caption")


class Lines(str):
    """A text file's content. Only there does a line break start another caption."""


def merge_captions(first: Any, second: Any, image: str) -> list[Any]:
    """The captions of two rows of a table that are for the same image, each once."""
    captions = list(first) if isinstance(first, list) else [first]
    more = second if isinstance(second, list) else [second]
    if len(captions) + len(more) > MAX_CAPTIONS:
        raise DataError(
            f"A table gives {image} over {MAX_CAPTIONS:,} captions. Check its file names."
        )
    return captions + [each for each in more if each not in captions]


def stored_caption(cell: Any) -> str:
    """A cell or a file, as a TextColumn stores it."""
    if isinstance(cell, Lines):
        return several(tidy(cell).split("\n"))
    if isinstance(cell, list) and all(isinstance(each, str | None) for each in cell):
        return several(filter(None, map(stored_caption, cell)))
    if cell is None:
        return ""
    return tidy(cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False))
