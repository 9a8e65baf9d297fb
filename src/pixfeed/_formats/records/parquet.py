"""Parquet files of images, as Hugging Face's `datasets` writes them."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.text import BETWEEN, TextColumn
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.images.samples import has_image_suffix, is_image
from pixfeed._formats.keys import RECORD_NAMES, record_fields
from pixfeed._formats.labels import label_column, number_names
from pixfeed._formats.records.shards import choose_shards
from pixfeed._io.files import File, FileSet
from pixfeed._io.packed import Strings
from pixfeed._io.parquet import ParquetImages, arrow, binary_spans, open_parquet
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message

NAME = "Parquet files"


def recognises(head: bytes, file: File) -> bool:
    return head.startswith(b"PAR1")


def read(files: FileSet, request: Request) -> Table:
    files, other_splits = choose_shards(files, request)
    with open_parquet(files[0]) as first:
        schema = first.schema_arrow
    types, classes = {field.name: field.type for field in schema}, _class_names(schema)
    images = [key for key, kind in types.items() if _holds_images(key, kind, files[0], request)]
    keys = record_fields(
        types,
        request,
        images=images if len(images) == 1 else (),
        labels=list(classes) if len(classes) == 1 else (),
        texts=[key for key, kind in types.items() if _is_text(kind) or _is_text_list(kind)],
    )
    if "image" in keys and keys["image"] not in images:
        raise DataError(
            Message(
                f"{keys['image']!r} in {request.source} holds {types[keys['image']]}, not encoded "
                "images.",
                "Give {image} a column that does: {}.",
                ", ".join(map(repr, images)) or "none",
            )
        )
    plain = [key for key in keys.values() if key not in images and _is_simple(types[key])]
    plain += [
        key for field, key in keys.items() if field == "caption" and _is_text_list(types[key])
    ]
    lacks_label = "label" not in keys and request.fields is None
    absent = [key for key in RECORD_NAMES["label"] if lacks_label and key not in types]
    table, counts = _read_columns(files, plain, absent)
    if not sum(counts):
        raise DataError(f"{request.source} has no rows. Give files that are not empty.")

    columns: dict[str, Column] = {}
    names = classes.get(keys.get("label", ""))
    for field, key in keys.items():
        if key in images:
            members = ParquetImages(files, key)
            columns[field] = ImageFileColumn(members, request.decoding, request.kind_of(field))
            continue
        values = table.column(key).combine_chunks() if key in plain else None
        if values is not None and field == "label" and _is_text(values.type):
            compute = arrow().compute
            values = compute.if_else(compute.equal(values, ""), None, values)  # names no class
        if values is not None and field == "label" and values.null_count:
            if values.null_count == len(values):  # an unlabelled split
                continue
            raise _no_label(files, counts, key, values)
        if values is not None and _is_text(values.type) and field == "label":
            labels, names = number_names(_text(values), _all_text(other_splits, key))
            columns[field] = ArrayColumn(labels)
        elif values is not None and _is_text(values.type):
            columns[field] = TextColumn(_text(values))
        elif values is not None and _is_text_list(values.type):
            columns[field] = TextColumn(_text_lists(values))
        elif values is not None and (numbers := _numbers(values)) is not None:
            columns[field] = _number_column(numbers, field, request)
        elif request.requires(field):
            raise DataError(
                Message(
                    f"{key!r} in {request.source} holds {types[key]} with nulls, of differing "
                    "lengths or of no use as a field.",
                    "Leave it out, as with {}.",
                    ONLY_IMAGES,
                )
            )
    if not columns:
        raise DataError(f"{request.source} has no column that can be a field. Check the path.")
    return Table(columns, Origin(request.source), names if "label" in columns else None)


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


def _holds_images(key: str, kind: Any, file: File, request: Request) -> bool:
    """Audio and other files are stored in the same way, so the first values decide."""
    types = arrow().types
    is_struct = types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}
    content = kind.field("bytes").type if is_struct else kind
    is_linked = is_struct and types.is_null(content) and _is_text(kind.field("path").type)
    if not (is_linked or types.is_binary(content) or types.is_large_binary(content)):
        return False
    if key in (request.image, *RECORD_NAMES["image"]):
        return True
    with open_parquet(file) as parquet:
        batch = next(parquet.iter_batches(16, columns=[key]), None)
        values = [value for value in batch.column(0).to_pylist() if value] if batch else []
    cells = [value if is_struct else {"bytes": value} for value in values]
    return (is_struct and not cells) or any(
        is_image(cell["bytes"]) if cell["bytes"] else has_image_suffix(str(cell.get("path")))
        for cell in cells
    )


def _is_text(kind: Any) -> bool:
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_text_list(kind: Any) -> bool:
    return _is_list(kind) and _is_text(kind.value_type)


def _is_simple(kind: Any) -> bool:
    if _is_text(kind):
        return True
    kind, types = getattr(kind, "storage_type", kind), arrow().types
    while _is_list(kind):
        kind = kind.value_type
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def _read_columns(files: FileSet, keys: list[str], absent: list[str]) -> tuple[Any, list[int]]:
    """These columns of all shards, and each shard's count of rows. None may have `absent` ones."""
    pa, tables, counts, classes = arrow(), [], [], None
    for file in files:
        with open_parquet(file) as parquet:
            schema = parquet.schema_arrow
            classes = _class_names(schema) if classes is None else classes
            if extra := [key for key in absent if key in schema.names]:
                raise _shards_differ(file, files[0], f"it has the column {extra[0]!r}")
            for key in keys:
                if key not in schema.names:
                    raise _shards_differ(file, files[0], f"it has no column {key!r}")
                if _class_names(schema).get(key) not in (None, classes.get(key)):
                    raise _shards_differ(file, files[0], f"it has other class names for {key!r}")
            table = parquet.read(keys, use_threads=False)
            counts.append(parquet.metadata.num_rows)
            columns = {key: table.column(key) for key in keys}
            wide = {k: c.cast(pa.large_string()) for k, c in columns.items() if _is_text(c.type)}
            lists = pa.large_list(pa.large_string())
            wide |= {k: c.cast(lists) for k, c in columns.items() if _is_text_list(c.type)}
            tables.append(pa.table(columns | wide))
    try:
        return pa.concat_tables(tables, promote_options="permissive"), counts
    except pa.ArrowException as error:
        pairs = zip(files, tables, strict=True)
        other = next((file for file, each in pairs if each.schema != tables[0].schema), files[0])
        raise _shards_differ(other, files[0], str(error)) from error


def _text(values: Any) -> Strings:
    spans = binary_spans(values)
    return Strings(spans.buffer, np.concatenate([[0], spans.stops]))


def _text_lists(values: Any) -> Strings:
    pa = arrow()
    lists = values.cast(pa.large_list(pa.large_binary()))
    # A null among a row's captions would make all of them null.
    lists = pa.LargeListArray.from_arrays(lists.offsets, lists.values.fill_null(b""))
    return _text(pa.compute.binary_join(lists, pa.scalar(BETWEEN, pa.large_binary())))


def _all_text(files: FileSet, key: str) -> Iterator[str]:
    for file in files:
        with open_parquet(file) as parquet:
            if key in parquet.schema_arrow.names:
                names = parquet.read([key], use_threads=False).column(0).unique().to_pylist()
                yield from (name for name in names if isinstance(name, str))


def _numbers(values: Any) -> NDArray[Any] | None:
    """The column as an array, unless it is ragged or has nulls that no NaN can stand for."""
    values, shape = getattr(values, "storage", values), [len(values)]
    while _is_list(values.type):
        lengths = arrow().compute.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        values, shape = values.flatten(), [*shape, lengths[0]]
    if values.null_count and not arrow().types.is_floating(values.type):
        return None
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _number_column(numbers: NDArray[Any], field: str, request: Request) -> Column:
    if request.kind_of(field) == Kind.MASK and numbers.ndim in (3, 4):
        return ArrayColumn(numbers.reshape(*numbers.shape[:3], -1), Kind.MASK)
    return label_column([numbers], request.source) if field == "label" else ArrayColumn(numbers)


def _no_label(files: FileSet, counts: list[int], key: str, values: Any) -> DataError:
    row = int(np.argmax(values.is_null().to_numpy(zero_copy_only=False)))
    number = int(np.searchsorted(np.cumsum(counts), row, "right"))
    return DataError(
        Message(
            f"{key!r} is null or empty in row {row - sum(counts[:number])} of {files[number]}.",
            "Give it a label (-1 means none), or leave labels out, as with {}.",
            ONLY_IMAGES,
        )
    )


def _shards_differ(file: File, first: File, problem: str) -> DataError:
    return DataError(f"{file} is unlike {first}: {problem}. Give shards of one dataset.")
