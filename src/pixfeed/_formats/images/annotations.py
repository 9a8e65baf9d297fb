"""Reads the labels and captions that tables and sidecars offer."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pixfeed._dataset.clips import FOLDER_CAPTION
from pixfeed._formats.format import Request
from pixfeed._formats.images import captions
from pixfeed._formats.images.keyed import Keyed, find_tables
from pixfeed._formats.images.labels import parse_label
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.sidecars import USUAL_KINDS, find_sidecars, read_sidecars
from pixfeed._formats.images.table import fold_key, value_of
from pixfeed._formats.keys import METADATA_NAMES
from pixfeed._formats.unused import Note
from pixfeed._util.errors import DataError, Message, Option

# Earlier versions read only these. They rank first, so that no source changes its captions.
_FIRST_CAPTIONS = "text", "caption", "captions"
CAPTION_NAMES: tuple[str, ...]
CAPTION_NAMES = (*_FIRST_CAPTIONS, "prompt", "prompts", "edit_prompt", "instruction", "txt")
CAPTION_NAMES += ("description", "sentence", "sentences", "alt_text", "tags")
_LIKE_A_CAPTION = re.compile(r"caption|prompt|descr|(?<![a-z])text(?![a-z])")
_NO_CAPTION = re.compile(r"negative|(?<![a-z])(ids?|url|model|lang|len|length|type)(?![a-z])")
_PROBED_CELLS = 100
_PARSERS: dict[str, Callable[[Any], object]] = {
    "label": parse_label,
    "caption": captions.stored_caption,
}


@dataclass
class Annotation:
    """The labels or captions from one kind of file."""

    key: str  # what `label=` or `caption=` calls it
    place: str  # for messages
    missing_message: str  # follows the name of an image that has no value
    is_new: bool  # earlier versions did not read it
    is_optional: bool = False  # if it is incomplete, that is no error
    values: dict[int, Any] = field(default_factory=dict)  # by row


@dataclass
class Annotations:
    sources: dict[str, list[Annotation]]  # for "label" and "caption", in the order of preference
    used: set[int] = field(default_factory=set)  # the files that were data
    notes: dict[int, Note] = field(default_factory=dict)  # on tables, by file
    keys: dict[str, None] = field(default_factory=dict)  # of all tables and sidecars
    text_files: list[str] = field(default_factory=list)  # the keys of sidecars that hold text
    listed: bool = False  # a table lists the images, so they may lie in any folders
    stylegan: bool = False
    classes: list[str] | None = None  # the names of numbered labels, as an export states them

    @property
    def text_columns(self) -> list[str]:
        alike = [key for key in self.keys if _LIKE_A_CAPTION.search(key.lower())]
        return [
            key for key in alike if key != FOLDER_CAPTION and not _NO_CAPTION.search(key.lower())
        ]


def read_annotations(samples: Samples, request: Request) -> Annotations:
    """Where no caption has a usual name, the only key that is named like one is the caption."""
    notes = list(samples.notes)
    found = _read(samples, request, CAPTION_NAMES)
    if not found.sources["caption"] and len(found.text_columns) == 1 and request.layout != "plain":
        samples.notes = notes
        found = _read(samples, request, (*CAPTION_NAMES, *found.text_columns))
    return found


def _read(samples: Samples, request: Request, caption_names: tuple[str, ...]) -> Annotations:
    sidecars = find_sidecars(samples, request)
    beside = {file for files in sidecars.values() for file in files.values()}
    tables, notes = find_tables(samples, beside)
    found = Annotations({"label": [], "caption": []}, beside | tables.keys(), notes)
    names = {
        "label": (request.label,) if request.label else METADATA_NAMES["label"],
        "caption": (request.caption,) if request.caption else caption_names,
    }
    if request.layout == "plain":
        names = {name: keys for name, keys in names.items() if getattr(request, name)}
    _read_tables(samples, list(tables.values()), names, request, found)
    for kind, files in sidecars.items():
        if files := {row: file for row, file in files.items() if file not in tables}:
            read = _read_json_sidecars if kind.endswith("json") else _read_text_sidecars
            read(samples, kind, files, names, found)
    for name, sources in found.sources.items():
        if name == "caption" and not request.caption:
            sources[:] = [each for each in sources if not each.is_new or _holds_text(each)]
        sources.sort(key=lambda source: (source.is_new, source.is_optional))
        if (key := getattr(request, name)) not in (None, "label") and not sources:
            problem = f"{request.source} has no column or key {key!r}."
            if not found.keys:
                raise DataError(Message(problem, "Leave {} out.", Option(name)))
            raise DataError(Message(problem, "Choose one of {}.", ", ".join(map(repr, found.keys))))
    return found


def _holds_text(source: Annotation) -> bool:
    """`tags` may be objects, and `description` a code."""
    cells = itertools.islice(source.values.values(), _PROBED_CELLS)
    texts = [each for cell in cells for each in (cell if isinstance(cell, list) else [cell])]
    if not all(isinstance(each, str | None) for each in texts):
        return False
    return not any(texts) or any(isinstance(parse_label(each), str) for each in texts)


def _is_new(name: str, key: str) -> bool:
    return name == "caption" and fold_key(key) not in _FIRST_CAPTIONS


def _read_tables(
    samples: Samples,
    tables: list[Keyed],
    names: dict[str, tuple[str, ...]],
    request: Request,
    found: Annotations,
) -> None:
    sources: dict[tuple[str, bool, bool], Annotation] = {}
    for keyed in tables:
        table = keyed.table
        if keyed.is_stylegan and (keyed.is_required or not keyed.pairs):
            # The names of several files need not agree.
            agree = not found.stylegan or keyed.classes == found.classes
            found.classes, found.stylegan = keyed.classes if agree else None, True
        if not keyed.pairs:
            continue
        found.listed |= keyed.is_required
        found.keys |= dict.fromkeys(table.header)
        header = set(map(fold_key, table.header)) - set(map(fold_key, keyed.file_columns))
        for name, keys in names.items():
            if (key := next((key for key in keys if fold_key(key) in header), None)) is None:
                continue
            is_new = not keyed.is_required or _is_new(name, key)
            is_optional = is_new and not getattr(request, name)
            empty = Annotation(key, table.name, "", is_new, is_optional)
            source = sources.setdefault((name, is_new, is_optional), empty)
            where = "any table" if source.values else table.name
            source.missing_message = f"is not in {where}. Add it"
            try:
                source.values = _merged(samples, name, keyed, key, dict(source.values))
            except DataError as error:
                if not is_optional:
                    raise
                problem = f"The {name}s in {table.name} are not read:"
                samples.notes.append(Note(Message(problem, "{}", error), True))
    for (name, *_), source in sources.items():
        if source.values:
            found.sources[name].append(source)


def _merged(
    samples: Samples, name: str, keyed: Keyed, key: str, values: dict[int, Any]
) -> dict[int, Any]:
    """`values`, with those of this table. Entries that spell a file alike give several captions."""
    table, spelled = keyed.table, dict[int, Any]()
    cells, files = table.column(key) or [], table.column(keyed.file_columns[0]) or []
    for entry, row in keyed.pairs:
        cell = cells[entry]
        if row not in values:
            spelled[row] = files[entry]
        first = values.setdefault(row, cell)
        if first is cell:
            continue
        if name == "caption" and spelled.get(row) == files[entry]:
            values[row] = captions.merge_captions(first, cell, samples.name(row))
        elif _PARSERS[name](first) != _PARSERS[name](cell):
            raise DataError(
                f"{samples.name(row)} has two {name}s, {first!r} and, in {table.place(entry)}, "
                f"{cell!r}. Remove one."
            )
    return values


def _sidecar_source(name: str, key: str, kind: str, is_new: bool, is_asked: bool) -> Annotation:
    missing = f"has no {name} in a .{kind} file beside it. Add one"
    place = f"the .{kind} files"
    if folder := kind[: kind.find("/") + 1]:
        place, missing = f"the files of {folder}", f"has no file in {folder}. Add one"
    is_new = is_new or kind not in USUAL_KINDS
    return Annotation(key, place, missing, is_new, is_new and not is_asked)


def _read_text_sidecars(
    samples: Samples,
    kind: str,
    files: dict[int, int],
    names: dict[str, tuple[str, ...]],
    found: Annotations,
) -> None:
    key = kind.removesuffix(".txt")
    found.keys[key] = None
    if not kind.endswith("cls") and key != FOLDER_CAPTION:
        found.text_files.append(key)
    own = {fold_key(key), fold_key(kind), fold_key(kind.partition(".")[0])}
    own |= {"label"} if kind == "cls" else set()
    for name, keys in names.items():
        if not own.isdisjoint(map(fold_key, keys)):
            source = _sidecar_source(name, key, kind, is_new=False, is_asked=len(keys) == 1)
            wrap = captions.Lines if name == "caption" else str
            source.values = {row: wrap(text) for row, text in read_sidecars(samples, kind, files)}
            found.sources[name].append(source)


def _read_json_sidecars(
    samples: Samples,
    kind: str,
    files: dict[int, int],
    names: dict[str, tuple[str, ...]],
    found: Annotations,
) -> None:
    sources: dict[tuple[str, bool], Annotation] = {}
    chosen: dict[tuple[str, ...], list[tuple[Annotation, list[str]]]] = {}  # for each set of keys
    for row, content in read_sidecars(samples, kind, files):
        if (present := tuple(content)) not in chosen:
            found.keys |= dict.fromkeys(present)
            chosen[present] = []
            spellings: dict[str, list[str]] = {}
            for key in present:
                spellings.setdefault(fold_key(key), []).append(key)
            for name, keys in names.items():
                if alike := next(filter(None, map(spellings.get, map(fold_key, keys))), None):
                    is_new = _is_new(name, alike[0])
                    empty = _sidecar_source(name, alike[0], kind, is_new, is_asked=len(keys) == 1)
                    chosen[present].append((sources.setdefault((name, is_new), empty), alike))
        for source, alike in chosen[present]:
            if len(alike) == 1:
                source.values[row] = content[alike[0]]
            else:
                where = samples.members.name(files[row])
                source.values[row] = value_of(content, alike, where)
    for (name, _), source in sources.items():
        found.sources[name].append(source)
