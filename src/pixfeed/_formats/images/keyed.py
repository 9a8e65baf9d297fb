"""Finds the tables of a source, and matches their entries to its images by file name."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pixfeed._formats.images.samples import Samples, has_row_suffix, stem
from pixfeed._formats.images.table import (
    TABLE_SUFFIXES,
    MetadataFile,
    parse_json,
    parse_list,
    read_any,
)
from pixfeed._formats.images.text import fold_path
from pixfeed._formats.splits import split_mentioned
from pixfeed._formats.unused import Note, is_harmless, some_of
from pixfeed._util.errors import DataError, Message

# Tables of these names must be sound and complete. Any other is used only if it is.
_REQUIRED = "metadata.csv", "metadata.tsv", "metadata.jsonl", "dataset.json", "val_annotations.txt"
_TEXT_TABLE = re.compile(r"(caption|prompt|label|metadata|annotation)s?\.txt")
_TINY_IMAGENET = ("file_name", "label", "left", "top", "right", "bottom")
_IDENTIFIER = re.compile(r"[^\s\d]*\d\S*")  # one word with a digit
_MAX_OTHER_TABLES, _PROBED_ENTRIES = 1000, 8


@dataclass
class Keyed:
    """A table, and the row that each of its entries is for."""

    table: MetadataFile
    pairs: list[tuple[int, int]]  # an entry and its row
    file_columns: list[str]  # the first names the main image
    is_required: bool = False
    is_stylegan: bool = False
    classes: list[str] | None = None  # the names of numbered labels, as an export states them
    absent: list[str] = field(default_factory=list)  # the names that match no image


def is_table(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    if name in _REQUIRED or _TEXT_TABLE.fullmatch(name):
        return True
    return name.endswith(TABLE_SUFFIXES) and not is_harmless(name)


def find_tables(samples: Samples, sidecars: set[int]) -> tuple[dict[int, Keyed], dict[int, Note]]:
    """The tables that name images, by file; and why each of the others is not read."""
    tables, notes, tried = {}, {}, 0
    lookup = ImageLookup(samples)
    for file in samples.others:
        path = samples.paths[file]
        is_required = path.rpartition("/")[2].lower() in _REQUIRED and file not in samples.beside
        if not is_required and (file in sidecars or not is_table(path)):
            continue
        tried += path.endswith(".json")  # they may be sidecars that have lost their images
        if tried > _MAX_OTHER_TABLES and not is_required:
            continue
        try:
            reader = samples.readers.get(file)
            keyed = reader() if reader else _read(samples, file, lookup, is_required)
        except DataError as error:
            if is_required:
                raise
            notes[file] = Note(Message(f"{path} is not read:", "{}", error), is_about_fields=True)
            continue
        if keyed:
            tables[file] = keyed
        if keyed and keyed.absent:
            problem = f"{path} names images that are not there: {some_of(keyed.absent)}."
            notes[file] = Note(Message(problem, "Add them, or remove their entries."), True)
    return tables, notes


def _read(samples: Samples, file: int, lookup: "ImageLookup", is_required: bool) -> Keyed | None:
    path, name, data = samples.paths[file], samples.members.name(file), samples.read(file)
    kind = path.rpartition("/")[2].lower()
    if kind == "dataset.json" and b'"labels"' in data.replace(b"\0", b""):
        content = parse_json(samples.text.decode(data, name), name)
        if isinstance(content, dict) and "labels" in content:
            return _stylegan(content, name, path, lookup, is_required)
    if kind == "dataset.json":  # another tool's file of that name
        parse_json(samples.text.decode(data, name), name)
        is_required = False
    try:
        if kind == "val_annotations.txt":
            table = parse_list(samples.text.decode(data, name), name, _TINY_IMAGENET)
        else:
            table = read_any(data, path, name, samples.text.decode)
        return lookup.match(table, path, is_required)
    except DataError:
        if kind == "dataset.json" or (kind.endswith(".json") and not names_images(data)):
            return None
        raise


def names_images(data: bytes) -> bool:
    return re.search(rb'(?i)\.(png|jpe?g|webp)"', data) is not None


def _stylegan(
    content: dict[str, object], name: str, path: str, lookup: "ImageLookup", is_required: bool
) -> Keyed:
    rows = content["labels"] or []
    if not isinstance(rows, list) or any(type(row) is not list or len(row) != 2 for row in rows):
        raise DataError(f'"labels" in {name} must be null or a list of [file name, label]. Fix it.')
    table = MetadataFile(name, ["file_name", "label"], rows, [])
    keyed = lookup.match(table, path, is_required) if rows else Keyed(table, [], ["file_name"])
    names = content.get("class_names")
    if isinstance(names, list) and all(type(each) is str for each in names):
        keyed.classes = names
    keyed.is_stylegan = True
    return keyed


def are_remarks(cells: list[str]) -> list[bool]:
    """Which cells in a column of file names look like totals, units or notes."""
    suffixed = [has_row_suffix(cell.strip()) for cell in cells]
    if 2 * sum(suffixed) >= len(cells):
        return [not each for each in suffixed]
    pairs = zip(cells, suffixed, strict=True)
    return [not (sure or _IDENTIFIER.fullmatch(cell.strip())) for cell, sure in pairs]


class ImageLookup:
    """Finds the images that a table names, however their paths were typed."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._exact: dict[str, int] = {}
        self._by_name: dict[str, list[tuple[str, int]]] = {}
        self._by_number: dict[str, list[tuple[str, int]]] = {}

    def match(self, table: MetadataFile, path: str, is_required: bool) -> Keyed:
        """`path` is the table's. One that is not required may name images that are absent."""
        columns = table.file_columns()
        if not columns:
            raise DataError(f"{table.name} has no file_name. Add it to each line.")
        fitting = (each for each in columns if columns[1:] and self._fits(table, each, path))
        column = next(fitting, columns[0])
        keyed = Keyed(table, [], [column], is_required)
        names = ["" if cell is None else str(cell) for cell in table.column(column) or ()]
        prefix = path[: path.rfind("/") + 1]
        for entry, (name, is_remark) in enumerate(zip(names, are_remarks(names), strict=True)):
            if (row := self.row(name, path, table, entry, is_required)) is not None:
                keyed.pairs.append((entry, row))
            elif not is_remark and is_required:
                count = sum(each.startswith(prefix) for each in self._exact)
                raise DataError(
                    f"There is no image {name}, which {table.place(entry)} names "
                    f"({len(names):,} entries for {count:,} images). Add the image, or remove "
                    "the entry."
                )
            elif not is_remark:
                keyed.absent.append(name)
        if not keyed.pairs:
            below = (row for each, row in self._exact.items() if each.startswith(prefix))
            raise DataError(
                f"{table.name} names none of the images, such as "
                f"{self._samples.name(next(below, 0))}. Add them under file_name, or remove it."
            )
        return keyed

    def _fits(self, table: MetadataFile, column: str, path: str) -> bool:
        """Whether a column names files. `name` may be a person's, and `image` a URL."""
        cells = enumerate((table.column(column) or [])[:_PROBED_ENTRIES])
        return any(self.row(str(cell), path, table, i, False) is not None for i, cell in cells)

    def row(
        self, name: str, path: str, table: MetadataFile, entry: int, only_below: bool
    ) -> int | None:
        """The row that an entry names. Unless `only_below`, it may lie in any folder."""
        if not self._exact:
            files = self._samples.images["image"]
            self._exact = {self._samples.paths[file]: row for row, file in enumerate(files)}
        prefix = path[: path.rfind("/") + 1]
        if (exact := self._exact.get(prefix + name)) is not None:
            return exact
        rows = self._inexact_matches(prefix, name)
        if not only_below:
            rows = self._in_split_of(path, rows or self._inexact_matches("", name))
        if len(rows) > 1:
            first, second = map(self._samples.name, rows[:2])
            raise DataError(
                f"{name!r} in {table.place(entry)} could be {first} or {second}. Give its exact "
                "path."
            )
        return rows[0] if rows else None

    def _in_split_of(self, path: str, rows: list[int]) -> list[int]:
        """train.csv is not about test/1.png."""
        if (split := split_mentioned(path)) is None:
            return rows
        samples, files = self._samples, self._samples.images["image"]
        splits = {row: split_mentioned(samples.folders[files[row]]) for row in rows}
        return [r for r in rows if splits[r] == split] or [r for r in rows if splits[r] is None]

    def _spellings(self) -> Iterator[tuple[str, int]]:
        for path, row in self._exact.items():
            folded = fold_path(path)
            yield from ((spelling, row) for spelling in {folded, stem(folded)})

    def _inexact_matches(self, prefix: str, name: str) -> list[int]:
        """In any case, with backslashes, without the suffix, or with fewer or more folders."""
        if not self._by_name:
            for spelling, row in self._spellings():
                for key in spelling.rpartition("/")[2], f"/{spelling}":
                    self._by_name.setdefault(key, []).append((f"/{spelling}", row))
                if (number := spelling.rpartition("/")[2]).isdecimal():
                    self._by_number.setdefault(number.lstrip("0"), []).append((f"/{spelling}", row))
        prefix, name = "/" + fold_path(prefix), fold_path(name)
        if whole := self._by_name.get(posixpath.normpath(prefix + name)):
            return [row for _, row in whole]
        if name.isdecimal() and name not in self._by_name:  # a spreadsheet drops leading zeros
            padded = self._by_number.get(name.lstrip("0"), ())
            return [row for path, row in padded if path.startswith(prefix)]
        name = "/" + posixpath.normpath(name).lstrip("/")
        return [
            row
            for path, row in self._by_name.get(name.rpartition("/")[2], ())
            if path.startswith(prefix)
            and (path.endswith(name) or name.endswith(path[len(prefix) - 1 :]))
        ]
