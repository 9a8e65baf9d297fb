"""A table that names several images a row: ControlNet's prompt.json, or `*_file_name` columns."""

import contextlib
import re
from functools import partial
from typing import Any

import numpy as np

from pixfeed._formats.format import Request
from pixfeed._formats.images.keyed import ImageLookup, Keyed, is_table
from pixfeed._formats.images.layouts.partners import MAIN_NAMES, ROLES, field_name, main_name, role
from pixfeed._formats.images.samples import Samples, has_row_suffix, stem
from pixfeed._formats.images.table import MetadataFile, read_any
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._util.errors import DataError

NAME = "table"

_HEAD = 1 << 14  # bytes
_DECLARED = re.compile(r"(.*?)_?file_names?")  # Hugging Face's columns of files
# A declared column, the usual names of a pair, or one record or line with two paths.
_SUFFIX = rb"\.(png|jpe?g|webp|bmp|tiff?|avif|mp4|m4v|mov|mkv|webm|avi)\b"
_EVIDENCE = re.compile(
    rb"(?i)\w_file_name|file_names|\b(source|input)\b[^\n]{0,200}\b(target|output)\b|"
    + _SUFFIX
    + rb"([^\n{}]|\n\s+\"){0,2000}?"
    + _SUFFIX
)
_PROBED_ENTRIES = 8

Columns = dict[str, tuple[str, list[Any]]]  # for each field, its column's name and cells


def arrange(samples: Samples, request: Request) -> str | None:
    lookup, found, seen = ImageLookup(samples), {}, set[object]()
    for file in _candidates(samples, request.layout == NAME):
        path, name = samples.paths[file], samples.members.name(file)
        try:
            table = read_any(samples.read(file), path, name, samples.text.decode)
        except DataError:
            continue  # reported with the other tables
        if not (columns := _image_columns(table, path, lookup, samples)):
            continue
        entries = set(zip(*(map(str, cells) for _, cells in columns.values()), strict=True))
        entries = {(samples.folders[file], entry) for entry in entries}
        if 2 * len(entries & seen) > len(entries):  # as an older copy does
            samples.readers[file] = _repeated_table
        else:
            found[file], seen = (table, columns), seen | entries
    if not found:
        return None
    names = list(dict.fromkeys(name for _, columns in found.values() for name in columns))
    firsts = [name for name in names if re.sub(r"_\d+$", "", name) not in {*names} - {name}]
    is_clear = len(names if request.image else firsts) == 1
    main = firsts[0] if is_clear else main_name(names, MAIN_NAMES, request)
    splits = {file: split_mentioned(samples.paths[file].rpartition("/")[2]) for file in found}
    if has_splits := len(set(splits.values())) > 1:  # train.jsonl and test.jsonl
        samples.outer_splits = samples.outer_splits or [None] * len(samples.paths)
    files, images = samples.images["image"], {name: list[int]() for name in names}
    for file, (table, columns) in found.items():
        first, path = len(images[main]), samples.paths[file]
        for name in names:
            cells = columns[name][1] if name in columns else [None] * len(table.rows)
            for entry, cell in enumerate(cells):
                row = lookup.row(str(cell), path, table, entry, False) if cell else None
                if row is None and (cell or name == main):
                    raise DataError(
                        f"There is no image {cell or f'for {name}'}, which {table.place(entry)} "
                        "needs. Add the image, or remove the entry."
                    )
                images[name].append(-1 if row is None else files[row])
        pairs = list(enumerate(range(first, len(images[main]))))
        headers = [header for header, _ in columns.values()]
        samples.readers[file] = partial(Keyed, table, pairs, headers, is_required=True)
        for image in images[main][first:]:  # source/ and target/ are no classes
            samples.folders[image] = _folder_of_rows(samples.folders[image], samples.folders[file])
            if has_splits:
                samples.outer_splits[image] = splits[file]
    listed = {file for each in images.values() for file in each}
    samples.others = sorted({*samples.others, *files} - listed)
    samples.images = {"image": images.pop(main)} | {field_name(n): f for n, f in images.items()}
    samples.keys = [stem(samples.paths[file]) for file in samples.images["image"]]
    first_table = samples.paths[next(iter(found))]
    return f"Each entry of {first_table} is a row, with the images {', '.join(samples.images)}."


def _repeated_table() -> Keyed:
    raise DataError("It repeats the entries of another table. Remove the one that is out of date.")


def _candidates(samples: Samples, is_forced: bool) -> list[int]:
    """The tables that are worth parsing here."""
    if not samples.others:
        return []
    paths, keys = samples.paths, set(samples.keys)
    tables = [f for f in samples.others if stem(paths[f]) not in keys and is_table(paths[f])]
    tables = [f for f in tables if not re.search(r"(^|/)(dataset\.json|\d+\.\w+)$", paths[f])][:256]
    heads = samples.members.heads(np.array(tables, np.int64), _HEAD) if tables else []
    return [
        file
        for file, head in zip(tables, heads, strict=True)
        if is_forced or head.startswith(b"PAR1") or _EVIDENCE.search(head.replace(b"\0", b""))
    ]


def _image_columns(
    table: MetadataFile, path: str, lookup: ImageLookup, samples: Samples
) -> Columns:
    """Those that name images. Nothing, if each entry has only one image."""

    folders = {each.rpartition("/")[2] for each in set(samples.folders)} & ROLES

    def names_an_image(cell: Any) -> bool:
        if not isinstance(cell, str) or "://" in cell:
            return False
        is_path = has_row_suffix(cell) or cell.rpartition("/")[0] in folders
        with contextlib.suppress(DataError):  # it fits several
            return is_path and lookup.row(cell, path, table, 0, False) is not None
        return False

    columns, has_lists = {}, False
    for header in dict.fromkeys(table.header[:256]):
        cells, declared = table.cells(header), _DECLARED.fullmatch(header)
        name = (declared[1] or "image") if declared else re.sub("_(path|file)$", "", header)
        if cells and not names_an_image(cells[0]) and names_an_image(f"{name}/{cells[0]}"):
            # It is named after its folder.
            cells = [None if cell in (None, "") else f"{name}/{cell}" for cell in cells]
        lengths = [len(cell) for cell in cells if isinstance(cell, list)]
        if lengths and (
            declared or (type(cells[0]) is list and any(map(names_an_image, cells[0])))
        ):
            has_lists, lists = True, [cell if isinstance(cell, list) else [] for cell in cells]
            for i in range(max(lengths)):
                nth = [cell[i] if i < len(cell) else None for cell in lists]
                columns[f"{name}_{i}" if i else name] = header, nth
        elif declared or any(map(names_an_image, cells[:_PROBED_ENTRIES])):
            columns[name] = header, cells
    partners = _partners(columns, table, path, lookup)
    return partners if len(partners) > 1 or has_lists else {}


def _partners(columns: Columns, table: MetadataFile, path: str, lookup: ImageLookup) -> Columns:
    """Leaves out columns such as original_file_name or duplicate_of, which name no partner."""
    partners: Columns = {}
    seen: list[list[int | None]] = []
    for name, (header, cells) in sorted(columns.items(), key=lambda item: item[0] != "image"):
        rows = [
            lookup.row(str(c), path, table, i, False) if c else None for i, c in enumerate(cells)
        ]
        # Two images may be each other's source, as in "add a hat" and "remove the hat".
        has_role = "image" not in columns and role(name) in ROLES and rows not in seen
        known = [] if has_role or _DECLARED.fullmatch(header) else seen
        if set(rows).difference([None], *known):
            partners[name] = header, cells
            seen.append(rows)
    return partners


def _folder_of_rows(folder: str, table_folder: str) -> str:
    """The table's folder, and any split that the image's own folders name."""
    below = folder.removeprefix(table_folder).split("/")
    return "/".join([table_folder, *filter(split_named, below)])
