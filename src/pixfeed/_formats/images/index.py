"""Stores the contents of a folder or archive as arrays, and makes a Table of those."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.clips import FOLDER_CAPTION
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.metadata import Metadata, column_of, packed_values
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.images import layouts
from pixfeed._formats.images.columns import file_column, moving_suffixes
from pixfeed._formats.images.contents import Contents, find_contents, find_splits, wants_annotations
from pixfeed._formats.images.member_names import MemberNames
from pixfeed._formats.images.metadata import gather_metadata
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.turns import disagreeing_turn
from pixfeed._formats.splits import choose_split
from pixfeed._io.archives import ArchiveMembers
from pixfeed._io.byte_rows import FileRows
from pixfeed._io.files import FileSet
from pixfeed._io.index import (
    Arrays,
    Index,
    has_index,
    pack_json,
    pack_strings,
    stored_index,
    under_prefix,
    unpack_json,
    unpack_strings,
    with_prefix,
)
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message, Option
from pixfeed._util.progress import progress

_VERSION = 13  # raise it when the same files would give another index


class Container(Protocol):
    """A folder, or archives. It can be pickled."""

    @property
    def files(self) -> FileSet: ...

    def is_slow_to_scan(self, request: Request) -> bool:
        """Whether its index is worth storing."""

    def prepare(self, request: Request, rows: Index | None, taken: list[str]) -> None:
        """Work that the ranks split before one of them makes the rows, or their metadata."""

    def rows(self, request: Request) -> Arrays:
        """As `pack_rows` gives them."""

    def metadata(self, request: Request, rows: Index, taken: list[str]) -> Arrays:
        """As `pack_metadata` gives it. `taken` are the keys that have become fields."""

    def restore(self, arrays: Index) -> FileRows: ...


def read_container(container: Container, request: Request) -> Table:
    index = _rows(container, request)
    summary = unpack_json(index["summary"])
    names = [split["name"] for split in summary["splits"]]
    number = names.index(choose_split(names, request))
    split, index = summary["splits"][number], under_prefix(f"{number}/", index)
    notes = [
        _message(parts)
        for parts, about_fields in summary["notes"] + split["notes"]
        if not (about_fields and request.fields is not None)
    ]
    for name, parts in split["problems"].items():
        if request.wants(name):
            raise DataError(_message(parts))
    members = {
        name: container.restore(under_prefix(f"{i}/", index))
        for i, name in enumerate(split["images"])
        if name == "image" or request.wants(name)
    }
    columns = {
        name: file_column(name, files, split["images"][name], request)
        for name, files in members.items()
    }
    if (labels := index.get("labels")) is not None:
        columns["label"] = ArrayColumn(labels)
    if captions := under_prefix("captions/", index):
        columns["caption"] = TextColumn(unpack_strings(captions))
    if turn := disagreeing_turn(
        [(each, np.asarray) for each in columns.values()], len(members["image"])
    ):
        notes.append(turn)
    origin = Origin(
        request.source,
        summary["ignored"],
        members["image"].names,
        new_fields=tuple(split["new_fields"]),
        layout=summary["layout"],
        decisions=tuple(map(_message, summary["decisions"] + split["decisions"])),
        warnings=tuple(notes),
    )
    gather = partial(_metadata, container, request, number, summary["taken"])
    metadata = Metadata(gather) if summary["has_metadata"] else None
    classes, files = None if labels is None else summary["classes"], members["image"]
    shown = MemberNames(files) if isinstance(files, ArchiveMembers) else None
    return Table(columns, origin, classes, metadata=metadata, names=shown)


def options_of(request: Request) -> str:
    """Those on which an index depends."""
    options = request.image, request.label, request.caption, request.missing_caption
    more = request.layout, request.encoding, request.videos, wants_annotations(request)
    return repr((_VERSION, *options, *more))


def _rows(container: Container, request: Request) -> Index:
    prepare = partial(container.prepare, request, None, [])
    return _index("rows", container, request, prepare, partial(container.rows, request))


def _index(
    kind: str,
    container: Container,
    request: Request,
    prepare: Callable[[], None],
    build: Callable[[], Arrays],
) -> Index:
    """One index serves all splits."""
    if not container.is_slow_to_scan(request):
        return cast(Index, build())

    def build_with_progress() -> Arrays:
        with progress(f"Reading the {kind} of {request.source}"):
            return build()

    key = digest(kind, container.files.source_version(), options_of(request), request.skip_damaged)
    if not has_index(key):
        prepare()
    return stored_index(key, build_with_progress, request.source)


def pack_rows(
    samples: Samples, request: Request, locate: Callable[[NDArray[np.int64]], Index], clutter: int
) -> tuple[Index, Contents]:
    """`locate` gives the arrays from which a container restores files."""
    layouts.arrange(samples, request)
    found = find_contents(samples, request)
    index: Index = {}
    splits = []
    for number, (name, split) in enumerate(found.splits.items()):
        for field, each in enumerate(split.images.values()):
            index |= with_prefix(f"{number}/{field}/", locate(each))
        if split.labels is not None:
            index[f"{number}/labels"] = split.labels
        if split.captions is not None:
            index |= with_prefix(f"{number}/captions/", pack_strings(split.captions))
        splits.append(
            {
                "name": name,
                "images": {
                    field: moving_suffixes(map(samples.paths.__getitem__, each.tolist()))
                    for field, each in split.images.items()
                },
                "problems": {field: _parts(each) for field, each in split.problems.items()},
                "notes": [(_parts(each), about_fields) for each, about_fields in split.notes],
                "decisions": list(map(_parts, split.decisions)),
                "new_fields": sorted(split.new_fields | samples.new_fields),
            }
        )
    summary = {
        "splits": splits,
        "classes": found.classes,
        "ignored": found.unused + clutter,
        "layout": samples.layout,
        "decisions": list(map(_parts, samples.decisions)),
        "notes": [(_parts(each), about_fields) for each, about_fields in samples.notes],
        "taken": sorted(found.taken),
        "has_metadata": bool(samples.others or samples.metadata) and request.layout != "plain",
    }
    return index | {"summary": pack_json(summary)}, found


def pack_metadata(samples: Samples, request: Request, taken: list[str]) -> Index:
    layouts.arrange(samples, request)
    return pack_columns(samples, request, taken, [s.rows for s in find_splits(samples)[0].values()])


def pack_columns(
    samples: Samples, request: Request, taken: list[str], splits: list[list[int]]
) -> Index:
    """The metadata of each of these lists of rows."""
    columns, index = gather_metadata(samples, request, taken), Index()
    for number, rows in enumerate(splits):
        for i, by_row in enumerate(columns.values()):
            if not by_row.keys().isdisjoint(rows):
                values = packed_values(list(map(by_row.get, rows)))
                index |= with_prefix(f"{number}/{i}/", pack_values(values))
    return index | {"names": pack_json(list(columns))}


def pack_values(values: NDArray[Any] | Strings) -> Index:
    return pack_strings(values) if isinstance(values, Strings) else {"all": values}


def unpack_values(arrays: Index) -> NDArray[Any] | Strings:
    return arrays["all"] if "all" in arrays else unpack_strings(arrays)


def _metadata(
    container: Container, request: Request, split: int, taken: list[str]
) -> dict[str, Column]:
    """It has an index of its own, so that only those who use it wait for it."""
    arguments = request, _rows(container, request), taken
    steps = partial(container.prepare, *arguments), partial(container.metadata, *arguments)
    index, columns = _index("metadata", container, request, *steps), {}
    for i, name in enumerate(unpack_json(index["names"])):
        keys = [key for key in ("all", "text", "bounds") if f"{split}/{i}/{key}" in index]
        if keys:
            columns[name] = column_of(unpack_values({k: index[f"{split}/{i}/{k}"] for k in keys}))
    if not request.wants("caption"):  # or `clips` would make it the caption after all
        columns.pop(FOLDER_CAPTION, None)
    return columns


def _parts(message: str) -> list[Any]:
    """A Message as JSON can hold it. `_message` is the reverse."""
    return [
        part if isinstance(part, str) else part[:1] if part.value is ... else part
        for part in Message(message).parts
    ]


def _message(parts: list[Any]) -> Message:
    values = (part if isinstance(part, str) else Option(*part) for part in parts)
    return Message("", "{}" * len(parts), *values)
