"""The objects of Hugging Face's `datasets` library, which the user has imported already."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.text import TextColumn, several
from pixfeed._dataset.items import Item
from pixfeed._dataset.metadata import Metadata, column_of, packed_values
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.keys import record_fields
from pixfeed._formats.labels import label_column
from pixfeed._formats.rows import UserItems, is_text, numbered_labels, read_rows, request_for
from pixfeed._formats.splits import standard_split
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError, Message


def is_hugging_face(source: object) -> bool:
    datasets = sys.modules.get("datasets")  # a module of the user's may have that name too
    return hasattr(source, "cast_column") and any(
        isinstance(source, getattr(datasets, name, ())) for name in ("Dataset", "DatasetDict")
    )


def read_hugging_face(rows: Any, request: Request) -> Table:
    """Images are read undecoded, and the other columns whole, which touches no image."""
    datasets = sys.modules["datasets"]
    if isinstance(rows, datasets.DatasetDict):
        split, rows = _chosen_split(rows, request)
        key = request.key and f"{request.key}/{split}"  # the splits may be equally long
        request = dataclasses.replace(request, split=None, key=key)
    if rows.format["type"] is not None:  # its items are not what it stores
        return _read_formatted(rows, request)
    request, features = request_for(rows, request), rows.features
    arrays = datasets.Array2D, datasets.Array3D, datasets.Array4D
    pixels = [key for key, each in features.items() if isinstance(each, (datasets.Image, *arrays))]
    texts = [key for key in features if key not in pixels and is_text(_values(rows, key, 1)[0])]
    texts += [key for key, each in features.items() if "string" in str(getattr(each, "dtype", ""))]
    everything = dataclasses.replace(request, fields=None)
    keys = record_fields(features, everything, images=pixels * (len(pixels) == 1), texts=texts)
    lazy = {name: key for name, key in keys.items() if name == "image" or key in pixels}
    items = rows.select_columns(list(lazy.values()))
    for key in (key for key in pixels if isinstance(features[key], datasets.Image)):
        items = items.cast_column(key, datasets.Image(decode=False))
    dtypes = {key: features[key].dtype for key in pixels if isinstance(features[key], arrays)}
    as_named = dataclasses.replace(everything, image=None, label=None, caption=None)
    columns = UserItems(_Renamed(items, lazy, dtypes), as_named, str(lazy)).columns()

    classes = None
    if "label" in keys.keys() - lazy:
        labels, classes = (
            _values(rows, keys["label"]),
            getattr(features[keys["label"]], "names", None),
        )
        if keys["label"] in texts:
            columns["label"], classes = numbered_labels([label or "" for label in labels], request)
        else:
            columns["label"] = _label_column([-1 if each is None else each for each in labels])
    if "caption" in keys:
        cells = (cell or "" for cell in _values(rows, keys["caption"]))
        captions = (cell if isinstance(cell, str) else several(cell) for cell in cells)
        columns["caption"] = TextColumn(Strings.of(captions))
    others = {name: key for name, key in keys.items() if name not in columns}
    metadata = Metadata(partial(_whole_columns, partial(_values, rows), others))
    return Table(columns, Origin(request.source), classes, metadata=metadata)


def _read_formatted(rows: Any, request: Request) -> Table:
    """A format keeps the labels, and so their names. A transform may not."""
    table = read_rows(rows, request)
    names = getattr(rows.features.get(request.label or "label"), "names", None)
    has_names = names and "label" in table.columns and rows.format["type"] != "custom"
    return table.replace(classes=names) if has_names else table


def _chosen_split(splits: Mapping[str, Any], request: Request) -> tuple[str, Any]:
    by_name = {standard_split(str(name)): rows for name, rows in splits.items()}
    if request.split in by_name or (request.split is None and len(by_name) == 1):
        split = request.split or next(iter(by_name))
        return split, by_name[split]
    problem = f"The DatasetDict has the splits {', '.join(by_name)}."
    raise DataError(Message(problem, "Choose one with {split}."))


class _Renamed:
    """The pixels of a Hugging Face dataset, by field. It gives its arrays as lists."""

    def __init__(self, rows: Any, keys: dict[str, str], dtypes: dict[str, str]) -> None:
        self._rows, self._keys, self._dtypes = rows, keys, dtypes

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Item:
        item = self._rows[row]
        item |= {key: np.array(item[key], dtype) for key, dtype in self._dtypes.items()}
        return {name: item[key] for name, key in self._keys.items()}


def _label_column(labels: list[Any]) -> Column:
    values = packed_values(labels)
    if isinstance(values, Strings):
        raise DataError(
            Message("The labels are not numbers of one shape.", "Choose others with {label}.")
        )
    return label_column([values], "The dataset")


def _values(rows: Any, key: str, count: int | None = None) -> list[Any]:
    return list(rows.select_columns([key]).with_format("arrow")[:count][key].to_pylist())


def _whole_columns(read: Callable[[str], list[Any]], keys: dict[str, str]) -> dict[str, Column]:
    return {name: column_of(packed_values(read(key))) for name, key in keys.items()}
