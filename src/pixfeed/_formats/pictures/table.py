"""Tables from bytes, however a spreadsheet or Windows saved them."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pixfeed._errors import DataError
from pixfeed._formats.pictures.text import decode_text

_SEPARATORS = ",;\t| "
_PREAMBLE = 50  # lines that may stand above the header
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]|(?://|#|```).*)*")


@dataclass(frozen=True)
class Table:
    """Rows of cells: text from a CSV file, any value from JSON, None where there is none."""

    name: str
    header: list[str]
    rows: list[list[Any]]
    lines: list[int]  # where each row starts in the file, if that is known

    def place(self, row: int) -> str:
        """Where a user finds this row, for messages."""
        where = f"line {self.lines[row]}" if self.lines else f"entry {row + 1}"
        return f"{where} of {self.name}"

    def column(self, *names: str) -> list[Any] | None:
        """The column with the first of these names that it has, in any case or spacing."""
        for name in names:
            found = [i for i, each in enumerate(self.header) if plain(each) == plain(name)]
            found = [i for i in found if self.header[i] == name] or found
            columns = [[row[i] if i < len(row) else None for row in self.rows] for i in found]
            if any(column != columns[0] for column in columns):
                raise DataError(f"{self.name} has two columns named {name!r}. Rename one.")
            if columns:
                return columns[0]
        return None


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def number(cell: str) -> int | float | None:
    """The number that a cell spells, if any: "3", "3.0" and "3,0" are all the integer 3."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if not _NUMBER.fullmatch(cell) or _THOUSANDS.fullmatch(cell) or len(cell) > 100:
        return None
    if cell.lstrip("+-").isdigit():
        return int(cell)
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() else value


def read_table(data: bytes, name: str, keys: Sequence[str]) -> Table:
    """A table with any usual separator. Its header is the row with the earliest of `keys`."""
    text = decode_text(data, name)
    ranks = {plain(key): rank for rank, key in enumerate(keys)}
    lines = text.split("\n", _PREAMBLE)[:_PREAMBLE]
    # A title may have a key among its words, so spaces are the last resort.
    for separators in _SEPARATORS[:-1], " ":
        headers = []
        for (start, line), separator in itertools.product(enumerate(lines), separators):
            cells = list(map(plain, _cells(line, separator)))
            if found := [ranks[cell] for cell in cells if cell in ranks]:
                headers.append((len(cells) == 1, min(found), start, -len(cells), separator))
        if headers:
            _, _, start, _, separator = min(headers)
            rows = _rows(text, name, separator, start)
            return _table(name, next(rows)[1], rows)
    problem = f"has no column {keys[0]!r}" if text.strip() else "is empty"
    raise DataError(f"{name} {problem}. Give it a first row that names {keys[0]} and the others.")


def read_list(data: bytes, name: str, header: Sequence[str]) -> Table:
    """A table whose columns are known, but not named in the file."""
    text = decode_text(data, name)
    first = text.lstrip().partition("\n")[0]
    separator = max(_SEPARATORS, key=lambda each: len(_cells(first, each)))
    return _table(name, list(header), _rows(text, name, separator, 0))


def read_json_lines(data: bytes, name: str) -> Table:
    """A table with a JSON object on each line, or with one array of them."""
    text = decode_text(data, name)
    decoder = json.JSONDecoder(strict=False)
    records, lines = [], []
    start, line, counted = 0, 1, 0
    while (start := _BETWEEN_RECORDS.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _not_json(name, error) from error
        if not isinstance(record, dict):
            raise DataError(f"Line {line} of {name} is not a JSON object. Mend or remove it.")
        records.append(record)
        lines.append(line)
    if not records:
        raise DataError(f"{name} is empty. Export it again, or remove it.")
    header = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    return Table(name, header, [list(map(record.get, header)) for record in records], lines)


def read_json(data: bytes, name: str) -> Any:
    try:
        return json.loads(decode_text(data, name), strict=False)
    except (ValueError, RecursionError) as error:
        raise _not_json(name, error) from error


def _not_json(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is not valid JSON ({error}). Mend it, or write it again.")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _rows(text: str, name: str, separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    lines = itertools.islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {line} of {name} has a stray or unclosed quote ({error}). Put the whole cell "
            "in quotes, and double those within it."
        ) from error


def _table(name: str, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Table:
    table = Table(name, header, [], [])
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"Line {line} of {name} has {len(cells)} cells, but there are {len(header)} "
                "columns. Put quotes round any cell that holds the separator."
            )
        table.rows.append(cells)
        table.lines.append(line)
    return table
