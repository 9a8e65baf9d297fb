"""Makes a Table of named arrays, in any container."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.concatenated import concatenated
from pixfeed._dataset.columns.layout import Layout
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.arrays import choice
from pixfeed._formats.arrays.axes import (
    channel_notes,
    check_not_empty,
    image_axes,
    image_layout,
    matching_axes,
)
from pixfeed._formats.arrays.entries import Entry, NamedArray
from pixfeed._formats.arrays.stored import InMemory, StoredArray
from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.keys import caption_notes, prompt_key, unread_images, unread_key
from pixfeed._formats.labels import check_named, label_column, number_names
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message

_STATISTICS = "mean", "std", "mu", "sigma", "min", "max", "shape"  # of the whole dataset


def read_array(array: NDArray[Any], request: Request) -> Table:
    """Reads an array that the caller already has."""
    stored = InMemory("the array", array.shape, array.dtype, array)
    return read_named(
        [Entry("image", stored)], replace(request, image=None, label=None, caption=None)
    )


def read_named(entries: Sequence[Entry], request: Request) -> Table:
    if not request.is_main and len({entry.key for entry in entries}) == 1:
        request = replace(request, image=None, label=None, caption=None)  # meant for another
    elif not request.is_main:
        request = replace(request, image=choice.choose_plain(entries, request))
    splits = choice.arrays_by_split(entries, request)
    arrays = choice.choose_arrays(splits, request)
    image = choice.choose_image(arrays, request)
    if not request.is_main and _is_plain(image.first, request):
        return _plain_table(image, arrays, splits.values(), request)

    axes = request.axes
    if axes and not request.is_main and len(axes) > len(image.first.shape):
        axes = axes.upper().replace("C", "")  # as for a mask beside NCHW images
    main = _MainImage(image, image_axes(image.first, axes))
    columns = {"image": _pixels(image, main.axes, request.kind_of("image"))}
    classes = None
    if label := choice.choose_label(arrays, image, request):
        if label.first.is_text:
            _check_text_labels(label, main)
            if any(_texts(label.shards)):  # or else the split has no labels, like many test sets
                columns["label"], classes = _named_labels(label, splits.values())
        else:
            columns["label"], classes = _labels(label, main), _classes(arrays, label)

    others = [
        each for each in arrays if not (each in (image, label) or choice.is_never_per_row(each))
    ]
    caption = choice.choose_caption(others, request)
    notes, unwanted = [], {}
    for other in others:
        name = "caption" if other is caption else other.name
        if name in columns or (name == "caption" and other is not caption):
            name = f"stored_{name}"  # such as "image", when image= chose another array
        if not request.wants(name):
            unwanted[name] = other
        elif (column := _field(other, main, request)) is not None:
            columns[name] = column
        elif request.is_main and (note := _left_out(other, request)):
            notes.append(note)

    new_fields: tuple[str, ...] = ()
    texts = {each.name: each for each in others if each.first.is_text}
    if caption is None and (prompt := prompt_key(texts)) and request.wants("caption"):
        if (column := _field(texts[prompt], main, request)) is not None:
            columns["caption"], new_fields = column, ("caption",)
    elif caption is None:
        notes += caption_notes(texts, request)
    if len(columns) == 1 and axes is None and not isinstance(image.first, InMemory):
        notes += channel_notes(image.shards, main.axes)
    origin = Origin(request.source, new_fields=new_fields, warnings=tuple(notes))
    return Table(columns, origin, classes, metadata=Metadata(_Unwanted(unwanted, main, request)))


def _left_out(array: NamedArray, request: Request) -> Message | None:
    """The warning about an array that is no field, unless it is a mere setting."""
    first = array.first
    holds = f"{first.dtype} {first.shape}"
    if not (first.is_numbers or first.is_text):
        return unread_key(array.key, holds)
    if array.words in _STATISTICS or math.prod(first.shape) == 1:
        return None
    if first.is_numbers and len(first.shape) >= 3:
        return None if request.image else unread_images(array.name)
    problem = f"{array.key!r} is left out, as {holds} is not a value for each row."
    return Message(problem, "If that is right, list the others in {fields}.")


class _Unwanted:
    """Makes metadata of the plain arrays that `fields` leaves out. Some must be expanded first."""

    def __init__(self, arrays: dict[str, NamedArray], main: "_MainImage", request: Request) -> None:
        self._arrays, self._main, self._request = arrays, main, replace(request, fields=None)

    def __call__(self) -> dict[str, Column]:
        columns = {}
        for name, array in self._arrays.items():
            with contextlib.suppress(DataError):  # `fields` is how users leave out a faulty array
                if len(array.first.shape) <= 2:
                    columns[name] = _field(array, self._main, self._request)
        return {name: c for name, c in columns.items() if c is not None and not c.spec.is_pixels}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (dict, self())  # stored arrays cannot be pickled, but their columns can


def _is_plain(array: StoredArray, request: Request) -> bool:
    """Whether a source in a dict holds no pixels: embeddings of (N, 77, 768) are not images."""
    if array.axes or len(array.shape) != 3:
        return len(array.shape) in (1, 2) and not array.axes
    if request.image_size is None or request.kind_of(request.field) == Kind.MASK:
        return False
    height, width = request.image_size
    return (
        "N" in (request.axes or "N").upper() and array.shape[1] * width != array.shape[2] * height
    )


def _plain_table(
    array: NamedArray,
    arrays: list[NamedArray],
    splits: Iterable[list[NamedArray]],
    request: Request,
) -> Table:
    """An array of plain values, which a dict of sources joins to its images."""
    column, classes = _plain(array, 0), None
    if request.field == "label" and array.first.is_text:
        column, classes = _named_labels(array, splits)
    elif request.field == "label":
        parts = [shard.values() for shard in array.shards]
        parts = [part.ravel() if part.shape[1:] == (1,) else part for part in parts]
        column, classes = label_column(parts, array.first.name), _classes(arrays, array)
    return Table({request.field: column}, Origin(request.source), classes)


class _MainImage:
    """The axes and row counts of the main image, which every other field must match."""

    def __init__(self, image: NamedArray, axes: str) -> None:
        self.image = image
        self.axes = axes
        self.lengths = [image_layout(each, axes).length(each.shape) for each in image.shards]

    def mismatch(self, other: NamedArray, lengths: list[int], what: str) -> DataError | None:
        """An error if the `lengths` of the shards of `other` differ from those of the image."""
        pairs = list(zip(self.image.shards, self.lengths, other.shards, lengths, strict=False))
        if len(lengths) != len(self.lengths):
            pairs = [(self.image.first, sum(self.lengths), other.first, sum(lengths))]
        for image, count, array, other_count in pairs:
            if count != other_count:
                and_more = " with the other shards" * (len(lengths) != len(self.lengths))
                return DataError(
                    Message(
                        f"{image.name} has {count:,} images{and_more}, but {array.name} has "
                        f"{other_count:,} {what}.",
                        "Use the {} that belong to these images, or leave them out with {fields}.",
                        what,
                    )
                )
        return None

    def check(self, other: NamedArray, lengths: list[int], what: str) -> None:
        if error := self.mismatch(other, lengths, what):
            raise error


def _field(other: NamedArray, main: _MainImage, request: Request) -> Column | None:
    """The column of an array that has a value for each row; None for any other."""
    first, is_mask = other.first, choice.is_mask(other, request)
    if not first.shape or not (first.is_numbers or first.is_text):
        return None
    axes = matching_axes(first, main.image.first, main.axes, is_mask)
    is_time_major = main.axes.startswith("TN") and first.shape[:2] == main.image.first.shape[:2]
    row_axis = int(is_time_major)
    if axes:
        lengths = [image_layout(each, axes).length(each.shape) for each in other.shards]
    else:
        lengths = [(*each.shape, 0, 0)[row_axis] for each in other.shards]
    if error := main.mismatch(other, lengths, "rows"):
        fits_a_shard = len(main.lengths) > 1 and any(map(main.lengths.__contains__, lengths))
        if (is_mask and axes) or fits_a_shard or request.fields is not None:
            raise error
        if axes and request.image is None and choice.has_usual_name(other, request):
            raise DataError(
                Message(
                    f"Both {main.image.first.name} and {first.name} hold images, and they differ "
                    "in number.",
                    "Choose with {image}, or give shards one key to join them.",
                )
            )
        return None
    if axes is None:
        return _plain(other, row_axis)
    kind = Kind.MASK if is_mask or choice.has_label_name(other) else Kind.IMAGE
    return _pixels(other, axes, kind)


def _pixels(array: NamedArray, axes: str, kind: Kind) -> Column:
    return _joined(array, [image_layout(each, axes) for each in array.shards], kind)


def _plain(array: NamedArray, row_axis: int) -> Column:
    if all(each.is_text for each in array.shards):
        return TextColumn(Strings.of(_texts(array.shards)))
    layouts = [Layout.plain(each.shape, row_axis) for each in array.shards]
    return _joined(array, layouts, Kind.PLAIN)


def _joined(array: NamedArray, layouts: Sequence[Layout], kind: Kind) -> Column:
    first, shape = array.first, layouts[0].row_shape
    filled = []
    for shard, layout in zip(array.shards, layouts, strict=True):
        if not shard.is_numbers or not shard.shape:
            raise DataError(f"{shard.name} holds {shard.dtype} {shard.shape}. Give numbers.")
        if (shard.dtype.name, layout.row_shape) != (first.dtype.name, shape):
            raise _shards_differ(first, shard)
        if 0 not in shard.shape:
            filled.append(shard.column(layout, kind))
    if not filled:
        check_not_empty(first)
    return concatenated(filled)


def _labels(label: NamedArray, main: _MainImage) -> Column:
    parts = []
    for shard in label.shards:
        if not shard.is_numbers or len(shard.shape) not in (1, 2):
            raise DataError(
                Message(
                    f"{shard.name} holds {shard.dtype} of shape {shard.shape}, not a number or a "
                    "vector for each row.",
                    "Choose another with {label}, or give {}.",
                    ONLY_IMAGES,
                )
            )
        values = shard.values()
        is_one_row = values.shape[0] == 1 and 1 not in main.lengths
        parts.append(values.ravel() if is_one_row or values.shape[1:] == (1,) else values)
        if parts[-1].shape[1:] != parts[0].shape[1:]:
            raise _shards_differ(label.first, shard)
    main.check(label, [len(part) for part in parts], "labels")
    return label_column(parts, label.first.name)


def _classes(arrays: list[NamedArray], label: NamedArray) -> list[str] | None:
    """The names of numbered labels, on which all shards must agree."""
    if (names := choice.class_names(arrays, label)) is None:
        return None
    classes = names.first.strings()
    for shard in names.shards[1:]:
        if not shard.is_text or shard.strings() != classes:
            raise DataError(
                f"{shard.name} names other classes than {names.first.name}. Open each file by "
                "itself, and join them with pf.concat, which matches classes by name."
            )
    return classes


def _check_text_labels(label: NamedArray, main: _MainImage) -> None:
    for shard in label.shards:
        if not shard.is_text:
            raise _shards_differ(label.first, shard)
    main.check(label, [each.shape[0] for each in label.shards], "labels")


def _named_labels(
    label: NamedArray, splits: Iterable[list[NamedArray]]
) -> tuple[Column, list[str] | None]:
    """Text labels are numbered over all splits, so that the splits agree."""
    for shard in label.shards:
        check_named(shard.strings(), shard.name)
    everywhere = [each for arrays in splits for each in arrays if each.name == label.name]
    others = [shard for each in everywhere for shard in each.shards if shard.is_text]
    numbers, classes = number_names(_texts(label.shards), _texts(others))
    return ArrayColumn(numbers), classes


def _texts(shards: Iterable[StoredArray]) -> Iterable[str]:
    return (text for shard in shards for text in shard.strings())


def _shards_differ(first: StoredArray, other: StoredArray) -> DataError:
    problem = (
        f"The shards differ: {first.name} holds {first.dtype.name} {first.shape}, but {other.name} "
        f"holds {other.dtype.name} {other.shape}. Give only the files that belong together."
    )
    if first.name.endswith(".npy") and len(first.shape) == len(other.shape) == 3:
        for axes, channels in ("HWC", 2), ("CHW", 0):
            if first.dtype == other.dtype and first.shape[channels] == other.shape[channels]:
                return DataError(Message(problem, "If each is one image, give {axes}.", axes=axes))
    return DataError(problem)
