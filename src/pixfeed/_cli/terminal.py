"""Formats and prints reports. All text is escaped, since names and captions come from the data."""

import json
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pixfeed._io.urls import without_credentials
from pixfeed._util.errors import escaped

Report = dict[str, Any]  # as --json prints it; the text is made from the same

_LISTED_SIZES = 5


def say(*lines: object) -> None:
    print("\n".join(map(escaped, lines)))


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {escaped(without_credentials(str(message)))}", file=sys.stderr)


def say_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def aligned(rows: Iterable[Sequence[object]], align: str = "", indent: int = 0) -> list[str]:
    """Lines in columns. `align` has a ">" for each column that is flush right."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for cell, width, side in zip(row, widths, align.ljust(len(row)), strict=True):
            gap = " " * (width - _width(cell))
            padded.append(gap + cell if side == ">" else cell + gap)
        lines.append((" " * indent + "  ".join(padded)).rstrip())
    return lines


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_report(counts: Counter[tuple[int, int]]) -> list[Report]:
    return [{"height": h, "width": w, "rows": rows} for (h, w), rows in counts.most_common()]


def size_text(size: Report) -> str:
    return f"{size['width']}x{size['height']}"


def size_lines(sizes: list[Report]) -> list[str]:
    if len(sizes) == 1:
        return [f"all {size_text(sizes[0])}"]
    widths, heights = ([size[side] for size in sizes] for side in ("width", "height"))
    commonest = ", ".join(f"{size_text(size)} ({size['rows']:,})" for size in sizes[:_LISTED_SIZES])
    return [
        f"{len(sizes):,} sizes, {min(widths)} to {max(widths)} wide and {min(heights)} to "
        f"{max(heights)} high",
        commonest + ", ..." * (len(sizes) > _LISTED_SIZES),
    ]


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
