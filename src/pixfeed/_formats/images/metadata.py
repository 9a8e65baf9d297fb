"""Gathers every column of a source's tables, and every key of its sidecars."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pixfeed._formats.format import Request
from pixfeed._formats.images.keyed import find_tables
from pixfeed._formats.images.labels import parse_label, unclear_thousands
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.sidecars import find_sidecars, read_sidecars
from pixfeed._formats.images.table import fold_key
from pixfeed._formats.images.text import tidy

_PADDED = re.compile(r"0\d")  # "007" is a name


def gather_metadata(
    samples: Samples, request: Request, taken: Collection[str]
) -> dict[str, dict[int, Any]]:
    """Each column's values by row. `taken` are the keys that have become fields."""
    columns: dict[str, dict[int, Any]] = defaultdict(dict)
    sidecars = find_sidecars(samples, request)
    tables, _ = find_tables(samples, {f for files in sidecars.values() for f in files.values()})
    for keyed in tables.values():
        table, files = keyed.table, set(map(fold_key, keyed.file_columns))
        is_text = bool(table.rows) and isinstance(table.rows[0], list) and not keyed.is_stylegan
        for name in dict.fromkeys(table.header):
            if name and fold_key(name) not in files:
                cells = table.cells(name)
                by_row = {row: cells[i] for i, row in reversed(keyed.pairs)}
                values = typed(list(by_row.values())) if is_text else by_row.values()
                columns[name] = dict(zip(by_row, values, strict=True)) | columns[name]
    for kind, all_files in sidecars.items():
        by_row = {row: file for row, file in all_files.items() if file not in tables}
        if kind.endswith("json"):
            for row, content in read_sidecars(samples, kind, by_row):
                for key, value in content.items():
                    columns[key].setdefault(row, value)
        elif (key := kind.removesuffix(".txt")) not in taken:
            texts = [tidy(text) for _, text in read_sidecars(samples, kind, by_row)]
            columns[key] = dict(zip(by_row, typed(texts), strict=True)) | columns[key]
    columns |= {name: dict(enumerate(values)) for name, values in samples.metadata.items()}
    fields = set(map(fold_key, (*taken, *samples.images, "label", "caption")))
    return {name: values for name, values in columns.items() if fold_key(name) not in fields}


def typed(cells: list[Any]) -> list[Any]:
    """Text cells as numbers, if all are clearly numbers or blank."""
    parsed, distinct = {}, set(cells)
    if unclear_thousands([cell for cell in distinct if cell]):
        return cells
    for cell in distinct:
        parsed[cell] = value = parse_label(cell)
        if isinstance(value, str) or _PADDED.match(cell or ""):
            return cells
        if isinstance(value, tuple):
            parsed[cell] = list(value)  # type: ignore[assignment]
        elif value is not None and cell.lower() in ("true", "false"):
            parsed[cell] = bool(value)
    return [parsed[cell] for cell in cells]
