"""Reads metadata files: CSV with any usual separator, JSON, JSON Lines and Parquet."""

import csv
import functools
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixfeed._formats.images.samples import has_row_suffix
from pixfeed._formats.images.text import decode_text
from pixfeed._io.compressed import damaged
from pixfeed._io.parquet import arrow
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_NESTING

TABLE_SUFFIXES = ".csv", ".tsv", ".jsonl", ".json", ".parquet"

# The names of the column that names each row's file, the surest first, as `fold_key` spells them.
_FILE_COLUMNS = "filename filepath imagepath image path file imageid"
_FILE_COLUMNS += r" video videopath imagename imagefile img imgpath imgname \w+filenames? target"
_UNSURE_COLUMNS = "name", "imgid", "photoid", "pictureid", "fileid", "id", "key"
_FILE_COLUMNS += " " + " ".join(_UNSURE_COLUMNS)
_SEPARATORS = ",;\t| "
_PREAMBLE = 50  # lines that may stand above the header
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]+|(?://|#|```).*)*")
_MAX_COPIES = 8  # of a column
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


@dataclass(frozen=True)
class MetadataFile:
    """Rows of cells: text from a CSV file, any value from JSON, None where there is none."""

    name: str
    header: list[str]
    rows: list[Any]  # lists in the order of the header, or dicts
    lines: list[int]  # where each row starts in the file, if that is known

    @classmethod
    def of(
        cls, name: str, records: list[dict[str, Any]], lines: Sequence[int] = ()
    ) -> "MetadataFile":
        header = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        return cls(name, header, records, list(lines))

    def file_column(self) -> str | None:
        """The name of the column that says which file each row is for."""
        return next(iter(self.file_columns()), None)

    def file_columns(self) -> list[str]:
        """All that may be it, the surest first: by their names, then by their first cells."""
        ranks = {name: _rank_as_file_column(name) for name in self.header}
        ranked = {name: rank for name, rank in ranks.items() if rank is not None}
        if 0 in ranked.values():
            return ["file_name"]
        first = self.rows[0] if self.rows else {}
        cells = first.items() if isinstance(first, dict) else zip(self.header, first, strict=False)
        paths = [name for name, cell in cells if isinstance(cell, str) and has_row_suffix(cell)]
        names = sorted(ranked, key=ranked.__getitem__)
        sure = [name for name in names if fold_key(name) not in _UNSURE_COLUMNS]
        return list(dict.fromkeys([*sure, *paths, *names]))[:_MAX_COPIES]

    def cells(self, name: str) -> list[Any]:
        """The first column of exactly this name."""
        if self.rows and isinstance(self.rows[0], dict):
            return [row.get(name) for row in self.rows]
        i = self.header.index(name)
        return [row[i] if i < len(row) else None for row in self.rows]

    def place(self, row: int) -> str:
        """Where a user finds this row, for messages."""
        where = f"line {self.lines[row]}" if self.lines else f"entry {row + 1}"
        return f"{where} of {self.name}"

    def column(self, *names: str) -> list[Any] | None:
        """The column with the first of these names that it has, in any case or spacing."""
        for name in names:
            found = [i for i, each in enumerate(self.header) if fold_key(each) == fold_key(name)]
            if len(found) > _MAX_COPIES:
                raise self._duplicate_column(name)
            if found and self.rows and isinstance(self.rows[0], dict):
                keys = [self.header[i] for i in found]
                return [
                    row[name] if name in row else value_of(row, keys, self.name)
                    for row in self.rows
                ]
            found = [i for i in found if self.header[i] == name] or found
            columns = [[row[i] if i < len(row) else None for row in self.rows] for i in found]
            if any(column != columns[0] for column in columns):
                raise self._duplicate_column(name)
            if columns:
                return columns[0]
        return None

    def _duplicate_column(self, name: str) -> DataError:
        return DataError(f"{self.name} has two columns named {name!r}. Rename one.")


def value_of(record: dict[str, Any], spellings: list[str], where: str) -> Any:
    """A record's value for a key, or None. If it has several spellings of it, they must agree."""
    present = [key for key in spellings if key in record]
    for other in present[1:]:
        if record[other] != record[present[0]]:
            raise DataError(
                f"{where} has both {present[0]!r} and {other!r}, which differ. Rename one."
            )
    return record[present[0]] if present else None


def fold_key(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@functools.lru_cache(1024)
def _rank_as_file_column(name: str) -> int | None:
    patterns = enumerate(_FILE_COLUMNS.split())
    folded = fold_key(name[:200])
    return next((rank for rank, each in patterns if re.fullmatch(each, folded)), None)


def read_any(
    data: bytes, path: str, name: str, decode: Callable[[bytes, str], str]
) -> MetadataFile:
    """A table of the kind that the suffix of `path` says. `name` is for messages."""
    suffix = path.rpartition(".")[2].lower()
    if suffix == "parquet":
        return _read_parquet(data, name)
    text = decode(data, name)
    if suffix not in ("json", "jsonl"):
        return _read_separated(text, name, path.rpartition("/")[2].lower())
    table = _read_records(text, name)
    if suffix == "json" and len(table.rows) == 1:  # as in {"version": 1, "data": [...]}
        lists = [value for value in table.rows[0].values() if _is_records(value)]
        if len(lists) == 1 and (inner := MetadataFile.of(name, lists[0])).file_column():
            return inner
    if suffix == "json" and len(table.rows) == 1 and table.file_column() is None:
        # One object from each image to its text, or to an object of columns, as kohya writes.
        records = [
            {"file_name": key} | (value if isinstance(value, dict) else {"caption": value})
            for key, value in table.rows[0].items()
            if isinstance(value, dict | str) or _is_texts(value)
        ]
        return MetadataFile.of(name, records)
    return table


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and {dict} == set(map(type, value))


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _read_parquet(data: bytes, name: str) -> MetadataFile:
    pa = arrow()
    try:
        table = pa.parquet.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        return MetadataFile(name, table.column_names, table.to_pylist(), [])
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged(name, error) from error


def _read_separated(text: str, name: str, file_name: str) -> MetadataFile:
    """A table with any usual separator. Its header is the row with the surest file column."""
    lines = text.split("\n", _PREAMBLE)[:_PREAMBLE]
    # A title may have a key among its words, so spaces are the last resort.
    for separators in _SEPARATORS[:-1], " ":
        headers = []
        for (start, line), separator in itertools.product(enumerate(lines), separators):
            if separator == " " and any(other in line.strip() for other in _SEPARATORS[:-1]):
                continue  # as in "label,photo name", where the space is part of a name
            cells = _cells(line, separator)
            found = [rank for rank in map(_rank_as_file_column, cells) if rank is not None]
            if found and not _has_path(cells):  # not a row whose class is "file"
                headers.append((len(cells) == 1, min(found), start, -len(cells), separator))
        if headers:
            _, _, start, _, separator = min(headers)
            rows = _rows(text, name, separator, start)
            return _table(name, next(rows)[1], rows)
    if not file_name.startswith("metadata.") and (table := _by_its_paths(text, name, file_name)):
        return table
    problem = "has no column 'file_name'" if text.strip() else "is empty"
    raise DataError(f"{name} {problem}. Give it a first row that names file_name and the others.")


def _by_its_paths(text: str, name: str, file_name: str) -> MetadataFile | None:
    """A table whose files are in a column of an unusual name, or captions.txt without a header."""
    first, second, *_ = *text.lstrip().split("\n", 2), ""
    for separator in _SEPARATORS[:-1]:
        header, row = _cells(first, separator), _cells(second, separator)
        if len(header) == 2 and has_row_suffix(header[0]):
            if column := re.search("caption|prompt|label", file_name):
                return _table(name, ["file_name", column[0]], _rows(text, name, separator, 0))
        elif len(header) == len(row) > 1 and _has_path(row) and not _has_path(header):
            rows = _rows(text, name, separator, 0)
            return _table(name, next(rows)[1], rows)
    return None


def _has_path(cells: list[str]) -> bool:
    return any(map(has_row_suffix, cells))


def read_list(data: bytes, name: str, header: Sequence[str]) -> MetadataFile:
    """A table whose columns are known, but not named in the file."""
    return parse_list(decode_text(data, name), name, header)


def parse_list(text: str, name: str, header: Sequence[str]) -> MetadataFile:
    first = text.lstrip().partition("\n")[0]
    separator = max(_SEPARATORS, key=lambda each: len(_cells(first, each)))
    return _table(name, list(header), _rows(text, name, separator, 0))


def _read_records(text: str, name: str) -> MetadataFile:
    """A table with a JSON object on each line, or with one array of them."""
    decoder = json.JSONDecoder(strict=False)
    records, lines = [], []
    start, line, counted = 0, 1, 0
    while (start := _BETWEEN_RECORDS.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, start = decoder.raw_decode(text, start)
            _check_nesting(text[counted:start])
        except (ValueError, RecursionError) as error:
            raise _not_json(name, error) from error
        if not isinstance(record, dict):
            raise DataError(f"Line {line} of {name} is not a JSON object. Fix or remove it.")
        records.append(record)
        lines.append(line)
    if not records:
        raise DataError(f"{name} is empty. Export it again, or remove it.")
    return MetadataFile.of(name, records, lines)


def parse_json(text: str, name: str) -> Any:
    try:
        _check_nesting(text)
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise _not_json(name, error) from error


def _check_nesting(text: str) -> None:
    """`json` can read values so deep that comparing or printing them overflows the stack."""
    if len(text) > MAX_NESTING and text.count("[") + text.count("{") > MAX_NESTING:
        unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
        signs = np.frombuffer(unescaped.translate(None, _NO_STRUCTURE), np.uint8)
        outer = signs[~np.logical_xor.accumulate(signs == ord('"'))] | 0x20  # "[" becomes "{"
        steps = (outer == ord("{")).view(np.int8) - (outer == ord("}"))
        if steps.cumsum(dtype=np.int8).max(initial=0) > MAX_NESTING:  # it wraps only beyond that
            raise RecursionError


def _not_json(name: str, error: Exception) -> DataError:
    if isinstance(error, RecursionError):
        return DataError(f"{name} nests over {MAX_NESTING} lists or objects. Flatten or remove it.")
    return DataError(f"{name} is not valid JSON ({error}). Fix it, or write it again.")


def _cells(line: str, separator: str) -> list[str]:
    line = line[: min(100_000, csv.field_size_limit())]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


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
        if "field limit" in str(error):
            raise DataError(
                f"Line {line} of {name} has a cell of over {csv.field_size_limit():,} characters. "
                "Shorten it, or close its quote."
            ) from error
        raise DataError(
            f"Line {line} of {name} has a stray or unclosed quote ({error}). Put the whole cell "
            "in quotes, and double those within it."
        ) from error


def _table(name: str, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> MetadataFile:
    table = MetadataFile(name, header, [], [])
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"Line {line} of {name} has {len(cells)} cells, but there are {len(header)} "
                "columns. Put quotes round any cell that holds the separator."
            )
        table.rows.append(cells)
        table.lines.append(line)
    return table
