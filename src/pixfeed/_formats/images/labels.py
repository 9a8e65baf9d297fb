"""Labels as numbers, from the many ways in which files spell them."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.text import tidy
from pixfeed._formats.labels import number_names
from pixfeed._util.errors import DataError

Label = int | float | str | tuple[float, ...]

_BLANK = re.compile(r"|n/a|#[A-Z/0]+[!?]|#N/A|nan|-?inf(inity)?|null", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# Full-width signs and the true minus. Unicode's own folding would also make 12 of 1².
_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DIGITS_IN_GROUPS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_TRUTH = {"false": 0, "true": 1}


def parse_label(cell: Any) -> Label | None:
    """A number, a name or a vector; None for what tools write where they have no value."""
    if isinstance(cell, str):
        text = tidy(cell)
        if _BLANK.fullmatch(text):
            return None
        cell = _TRUTH.get(text.lower(), _number(text))
        if cell is None:
            try:
                cell = json.loads(text) if text.startswith("[") else None
            except (ValueError, RecursionError):
                cell = None
            if cell is None:
                return text
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell if math.isfinite(cell) else None
    if isinstance(cell, list) and cell and all(isinstance(each, int | float) for each in cell):
        is_finite = all(math.isfinite(each) for each in cell if isinstance(each, float))
        return tuple(cell) if is_finite else None
    return int(cell) if isinstance(cell, int) else None


def _number(cell: str) -> int | float | None:
    """The number that a cell spells, if any: "3", "3.0" and "3,0" are all the integer 3."""
    cell = cell.translate(_AS_ASCII).strip()
    if len(cell) > 100 or not _NUMBER.fullmatch(cell) or _THOUSANDS.fullmatch(cell):
        return None
    if cell.lstrip("+-").isdigit():
        return int(cell)
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() else value


def unclear_thousands(texts: Collection[str]) -> str | None:
    """Where no other number has a decimal point, 1.200 may be a German spreadsheet's 1200."""
    dotted = [text for text in texts if "." in text]
    if 0 < len(dotted) < len(texts) and all(map(_DIGITS_IN_GROUPS.fullmatch, dotted)):
        others = (text for text in texts if "." not in text)
        if all(_NUMBER.fullmatch(text) for text in others):
            return min(dotted)
    return None


def check_decimal_points(texts: Collection[str], source: str) -> None:
    if text := unclear_thousands(texts):
        raise DataError(
            f"The label {text} of {source} is unclear among numbers without a point. Write "
            f"{text.replace('.', '')} or {text}0."
        )


def number_labels(
    labels: list[Label], name: Callable[[int], str]
) -> tuple[NDArray[Any], list[str] | None]:
    """The labels as one array, and the classes if they are names. `name` is for messages."""
    counts = Counter(labels)

    def conflict(first: Label, second: Label, remedy: str) -> DataError:
        return DataError(
            f"{name(labels.index(first))} has the label {first!r:.60}, but "
            f"{name(labels.index(second))} has {second!r:.60}. {remedy}"
        )

    shapes = {len(label) if isinstance(label, tuple) else None: label for label in counts}
    if len(shapes) > 1:
        first, second, *_ = shapes.values()
        raise conflict(first, second, "Give all labels the same length.")
    words = [label for label in counts if isinstance(label, str)]
    numbers = [label for label in counts if not isinstance(label, str)]
    if not words:
        whole = all(isinstance(label, int) for label in numbers)
        try:
            with np.errstate(over="raise"):
                return np.array(labels, np.int64 if whole else np.float32), None
        except (OverflowError, FloatingPointError) as error:
            largest = max(numbers, key=lambda label: np.abs(np.array([label], object)).max())
            raise DataError(
                f"The label of {name(labels.index(largest))} is too large. Fix it."
            ) from error
    # Digits and letters can be classes side by side; a stray word among numbers is a mistake.
    stray = len(words) == 1 or 10 * sum(counts[word] for word in words) < len(labels)
    if numbers and (stray or any(re.search(r"\d", word) for word in words)):
        raise conflict(words[0], numbers[0], "Make all labels plain numbers, or all names.")
    seen: dict[str, str] = {}
    for word in words:
        folded = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        if len(word) > 1 and seen.setdefault(folded, word) != word:
            remedy = "Spell them alike if they are one class, and differently if they are two."
            raise conflict(seen[folded], word, remedy)
    return number_names(map(str, labels))
