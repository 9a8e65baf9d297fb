"""Makes a Table of Parquet or Arrow shards."""

import json
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.image_lists import ImageListColumn
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.columns.videos import VideoFileColumn
from pixfeed._dataset.metadata import Metadata, column_of
from pixfeed._dataset.names import NumberedNames
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.images.samples import has_image_suffix, has_video_suffix, is_image
from pixfeed._formats.keys import (
    RECORD_NAMES,
    caption_notes,
    missing_caption_notes,
    new_fields,
    record_fields,
    unread_images,
    unread_key,
)
from pixfeed._formats.labels import label_column, number_names
from pixfeed._formats.records.arrow_types import (
    as_captions,
    as_metadata,
    as_numbers,
    as_text,
    has_files,
    is_bytes,
    is_simple,
    is_text,
    is_text_list,
)
from pixfeed._image.video.containers import container_of
from pixfeed._io.files import File, FileSet
from pixfeed._io.image_cells import THREADS, IndexedCells
from pixfeed._io.parquet import arrow, is_list, list_lengths, open_shard
from pixfeed._io.row_groups import image_cells
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message
from pixfeed._util.threads import ordered_map

_DOWNLOADS = "jpg", "png", "webp"  # img2dataset names its column after the encoding
_FAILURES = "failed_to_download", "failed_to_resize"  # it keeps a row for each, without an image


def read_shards(files: FileSet, other_splits: FileSet, request: Request) -> Table:
    """Each column is a field, or else metadata, or else named in a warning."""
    with open_shard(files[0]) as first:
        schema = first.schema
    types, classes = {field.name: field.type for field in schema}, _class_names(schema)
    contents = {key: _content(key, kind, files[0], request) for key, kind in types.items()}
    images = [key for key, content in contents.items() if content]
    texts = [key for key, kind in types.items() if is_text(kind) or is_text_list(kind)]
    singles = [key for key in images if not is_list(types[key])] or images
    keys = record_fields(
        types,
        request,
        images=singles if len(singles) == 1 else (),
        labels=list(classes) if len(classes) == 1 else (),
        texts=texts,
    )
    if "image" in keys and keys["image"] not in images:
        problem = f"{keys['image']!r} in {request.source} holds {types[keys['image']]}, not encoded"
        names = ", ".join(map(repr, images)) or "none"
        raise DataError(Message(problem, "images. Give {image} a column that does: {}.", names))
    plain = {key: None for key in keys.values() if key not in images and is_simple(types[key])}
    plain |= {key: None for field, key in keys.items() if field == "caption" and key in texts}
    lacks_label = "label" not in keys and request.fields is None
    absent = [key for key in RECORD_NAMES["label"] if lacks_label and key not in types]
    status = ["status"] if "status" in texts and any(key in images for key in _DOWNLOADS) else []
    table, counts = _read_columns(files, list(dict.fromkeys([*plain, *status])), absent)
    if not (length := sum(counts)):
        raise DataError(f"{request.source} has no rows. Give files that are not empty.")

    columns: dict[str, Column] = {}
    notes = [] if "caption" in keys else caption_notes(texts, request)
    class_names, present = classes.get(keys.get("label", "")), np.ones(length, bool)
    if status and is_text(types["status"]):
        failed = arrow().compute.is_in(table.column("status"), arrow().array(_FAILURES))
        present = ~failed.to_numpy()
    list_rows = None  # the row of each image, where lists of different lengths are taken apart
    for field, key in keys.items():
        values = table.column(key).combine_chunks() if key in plain else None
        if key in images and not is_list(types[key]):
            members = image_cells(files, key)
            options = request.decoding, request.kind_of(field)
            if contents[key] == "videos" or (request.videos and field == "image"):
                columns[field] = VideoFileColumn(members, *options, request.source)
            else:
                columns[field] = ImageFileColumn(members, *options)
        elif key in images and not request.requires(field):
            remedy = "Name it in {fields}, or make it the main image with {image}."
            notes.append(
                Message(f"The lists of images in {key!r} are left out.", remedy, image=key)
            )
        elif key in images:
            columns[field], rows = _image_lists(files, key, field, request)
            list_rows = list_rows if rows is None else rows
        elif values is not None and field == "label" and is_text(values.type):
            if (named := _named_labels(values, key, files, counts, other_splits)) is not None:
                columns[field], class_names = named
        elif values is not None and field == "label" and values.null_count:
            _check_unlabelled(files, counts, key, values)
        elif values is not None and (column := _plain(values, field, request)) is not None:
            columns[field] = column
        elif field in ("label", *request.masks) or (request.fields and has_files(types[key])):
            problem = f"{key!r} in {request.source} holds {types[key]} with nulls, of differing"
            remedy = "lengths or of no use as a field. Leave it out, as with {}."
            raise DataError(Message(problem, remedy, ONLY_IMAGES))
        elif has_files(types[key]):
            notes.append(unread_key(key, types[key]))
    if not columns and request.fields is None:
        raise DataError(f"{request.source} has no column that can be a field. Check the path.")
    if not present.any():
        raise DataError(f"Every download in {request.source} failed. Give shards with images.")
    if "caption" in columns and keys["caption"] in plain:
        nulls = table.column(keys["caption"]).is_null().to_numpy(zero_copy_only=False)
        notes += missing_caption_notes(keys["caption"], int(nulls[present].sum()), request)
    if request.fields is None and request.image is None:
        notes += [unread_images(key) for key in images if key not in keys.values()]

    used = {keys[field] for field in columns}
    metadata = Metadata(partial(_gather, files, used | set(images), set(columns)))
    origin = Origin(request.source, new_fields=new_fields(keys, request), warnings=tuple(notes))
    class_names = class_names if "label" in columns else None
    result = Table(columns, origin, class_names, Selection(length), metadata=metadata)
    if list_rows is not None:
        return _row_for_each_image(result, list_rows, keys["image"], request)
    return result if present.all() else result.select(present)


def _image_lists(
    files: FileSet, key: str, field: str, request: Request
) -> tuple[Column, NDArray[np.int64] | None]:
    """Lists of one length are frames. Otherwise each image is a row, and its list is given too."""
    lengths, members = list_lengths(files, key), IndexedCells(files, key, are_lists=True)
    if not len(members):
        raise DataError(f"Every list of {key!r} in {request.source} is empty. Choose another key.")
    column = ImageFileColumn(members, request.decoding, request.kind_of(field))
    if (lengths == lengths[0]).all():
        return column if lengths[0] == 1 else ImageListColumn(column, int(lengths[0])), None
    if field != "image":
        problem = f"The lists of {key!r} in {request.source} differ in length."
        remedy = "Make a row of each of their images with {image}, or give {}."
        raise DataError(Message(problem, remedy, ONLY_IMAGES, image=key))
    return column, np.repeat(np.arange(len(lengths)), lengths)


def _row_for_each_image(table: Table, rows: NDArray[np.int64], key: str, request: Request) -> Table:
    """The other columns are repeated, and so are the names, which tell the lists apart."""
    repeated, origin = table.selection.select(rows), table.origin
    if request.image is None:
        problem = f"The lists of {key!r} differ in length, so each of their images is a row."
        note = Message(problem, "If that is right, give {image}.", image=key)
        origin = origin._replace(warnings=(*origin.warnings, note))
    return Table(
        {f: c if f == "image" else selected(c, repeated) for f, c in table.columns.items()},
        origin,
        table.classes,
        metadata=table.metadata.selected(repeated),
        names=selected(NumberedNames(origin.source, len(table)), repeated),
    )


def _named_labels(
    values: Any, key: str, files: FileSet, counts: list[int], other_splits: FileSet
) -> tuple[Column, list[str] | None] | None:
    compute = arrow().compute
    values = compute.if_else(compute.equal(values, ""), None, values)  # names no class
    if values.null_count:
        _check_unlabelled(files, counts, key, values)
        return None
    labels, names = number_names(as_text(values), _all_text(other_splits, key))
    return ArrayColumn(labels), names


def _plain(values: Any, field: str, request: Request) -> Column | None:
    if is_text(values.type):
        return TextColumn(as_text(values))
    if is_text_list(values.type):
        return TextColumn(as_captions(values)) if field == "caption" else None
    if (numbers := as_numbers(values)) is None:
        return None
    if request.kind_of(field) == Kind.MASK and numbers.ndim in (3, 4):
        return ArrayColumn(numbers.reshape(*numbers.shape[:3], -1), Kind.MASK)
    return label_column([numbers], request.source) if field == "label" else ArrayColumn(numbers)


def _gather(files: FileSet, used: Collection[str], fields: Collection[str]) -> dict[str, Column]:
    """The metadata. A shard that lacks a column has nulls there."""
    shards = []
    for file in files:
        with open_shard(file) as shard:
            keys = [f.name for f in shard.schema if f.name not in used and not has_files(f.type)]
            table = shard.read(keys)
            shards.append(({k: table.column(k).combine_chunks() for k in keys}, shard.num_rows))
    columns = {}
    for key in dict.fromkeys(key for found, _ in shards for key in found):
        chunks = [found[key] if key in found else arrow().nulls(rows) for found, rows in shards]
        columns[f"stored_{key}" if key in fields else key] = column_of(as_metadata(chunks))
    return columns


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names of each ClassLabel. Metadata that is missing or foreign gives none."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            key: [str(name) for name in feature["names"]]
            for key, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _content(key: str, kind: Any, file: File, request: Request) -> str | None:
    """Images or videos. Audio and other files are stored alike, so the first values decide."""
    types, are_lists = arrow().types, is_list(kind)
    kind = kind.value_type if are_lists else kind
    is_struct = types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}
    content = kind.field("bytes").type if is_struct else kind
    is_linked = is_struct and types.is_null(content) and is_text(kind.field("path").type)
    if not (is_linked or is_bytes(content)):
        return None
    if key in (*RECORD_NAMES["image"], *_DOWNLOADS):
        return "images"
    with open_shard(file) as shard:
        piece = next(shard.pieces(key, 16), None)
        values = [] if piece is None else piece.to_pylist()
    if are_lists:
        values = [value for row in values for value in row or ()]
    values = [value for value in values if value]
    cells = [value if is_struct else {"bytes": value} for value in values]
    heads = [cell["bytes"] for cell in cells if cell["bytes"]]
    paths = [str(cell.get("path")) for cell in cells if not cell["bytes"]]
    if not are_lists and (any(map(container_of, heads)) or any(map(has_video_suffix, paths))):
        return "videos"
    has_images = any(map(is_image, heads)) or any(map(has_image_suffix, paths))
    return "images" if has_images or key == request.image or (is_struct and not cells) else None


def _read_columns(files: FileSet, keys: list[str], absent: list[str]) -> tuple[Any, list[int]]:
    """These columns of all shards, and each shard's count of rows. None may have `absent` ones."""
    pa = arrow()
    with open_shard(files[0]) as first:
        classes = _class_names(first.schema)

    def read(file: File) -> tuple[Any, int]:
        with open_shard(file) as shard:
            names, own_classes = shard.schema.names, _class_names(shard.schema)
            if extra := [key for key in absent if key in names]:
                raise _shards_differ(file, files[0], f"it has the column {extra[0]!r}")
            for key in keys:
                if key not in names:
                    raise _shards_differ(file, files[0], f"it has no column {key!r}")
                if own_classes.get(key) not in (None, classes.get(key)):
                    raise _shards_differ(file, files[0], f"it has other class names for {key!r}")
            table = shard.read(keys)
            columns = {key: table.column(key) for key in keys}
            wide = {k: c.cast(pa.large_string()) for k, c in columns.items() if is_text(c.type)}
            lists = pa.large_list(pa.large_string())
            wide |= {k: c.cast(lists) for k, c in columns.items() if is_text_list(c.type)}
            return pa.table(columns | wide), shard.num_rows

    tables, counts = zip(*ordered_map(read, files, THREADS * files[0].is_remote), strict=True)
    try:
        return pa.concat_tables(tables, promote_options="permissive"), list(counts)
    except pa.ArrowException as error:
        pairs = zip(files, tables, strict=True)
        other = next((file for file, each in pairs if each.schema != tables[0].schema), files[0])
        raise _shards_differ(other, files[0], str(error)) from error


def _all_text(files: FileSet, key: str) -> Iterator[str]:
    for file in files:
        with open_shard(file) as shard:
            if key in shard.schema.names:
                names = shard.read([key]).column(0).unique().to_pylist()
                yield from (name for name in names if isinstance(name, str))


def _check_unlabelled(files: FileSet, counts: list[int], key: str, values: Any) -> None:
    """Labels with nulls are an error, unless the whole split has none."""
    if values.null_count == len(values):
        return
    row = int(np.argmax(values.is_null().to_numpy(zero_copy_only=False)))
    number = int(np.searchsorted(np.cumsum(counts), row, "right"))
    raise DataError(
        Message(
            f"{key!r} is null or empty in row {row - sum(counts[:number])} of {files[number]}.",
            "Give it a label (-1 means none), or leave labels out, as with {}.",
            ONLY_IMAGES,
        )
    )


def _shards_differ(file: File, first: File, problem: str) -> DataError:
    return DataError(f"{file} is unlike {first}: {problem}. Give shards of one dataset.")
