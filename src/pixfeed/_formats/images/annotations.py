"""Labels and captions as tables and sidecar files state them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pixfeed._formats.format import Request
from pixfeed._formats.images import captions
from pixfeed._formats.images.finder import FILE_COLUMNS, Finder
from pixfeed._formats.images.labels import parse_label
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._formats.images.table import (
    Table,
    fold_key,
    read_json,
    read_json_lines,
    read_list,
    read_table,
)
from pixfeed._formats.images.text import decode_text
from pixfeed._util.errors import DataError

COLUMNS: dict[str, tuple[str, ...]] = {
    "label": ("label", "labels", "class"),
    "caption": ("text", "caption", "captions"),
}
_MEANINGS: dict[str, Callable[[Any], object]] = {
    "label": parse_label,
    "caption": captions.stored_caption,
}
_TINY_IMAGENET = ("file_name", "label", "left", "top", "right", "bottom")


@dataclass
class Source:
    """What one kind of file says about one field."""

    lack: str  # ends a sentence that starts with an image for which it says nothing
    values: dict[int, Any] = field(default_factory=dict)  # by row


@dataclass
class Annotations:
    sources: dict[str, list[Source]]  # for "label" and "caption"; the first that speaks is taken
    used: set[int] = field(default_factory=set)  # the files that were data
    listed: bool = False  # a table lists the images, so they may lie in any folders
    stylegan: bool = False
    classes: list[str] | None = None  # the names of numbered labels, as an export states them


def read_annotations(samples: Samples, request: Request) -> Annotations:
    found = Annotations({"label": [], "caption": []})
    columns = COLUMNS | ({"label": (request.label,)} if request.label else {})
    offered = _read_tables(samples, columns, found)
    offered += _read_sidecars(samples, columns, request, found)
    if request.label not in (None, "label") and not found.sources["label"]:
        names = ", ".join(map(repr, dict.fromkeys(offered)))
        remedy = f"Choose one of {names}." if names else "Leave label= out."
        raise DataError(f"{request.source} has no column or key {request.label!r}. {remedy}")
    return found


def _stylegan_table(data: bytes, name: str) -> Table | None:
    content = read_json(data, name)
    if not isinstance(content, dict) or "labels" not in content:
        return None  # another tool's file of that name
    rows = content["labels"] or []
    if not isinstance(rows, list) or any(type(row) is not list or len(row) != 2 for row in rows):
        raise DataError(
            f'"labels" in {name} must be null or a list of [file name, label]. Mend it.'
        )
    return Table(name, ["file_name", "label"], rows, [])


def _class_names(data: bytes, name: str) -> list[str] | None:
    names = read_json(data, name).get("class_names") if b'"class_names"' in data else None
    return names if isinstance(names, list) and all(type(each) is str for each in names) else None


_READERS: dict[str, Callable[[bytes, str], Table | None]] = {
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
    offered: list[str] = []
    sources: dict[str, Source] = {}
    finder = None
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
        offered += table.header
        finder = finder or Finder(samples)
        rows = list(finder.rows(table, folder))
        for name, spellings in columns.items():
            if (cells := table.column(*spellings)) is None:
                continue
            source = sources.setdefault(name, Source(""))
            source.lack = f"is not in {'any table' if source.values else table.name}. Add it"
            files, spelled = table.column(*FILE_COLUMNS) or [], dict[int, Any]()
            for entry, row in rows:
                cell = cells[entry]
                if row not in source.values:
                    spelled[row] = files[entry]
                first = source.values.setdefault(row, cell)
                if first is cell:
                    continue
                if name == "caption" and spelled.get(row) == files[entry]:
                    source.values[row] = captions.together(first, cell, samples.name(row))
                elif _MEANINGS[name](first) != _MEANINGS[name](cell):
                    raise DataError(
                        f"{samples.name(row)} has two {name}s, {first!r} and, in "
                        f"{table.place(entry)}, {cell!r}. Remove one."
                    )
    for name, source in sources.items():
        found.sources[name].append(source)
    return offered


def _read_sidecars(
    samples: Samples, columns: dict[str, tuple[str, ...]], request: Request, found: Annotations
) -> list[str]:
    """Adds what the files beside the images say, and returns the keys of those in JSON."""
    by_suffix: dict[str, dict[str, int]] = {s: {} for s in ("cls", *captions.SUFFIXES, "json")}
    for file in samples.others:
        key, _, suffix = samples.paths[file].rpartition(".")
        if file not in found.used and suffix.lower() in by_suffix:
            by_suffix[suffix.lower()][key] = file
    offered: dict[str, str] = {}
    for suffix, files in by_suffix.items():
        sources = {
            name: Source(f"has no {name} in a .{suffix} file beside it. Add one")
            for name in columns
        }
        pairs = _pairs(samples, files) if files else {}
        found.used.update(pairs.values())
        for (row, file), data in zip(
            pairs.items(), samples.members.each(list(pairs.values())), strict=True
        ):
            where = f"{samples.paths[file]} in {request.source}"
            if suffix == "json":
                content = read_json(data, where)
                content = content if isinstance(content, dict) else {}
                offered |= {key: fold_key(key) for key in content if key not in offered}
                keys: dict[str, list[str]] = {}
                for key in content:
                    keys.setdefault(offered[key], []).append(key)
                for name, spellings in columns.items():
                    if alike := next(filter(None, map(keys.get, map(fold_key, spellings))), None):
                        sources[name].values[row] = _agreed(content, alike, where)
            elif suffix in captions.SUFFIXES:
                sources["caption"].values[row] = captions.read_lines(data, where)
            elif request.label in (None, "label", "cls"):
                sources["label"].values[row] = decode_text(data, where)
        for name, source in sources.items():
            if source.values:
                found.sources[name].append(source)
    return list(offered)


def _agreed(content: dict[str, Any], keys: list[str], where: str) -> Any:
    """The value of keys that differ only in case or punctuation."""
    first, *others = keys
    for other in others:
        if content[other] != content[first]:
            raise DataError(f"{where} has both {first!r} and {other!r}, which differ. Rename one.")
    return content[first]


def _pairs(samples: Samples, files: dict[str, int]) -> dict[int, int]:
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
