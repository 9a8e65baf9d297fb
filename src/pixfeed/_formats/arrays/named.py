"""Makes a Dataset of named arrays, whatever holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.layout import Layout
from pixfeed._dataset.columns.shards import joined_shards
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.dataset import Dataset
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.arrays import choice
from pixfeed._formats.arrays.axes import (
    check_not_empty,
    image_axes,
    image_layout,
    matching_axes,
)
from pixfeed._formats.arrays.keys import Entry, Named
from pixfeed._formats.arrays.stored import Stored
from pixfeed._formats.format import Request
from pixfeed._formats.labels import check_named, label_column, number_names
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError


def read_named(entries: Sequence[Entry], request: Request) -> Dataset:
    if not request.is_main and len({entry.key for entry in entries}) == 1:
        request = replace(request, image=None, label=None)  # they are meant for another source
    elif not request.is_main:
        request = replace(request, image=choice.choose_plain(entries, request))
    tables = choice.split_tables(entries, request)
    table = choice.choose_table(tables, request)
    image = choice.choose_image(table, request)
    if not request.is_main and _is_plain(image.first, request):
        return _lone(image, table, tables.values(), request)

    axes = request.axes
    if axes and not request.is_main and len(axes) > len(image.first.shape):
        axes = axes.upper().replace("C", "")  # as for a mask beside NCHW images
    rows = _Rows(image, image_axes(image.first, axes))
    columns = {"image": _pixels(image, rows.axes, request.kind_of("image"))}
    classes = None
    if label := choice.choose_label(table, image, request):
        if label.first.is_text:
            _check_words(label, rows)
            if any(_texts(label.shards)):  # or else the split has no labels, like many test sets
                columns["label"], classes = _named_labels(label, tables.values())
        else:
            columns["label"], classes = _labels(label, rows), _classes(table, label)

    others = [
        each for each in table if not (each in (image, label) or choice.is_never_per_row(each))
    ]
    caption = choice.choose_caption(others)
    for other in others:
        name = "caption" if other is caption else other.name
        if name in columns:  # such as "image", when image= chose another array
            name = f"stored_{name}"
        if request.fields is not None and name not in request.fields:
            continue
        if (column := _field(other, rows, request)) is not None:
            columns[name] = column
    return Dataset(Table(columns, Origin(request.source), classes))


def _is_plain(array: Stored, request: Request) -> bool:
    """For a dict's other sources: embeddings of (N, 77, 768) must not be resized as images."""
    if array.axes or len(array.shape) != 3:
        return len(array.shape) in (1, 2) and not array.axes
    if request.image_size is None or request.kind_of(request.field) == "mask":
        return False
    height, width = request.image_size
    return (
        "N" in (request.axes or "N").upper() and array.shape[1] * width != array.shape[2] * height
    )


def _lone(
    array: Named, table: choice.Table, tables: Iterable[choice.Table], request: Request
) -> Dataset:
    """An array of plain values, which a dict of sources joins to its images."""
    column, classes = _plain(array, 0), None
    if request.field == "label" and array.first.is_text:
        column, classes = _named_labels(array, tables)
    elif request.field == "label":
        parts = [shard.values() for shard in array.shards]
        parts = [part.ravel() if part.shape[1:] == (1,) else part for part in parts]
        column, classes = label_column(parts, array.first.name), _classes(table, array)
    return Dataset(Table({request.field: column}, Origin(request.source), classes))


class _Rows:
    """The rows of the main image, which every other field must match."""

    def __init__(self, image: Named, axes: str) -> None:
        self.image = image
        self.axes = axes
        self.lengths = [image_layout(each, axes).length(each.shape) for each in image.shards]

    def mismatch(self, other: Named, lengths: list[int], what: str) -> DataError | None:
        """The error to raise unless the shards of `other`, of these lengths, have our rows."""
        pairs = list(zip(self.image.shards, self.lengths, other.shards, lengths, strict=False))
        if len(lengths) != len(self.lengths):
            pairs = [(self.image.first, sum(self.lengths), other.first, sum(lengths))]
        for image, count, array, its_count in pairs:
            if count != its_count:
                and_more = " with the other shards" * (len(lengths) != len(self.lengths))
                return DataError(
                    f"{image.name} has {count:,} images{and_more}, but {array.name} has "
                    f"{its_count:,} {what}. Use the {what} that belong to these images, or "
                    "leave them out with fields=."
                )
        return None

    def check(self, other: Named, lengths: list[int], what: str) -> None:
        if error := self.mismatch(other, lengths, what):
            raise error


def _field(other: Named, rows: _Rows, request: Request) -> Column | None:
    """The column of an array that has a value for each row; None for any other."""
    first, is_mask = other.first, choice.is_mask(other, request)
    if not first.shape or not (first.is_numbers or first.is_text):
        return None
    axes = matching_axes(first, rows.image.first, rows.axes, is_mask)
    is_time_major = rows.axes.startswith("TN") and first.shape[:2] == rows.image.first.shape[:2]
    row_axis = int(is_time_major)
    if axes:
        lengths = [image_layout(each, axes).length(each.shape) for each in other.shards]
    else:
        lengths = [(*each.shape, 0, 0)[row_axis] for each in other.shards]
    if error := rows.mismatch(other, lengths, "rows"):
        fits_a_shard = len(rows.lengths) > 1 and any(map(rows.lengths.__contains__, lengths))
        if (is_mask and axes) or fits_a_shard or request.fields is not None:
            raise error
        if axes and request.image is None and choice.has_usual_name(other, request):
            raise DataError(
                f"Both {rows.image.first.name} and {first.name} hold images, and they differ in "
                "number. Choose with image=, or give shards one key to join them."
            )
        return None
    if axes is None:
        return _plain(other, row_axis)
    return _pixels(other, axes, "mask" if is_mask or choice.has_label_name(other) else "picture")


def _pixels(array: Named, axes: str, kind: Kind) -> Column:
    return _joined(array, [image_layout(each, axes) for each in array.shards], kind)


def _plain(array: Named, row_axis: int) -> Column:
    if all(each.is_text for each in array.shards):
        return TextColumn(Strings.of(_texts(array.shards)))
    return _joined(array, [Layout.plain(each.shape, row_axis) for each in array.shards], "plain")


def _joined(array: Named, layouts: Sequence[Layout], kind: Kind) -> Column:
    first, shape = array.first, layouts[0].row_shape
    filled = []
    for shard, layout in zip(array.shards, layouts, strict=True):
        if not shard.is_numbers or not shard.shape:
            raise DataError(f"{shard.name} holds {shard.dtype} {shard.shape}. Give numbers.")
        if (shard.dtype.name, layout.row_shape) != (first.dtype.name, shape):
            raise _unlike(first, shard)
        if 0 not in shard.shape:
            filled.append(shard.column(layout, kind))
    if not filled:
        check_not_empty(first)
    return joined_shards(filled)


def _labels(label: Named, rows: _Rows) -> Column:
    parts = []
    for shard in label.shards:
        if not shard.is_numbers or len(shard.shape) not in (1, 2):
            raise DataError(
                f"{shard.name} holds {shard.dtype} of shape {shard.shape}, not a number or a "
                'vector for each row. Choose another with label=, or give fields=["image"].'
            )
        values = shard.values()
        is_one_row = values.shape[0] == 1 and 1 not in rows.lengths
        parts.append(values.ravel() if is_one_row or values.shape[1:] == (1,) else values)
        if parts[-1].shape[1:] != parts[0].shape[1:]:
            raise _unlike(label.first, shard)
    rows.check(label, [len(part) for part in parts], "labels")
    return label_column(parts, label.first.name)


def _classes(table: choice.Table, label: Named) -> list[str] | None:
    """The names of numbered labels, on which all shards must agree."""
    if (names := choice.class_names(table, label)) is None:
        return None
    classes = names.first.strings()
    for shard in names.shards[1:]:
        if not shard.is_text or shard.strings() != classes:
            raise DataError(
                f"{shard.name} names other classes than {names.first.name}. Open each file by "
                "itself, and join them with pf.concat, which matches classes by name."
            )
    return classes


def _check_words(label: Named, rows: _Rows) -> None:
    for shard in label.shards:
        if not shard.is_text:
            raise _unlike(label.first, shard)
    rows.check(label, [each.shape[0] for each in label.shards], "labels")


def _named_labels(label: Named, tables: Iterable[choice.Table]) -> tuple[Column, list[str] | None]:
    """Labels that are words are numbered over all splits, so that these agree."""
    for shard in label.shards:
        check_named(shard.strings(), shard.name)
    everywhere = [each for table in tables for each in table if each.name == label.name]
    others = [shard for each in everywhere for shard in each.shards if shard.is_text]
    numbers, classes = number_names(_texts(label.shards), _texts(others))
    return ArrayColumn(numbers), classes


def _texts(shards: Iterable[Stored]) -> Iterable[str]:
    return (text for shard in shards for text in shard.strings())


def _unlike(first: Stored, other: Stored) -> DataError:
    return DataError(
        f"The shards differ: {first.name} holds {first.dtype.name} {first.shape}, but {other.name} "
        f"holds {other.dtype.name} {other.shape}. Give only the files that belong together."
    )
