"""`data.map`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from pixfeed._dataset import item_fields
from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._dataset.columns.item import ItemColumn
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.columns.sizes import all_sizes
from pixfeed._dataset.item_fields import ItemField
from pixfeed._dataset.items import Item, Items
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Table, main_image
from pixfeed._image.decoding import Decoding
from pixfeed._image.video.timeline import Timeline
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.spec import Kind, Rows, is_mask_name
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message
from pixfeed._util.lazy import lazy

Function = Callable[[Item], Mapping[str, Any]]
_ADDED_BY_LOADER = "index", "padding"


def mapped(
    table: Table, fn: Function, key: str | None, masks: Collection[str], thread_safe: bool
) -> Table:
    """The table whose rows are what `fn` makes of this one's."""
    if not callable(fn):
        raise TypeError(f"map takes a function of one row, not a {type(fn).__name__}.")
    if not len(table):
        raise ValueError("The dataset has no rows. Select at least one.")
    table.refuse_latents("map", "Call it before encode")
    if any(column.spec.uncropped for column in table.columns.values()):
        raise ValueError('crop="random" leaves the crop to the Loader. Call map before resize.')
    table = _only_shown_rows(table)
    items = _MappedItems(table, fn, key, masks, thread_safe)
    inputs = list(table.columns.values())
    columns: dict[str, Column] = {
        name: ItemColumn(items, name, field.spec, inputs) for name, field in items.fields.items()
    }
    for name in items.same_length:
        columns[name] = _AsLongAs(columns[name], table.columns[main_image(table.columns)])
    pixels = {name: column for name, column in columns.items() if column.spec.is_pixels}
    if pixels and items.bucketed is not None:
        main = main_image(pixels)
        lead = items.bucketed if main in items.same_size else pixels[main]
        for name, column in pixels.items():
            has_size = name == main or {name, main} <= items.same_size
            columns[name] = _InBuckets(column, lead, has_size, items.bucketed)
    classes = table.classes if items.keeps_labels else None
    return table.replace(columns=columns, classes=classes, cached=False)


class _MappedItems(Items):
    call = "map"

    def __init__(
        self, table: Table, fn: Function, key: str | None, masks: Collection[str], thread_safe: bool
    ) -> None:
        self._inputs, self._fn, self._masks = table.columns, fn, masks
        super().__init__(len(next(iter(self._inputs.values()))), key, thread_safe)
        has_image = any(column.spec.is_pixels for column in self._inputs.values())
        self._main = main_image(self._inputs) if has_image else None
        self._names, self._is_view = table.names, bool(table.selection.steps)
        probed = self.probe()
        first = next(iter(probed))
        probed = {row: item for row, item in probed.items() if item.keys() == probed[first].keys()}
        rows = np.array(list(probed), np.int64)
        sizes = [(0, 0)] * len(rows) if self._main is None else self._input_sizes(rows)
        values = {name: [item[name] for item in probed.values()] for name in probed[first]}
        new_sizes = sizes
        if self._main in values:  # the other fields may have its new size
            main_field = self._field(self._main, values[self._main], [sizes], first)
            new_sizes = [size or (0, 0) for size in _sizes(main_field, values[self._main])]
        self.fields = {
            name: self._field(
                name, own, [sizes] if name == self._main else [new_sizes, sizes], first
            )
            for name, own in values.items()
        }
        main = None if self._main is None else self._inputs[self._main]
        self.bucketed = main if main is not None and main.buckets else None
        self.same_size = {  # the fields that stay in the buckets of the input
            name
            for name, field in self.fields.items()
            if self.bucketed is not None and field.axes
            if _sizes(field, values[name]) == sizes
        }
        self.same_length = set()  # the clips that are as long as the input's, whose lengths vary
        if main is not None and main.spec.length_varies:
            for name, field in self.fields.items():
                if _lengths(field, values[name]) == main.lengths(rows).tolist():
                    self.fields[name] = field._replace(spec=field.spec.with_length(None))
                    self.same_length.add(name)
        self.keeps_labels = "label" in self.fields.keys() & self._inputs.keys() and all(
            np.array_equal(item["label"], label)
            for item, label in zip(probed.values(), self._read("label", rows), strict=True)
        )
        self.keep(probed)

    def name(self, row: int) -> str:
        name = str(self._names.read(np.array([row], np.int64))[0])
        return name if self._is_view else f"row {row} ({name})"

    def make(self, rows: Rows) -> Iterator[Item]:
        inputs = zip(*(self._read(name, rows) for name in self._inputs), strict=True)
        for row, values in zip(rows.tolist(), inputs, strict=True):
            result = self.run(row, self._fn, dict(zip(self._inputs, values, strict=True)))
            place = _Place(self, row)
            if not (isinstance(result, Mapping) and result and set(map(type, result)) == {str}):
                raise DataError(
                    f"The function of map returned {item_fields.described(result)} for {place}. "
                    "Return the row: a dict of fields by name."
                )
            yield {
                name: item_fields.snapshot(name, value, self._decoding(name), place)
                for name, value in result.items()
            }

    def conform(self, row: int, item: Item) -> Item:
        place = _Place(self, row)
        item_fields.check_keys(item, self.fields, place)
        item = {n: item_fields.conformed(n, f, item[n], place) for n, f in self.fields.items()}
        for name in self.same_size:
            [size] = self._input_sizes(np.array([row], np.int64))
            if item[name].shape[-3:-1] != size:
                raise DataError(
                    f"The {name!r} of {place} is {item[name].shape}, but in other rows it has the "
                    f"size of the bucket, here {size}. Keep that size, or call map before resize."
                )
        for name in self.same_length:
            [length] = self._inputs[str(self._main)].lengths(np.array([row], np.int64)).tolist()
            if len(item[name]) != length:
                raise DataError(
                    f"The {name!r} of {place} has {len(item[name])} frames, but in other rows it "
                    f"has those of the input, here {length}. Keep them, or call clips before map."
                )
        return item

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._inputs_fingerprint)

    @lazy
    def _inputs_fingerprint(self) -> str:
        return digest(*((name, c.spec.kind, c.fingerprint()) for name, c in self._inputs.items()))

    def _read(self, name: str, rows: Rows) -> Iterator[Any]:
        """Values that the function may write into."""
        column = self._inputs[name]
        if column.spec.is_pixels:
            return (np.array(pixels) for pixels in column.each(rows))
        values = column.read(rows)
        return iter(values.tolist() if values.dtype.hasobject else values)

    def _input_sizes(self, rows: Rows) -> list[tuple[int, int]]:
        return [(h, w) for h, w in self._inputs[str(self._main)].sizes(rows).tolist()]

    def _kind(self, name: str) -> Kind:
        was_mask = name in self._inputs and self._inputs[name].spec.kind == Kind.MASK
        return Kind.MASK if was_mask or is_mask_name(name, self._masks) else Kind.IMAGE

    def _decoding(self, name: str) -> Decoding:
        """A PIL image keeps its channels."""
        return Decoding("ids" if self._kind(name) == Kind.MASK else "native")

    def _field(
        self, name: str, values: list[Any], sizes: list[list[tuple[int, int]]], row: int
    ) -> ItemField:
        if name in _ADDED_BY_LOADER and name not in self._inputs:
            raise ValueError(f"map returned {name!r}, a field that the Loader adds. Rename it.")
        first, given = values[0], self._inputs.get(name)
        must_be_pixels = name == "image" if given is None else given.spec.is_pixels
        is_clip = self._main is not None and len(self._inputs[self._main].spec.shape) == 4
        is_mask = self._kind(name) == Kind.MASK and name != "label"
        found = (item_fields.matching_axes(values, each, is_clip) for each in sizes)
        axes = next(filter(None, found), None)
        if given is not None and not must_be_pixels and np.shape(first) == given.spec.shape:
            axes = None
        elif axes is None and (must_be_pixels or is_mask):
            axes = item_fields.matching_axes(values, sizes[0], is_clip, is_pixels=True)
        if axes:
            kind = Kind.MASK if first.dtype == bool else self._kind(name)
            return item_fields.pixel_field(first, axes, kind)
        if must_be_pixels:
            raise item_fields.no_image(name, first, self.name(row))
        if (field := item_fields.plain_field(values)) is None:
            problem = f"The {name!r} of {self.name(row)} is {item_fields.described(first)}."
            raise DataError(Message(problem, "Return arrays, numbers or text from map."))
        # What a text encoder made stays known to DropCaption.
        return ItemField(given.spec) if given and given.spec[:3] == field.spec[:3] else field


class _Place:
    """A row's name, which is looked up only if a message needs it."""

    def __init__(self, items: Items, row: int) -> None:
        self._items, self._row = items, row

    def __str__(self) -> str:
        return self._items.name(self._row)


class _AsLongAs(WrapperColumn):
    """Clips with the frames of those of `lead`, which are known without running the function."""

    def __init__(self, inner: Column, lead: Column) -> None:
        super().__init__(inner)
        self._lead = lead

    def lengths(self, rows: Rows) -> Rows:
        return self._lead.lengths(rows)

    def timeline(self, row: int) -> Timeline | None:
        return self._lead.timeline(row)


class _InBuckets(WrapperColumn):
    """Follows the buckets of `lead`, or else its sizes. If `has_size`, rows have those sizes.

    If the buckets of the input, `given`, are by length too, so are these.
    """

    def __init__(self, inner: Column, lead: Column, has_size: bool, given: Column) -> None:
        super().__init__(inner)
        self._lead, self._has_size, self._given = lead, has_size, given

    @lazy
    def buckets(self) -> BucketIndex:
        if not self._given.has_length_buckets:
            return all_sizes(self._lead)
        return all_sizes(self._lead).by_length(self._given.lengths(np.arange(len(self))))

    def sizes(self, rows: Rows) -> Sizes:
        if not self._has_size:
            return self.inner.sizes(rows)
        return self.buckets.sizes.take(self.buckets.of_row[rows], 0)


def _sizes(field: ItemField, values: list[Any]) -> list[tuple[int, int] | None]:
    return [field.size(v) if np.ndim(v) == len(field.axes) else None for v in values]


def _lengths(field: ItemField, values: list[Any]) -> list[int] | None:
    if not field.spec.is_clip or any(np.ndim(value) != len(field.axes) for value in values):
        return None
    return [value.shape[field.axes.index("T")] for value in values]


def _only_shown_rows(table: Table) -> Table:
    """The same view of columns without its hidden rows, which the function must never get."""
    if not table.selection.steps:
        return table
    rows, places = np.unique(table.selection.all_rows(), return_inverse=True)
    shown, (names, parts) = Selection(len(rows), (rows,)), (table.origin.names, table.origin.parts)
    return table.replace(
        columns={name: selected(column, shown) for name, column in table.columns.items()},
        origin=table.origin._replace(
            names=names and names.take(rows),
            parts=None if parts is None else rows.searchsorted(parts),
        ),
        selection=Selection(len(places), (places.astype(np.int64),)),
        metadata=table.metadata.selected(shown),
        names=selected(table.names, shown),
    )
