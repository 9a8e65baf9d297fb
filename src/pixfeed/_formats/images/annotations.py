"""Reads labels and captions from metadata files and sidecars, and matches them to images."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pixfeed._formats.format import Request
from pixfeed._formats.images import captions
from pixfeed._formats.images.labels import parse_label
from pixfeed._formats.images.samples import Samples, has_image_suffix, stem
from pixfeed._formats.images.table import (
    MetadataFile,
    fold_key,
    read_json,
    read_json_lines,
    read_list,
    read_table,
    value_of,
)
from pixfeed._formats.images.text import decode_text, fold_path
from pixfeed._formats.keys import METADATA_NAMES
from pixfeed._util.errors import DataError, Message

FILE_COLUMNS = ("file_name", "file_path", "image_path", "image", "path", "file", "image_id")
_IDENTIFIER = re.compile(r"[^\s\d]*\d\S*")  # one word with a digit
_PARSERS: dict[str, Callable[[Any], object]] = {
    "label": parse_label,
    "caption": captions.stored_caption,
}
_TINY_IMAGENET = ("file_name", "label", "left", "top", "right", "bottom")


@dataclass
class Annotation:
    """The labels or captions from one kind of file."""

    missing_message: str  # follows the name of an image that has no value
    values: dict[int, Any] = field(default_factory=dict)  # by row


@dataclass
class Annotations:
    sources: dict[str, list[Annotation]]  # for "label" and "caption"; the first with values is used
    used: set[int] = field(default_factory=set)  # the files that were data
    listed: bool = False  # a table lists the images, so they may lie in any folders
    stylegan: bool = False
    classes: list[str] | None = None  # the names of numbered labels, as an export states them


def read_annotations(samples: Samples, request: Request) -> Annotations:
    found = Annotations({"label": [], "caption": []})
    columns = METADATA_NAMES | ({"label": (request.label,)} if request.label else {})
    available = _read_tables(samples, columns, found)
    available += _read_sidecars(samples, columns, request, found)
    if request.label not in (None, "label") and not found.sources["label"]:
        names = ", ".join(map(repr, dict.fromkeys(available)))
        problem = f"{request.source} has no column or key {request.label!r}."
        remedy = "Choose one of {}." if names else "Leave {label} out."
        raise DataError(Message(problem, remedy, names))
    return found


def _stylegan_table(data: bytes, name: str) -> MetadataFile | None:
    content = read_json(data, name)
    if not isinstance(content, dict) or "labels" not in content:
        return None  # another tool's file of that name
    rows = content["labels"] or []
    if not isinstance(rows, list) or any(type(row) is not list or len(row) != 2 for row in rows):
        raise DataError(f'"labels" in {name} must be null or a list of [file name, label]. Fix it.')
    return MetadataFile(name, ["file_name", "label"], rows, [])


def _class_names(data: bytes, name: str) -> list[str] | None:
    names = read_json(data, name).get("class_names") if b'"class_names"' in data else None
    return names if isinstance(names, list) and all(type(each) is str for each in names) else None


_READERS: dict[str, Callable[[bytes, str], MetadataFile | None]] = {
    "dataset.json": _stylegan_table,
    "metadata.csv": lambda data, name: read_table(data, name, FILE_COLUMNS),
    "metadata.tsv": lambda data, name: read_table(data, name, FILE_COLUMNS),
    "metadata.jsonl": read_json_lines,
    "val_annotations.txt": lambda data, name: read_list(data, name, _TINY_IMAGENET),
}


def _read_tables(
    samples: Samples, columns: dict[str, tuple[str, ...]], found: Annotations
) -> list[str]:
    """Adds what the tables say, and returns the names of their columns."""
    available: list[str] = []
    sources: dict[str, Annotation] = {}
    lookup = None
    for file in samples.others:
        folder, _, kind = samples.paths[file].rpartition("/")
        if (reader := _READERS.get(kind.lower())) is None:
            continue
        [data] = samples.members.each([file])
        if (table := reader(data, samples.members.name(file))) is None:
            continue
        found.used.add(file)
        if reader is _stylegan_table:  # the names of several files need not agree
            names = _class_names(data, table.name)
            found.classes = None if found.stylegan and names != found.classes else names
            found.stylegan = True
        if reader is _stylegan_table and not table.rows:
            continue
        found.listed = True
        available += table.header
        lookup = lookup or _ImageLookup(samples)
        rows = list(lookup.rows(table, folder))
        for name, spellings in columns.items():
            if (cells := table.column(*spellings)) is None:
                continue
            source = sources.setdefault(name, Annotation(""))
            source.missing_message = (
                f"is not in {'any table' if source.values else table.name}. Add it"
            )
            files, spelled = table.column(*FILE_COLUMNS) or [], dict[int, Any]()
            for entry, row in rows:
                cell = cells[entry]
                if row not in source.values:
                    spelled[row] = files[entry]
                first = source.values.setdefault(row, cell)
                if first is cell:
                    continue
                if name == "caption" and spelled.get(row) == files[entry]:
                    source.values[row] = captions.merge_captions(first, cell, samples.name(row))
                elif _PARSERS[name](first) != _PARSERS[name](cell):
                    raise DataError(
                        f"{samples.name(row)} has two {name}s, {first!r} and, in "
                        f"{table.place(entry)}, {cell!r}. Remove one."
                    )
    for name, source in sources.items():
        found.sources[name].append(source)
    return available


def _read_sidecars(
    samples: Samples, columns: dict[str, tuple[str, ...]], request: Request, found: Annotations
) -> list[str]:
    """Adds what the files beside the images say, and returns the keys of those in JSON."""
    by_suffix: dict[str, dict[str, int]] = {s: {} for s in ("cls", *captions.SUFFIXES, "json")}
    for file in samples.others:
        key, _, suffix = samples.paths[file].rpartition(".")
        if file not in found.used and suffix.lower() in by_suffix:
            by_suffix[suffix.lower()][key] = file
    available: dict[str, str] = {}
    for suffix, files in by_suffix.items():
        sources = {
            name: Annotation(f"has no {name} in a .{suffix} file beside it. Add one")
            for name in columns
        }
        pairs = _sidecars(samples, files) if files else {}
        found.used.update(pairs.values())
        for (row, file), data in zip(
            pairs.items(), samples.members.each(list(pairs.values())), strict=True
        ):
            where = f"{samples.paths[file]} in {request.source}"
            if suffix == "json":
                content = read_json(data, where)
                content = content if isinstance(content, dict) else {}
                available |= {key: fold_key(key) for key in content if key not in available}
                keys: dict[str, list[str]] = {}
                for key in content:
                    keys.setdefault(available[key], []).append(key)
                for name, spellings in columns.items():
                    if alike := next(filter(None, map(keys.get, map(fold_key, spellings))), None):
                        sources[name].values[row] = value_of(content, alike, where)
            elif suffix in captions.SUFFIXES:
                sources["caption"].values[row] = captions.read_lines(data, where)
            elif request.label in (None, "label", "cls"):
                sources["label"].values[row] = decode_text(data, where)
        for name, source in sources.items():
            if source.values:
                found.sources[name].append(source)
    return list(available)


def _sidecars(samples: Samples, files: dict[str, int]) -> dict[int, int]:
    """Each row's sidecar: for a.rgb.png, that of a.rgb, a.rgb.png or a."""
    pairs = {}
    for row, (key, image) in enumerate(zip(samples.keys, samples.images["image"], strict=True)):
        file = files.get(key)
        if file is None:
            file = files.get(samples.paths[image])
        if file is None and key.rpartition(".")[2].isalpha():
            file = files.get(stem(key))
        if file is not None:
            pairs[row] = file
    return pairs


def are_remarks(cells: list[str]) -> list[bool]:
    """Which cells in a column of file names look like totals, units or notes."""
    suffixed = [has_image_suffix(cell.strip()) for cell in cells]
    if 2 * sum(suffixed) >= len(cells):
        return [not each for each in suffixed]
    pairs = zip(cells, suffixed, strict=True)
    return [not (sure or _IDENTIFIER.fullmatch(cell.strip())) for cell, sure in pairs]


class _ImageLookup:
    """Finds the images that a table names, however their paths were typed."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._exact = {samples.paths[file]: row for row, file in enumerate(samples.images["image"])}
        self._by_name: dict[str, list[tuple[str, int]]] = {}

    def rows(self, table: MetadataFile, folder: str) -> Iterator[tuple[int, int]]:
        """The pairs of an entry of the table and the row that it names."""
        names = table.column(*FILE_COLUMNS)
        if names is None:
            raise DataError(f"{table.name} has no file_name. Add it to each line.")
        prefix, matched = folder + "/" * bool(folder), False
        names = ["" if cell is None else str(cell) for cell in names]
        for entry, (name, is_remark) in enumerate(zip(names, are_remarks(names), strict=True)):
            exact = self._exact.get(prefix + name)
            rows = self._inexact_matches(prefix, name) if exact is None else [exact]
            if len(rows) > 1:
                first, second = map(self._samples.name, rows[:2])
                raise DataError(
                    f"{name!r} in {table.place(entry)} could be {first} or {second}. Give its "
                    "exact path."
                )
            if rows:
                matched = True
                yield entry, rows[0]
            elif not is_remark:
                count = sum(path.startswith(prefix) for path in self._exact)
                raise DataError(
                    f"There is no image {name}, which {table.place(entry)} names "
                    f"({len(names):,} entries for {count:,} images). Add the image, or remove "
                    "the entry."
                )
        if not matched:
            below = (row for path, row in self._exact.items() if path.startswith(prefix))
            raise DataError(
                f"{table.name} names none of the images, such as "
                f"{self._samples.name(next(below, 0))}. Add them under file_name, or remove it."
            )

    def _inexact_matches(self, prefix: str, name: str) -> list[int]:
        """In any case, with backslashes, without the suffix, or with fewer or more folders."""
        if not self._by_name:
            for path, row in self._exact.items():
                folded = fold_path(path)
                for spelling in {folded, stem(folded)}:
                    last = spelling.rpartition("/")[2]
                    self._by_name.setdefault(last, []).append((f"/{spelling}", row))
                    self._by_name.setdefault(f"/{spelling}", []).append((f"/{spelling}", row))
        prefix, name = "/" + fold_path(prefix), fold_path(name)
        if whole := self._by_name.get(posixpath.normpath(prefix + name)):
            return [row for _, row in whole]
        name = "/" + posixpath.normpath(name).lstrip("/")
        return [
            row
            for path, row in self._by_name.get(name.rpartition("/")[2], ())
            if path.startswith(prefix)
            and (path.endswith(name) or name.endswith(path[len(prefix) - 1 :]))
        ]
