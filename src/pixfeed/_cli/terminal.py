"""All that a command prints goes through here, since names and captions are other people's text."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from pixfeed._io.urls import without_credentials
from pixfeed._util.errors import escaped

Report = dict[str, Any]  # as --json prints it; the text is made from the same
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def say(*lines: object) -> None:
    print("\n".join(map(escaped, lines)))


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {escaped(without_credentials(str(message)))}", file=sys.stderr)


def say_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def table(rows: Iterable[Sequence[object]], align: str = "", indent: int = 0) -> list[str]:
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


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
