"""`pf.open(rows)`: any object that has a length and items."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pixfeed._dataset import item_fields
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.item import ItemBytes, ItemColumn, ItemFileColumn
from pixfeed._dataset.item_fields import ItemField
from pixfeed._dataset.items import Item, Items
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.keys import record_fields
from pixfeed._formats.labels import check_named, number_names
from pixfeed._image.axes import are_valid_axes
from pixfeed._image.decoding import Decoding
from pixfeed._transforms.spec import FLOAT32, FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError, Message, warn

_ADDED_BY_LOADER = "index", "padding"
_READ_AGAIN = 4  # rows; a random flip escapes them once in 16 times
_NOT_PIXELS = "1", "P", "PA", "CMYK", "YCbCr", "HSV"  # modes whose numbers are no grey or RGB


def has_items(source: object) -> bool:
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    is_empty_list = isinstance(source, list | tuple) and not source
    return is_indexed and not (is_empty_list or isinstance(source, str | bytes | Mapping))


def as_stackable(field: str, values: Sequence[Any], request: Request) -> Sequence[Any] | None:
    """A list in a dict of sources, ready to become one array. None if its rows are images that
    cannot, which are then read as items."""
    if not values or field == "caption":
        return values
    if item_fields.is_encoded_image(values[0]):
        return None
    if all(isinstance(value, Image.Image) for value in values):
        if len({(image.size, image.mode) for image in values}) > 1:
            return None
        if request.kind_of(field) == Kind.IMAGE and values[0].mode in _NOT_PIXELS:
            return [item_fields.pixels_of(image, request.decoding) for image in values]
        return values
    shapes = {tuple(getattr(value, "shape", ())) for value in values}
    is_pixels = field == "image" or request.kind_of(field) == Kind.MASK or min(map(len, shapes)) > 2
    return None if len(shapes) > 1 and is_pixels and min(map(len, shapes)) > 1 else values


def is_image_object(value: object) -> bool:
    return isinstance(value, Image.Image) or item_fields.is_encoded_image(value)


def read_rows(rows: Any, request: Request) -> Table:
    request = request_for(rows, request)
    columns = UserItems(rows, request).columns()
    classes = None
    if "label" in columns and columns["label"].spec[:2] == ((), np.dtype(object)):
        texts = columns["label"].read(np.arange(len(rows), dtype=np.int64))
        columns["label"], classes = numbered_labels(texts.tolist(), request)
    elif "label" in columns and getattr(rows, "target_transform", None) is None:
        classes = _torchvision_classes(rows, columns)
    return Table(columns, Origin(request.source), classes)


def request_for(rows: Any, request: Request) -> Request:
    """The request with a name for these rows."""
    source = "a list" if isinstance(rows, list | tuple) else type(rows).__name__
    request = dataclasses.replace(request, source=str(request.key or source))
    if request.split is not None:
        remedy = "Leave {split} out, and give the rows of that split."
        raise DataError(Message(f"{request.source} has no split {request.split!r}.", remedy))
    if not len(rows):
        raise DataError(f"{request.source} has no rows. Give at least one.")
    return request


class UserItems(Items):
    call = "pf.open"

    def __init__(self, rows: Any, request: Request, identity: str = "") -> None:
        super().__init__(len(rows), request.key, request.thread_safe)
        self._rows, self._source, self._request = rows, request.source, request
        self._identity = identity  # whatever else than the key and the request decides the fields
        self._keys: dict[str, str] = {}  # of each field, within an item
        self._images: set[str] = set()  # the fields that were given as PIL images or files
        probed = self.probe()
        self._fields = self._infer(list(probed.values()), next(iter(probed)))
        self._keys = {name: self._keys[name] for name in self._fields}
        self.keep(probed)
        self._warn_if_random(probed)

    def columns(self) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        decoding = self._request.decoding
        for name, field in self._fields.items():
            # The lists in a dict of sources share one key.
            options = digest(self._request.field, self._keys[name], field.axes, self._identity)
            if field.is_encoded:
                files = ItemBytes(self, name, options)
                columns[name] = ItemFileColumn(files, decoding, field.spec.kind)
            else:
                options = digest(options, decoding.mode, decoding.plain_convert)
                columns[name] = ItemColumn(self, name, field.spec, options=options)
        return columns

    def name(self, row: int) -> str:
        return f"row {row} ({self._source}#{row})"

    def make(self, rows: Rows) -> Iterator[Item]:
        for row in rows.tolist():
            item = self.run(row, self._fetch, row)
            if isinstance(item, DataError):
                raise item
            yield item

    def conform(self, row: int, item: Item) -> Item:
        place = self.name(row)
        for key in (key for name, key in self._keys.items() if name not in item):
            raise DataError(f"{place} has no {key!r}, which other rows have. Give it to every row.")
        return {
            name: item_fields.conformed(name, field, self._value(name, field, item, place), place)
            for name, field in self._fields.items()
        }

    def _fetch(self, row: int) -> Item | DataError:
        """It takes the snapshots under the lock too, since a PIL image may read a shared file."""
        given = self._rows[row]
        try:
            item = _as_dict(given, self.name(row))
            self._keys = self._keys or self._choose_keys(item, row)
            values = {name: item[key] for name, key in self._keys.items() if key in item}
            self._images.update(n for n, v in values.items() if isinstance(v, Image.Image))
            return {
                name: item_fields.snapshot(
                    name, _unwrapped(v), self._decoding(name), self.name(row)
                )
                for name, v in values.items()
            }
        except DataError as error:  # it is not the user's code that failed
            return error

    def _warn_if_random(self, probed: dict[int, Item]) -> None:
        """A dataset that was written for a DataLoader often still has its augmentation."""
        for row in list(probed)[:_READ_AGAIN]:
            try:
                [again] = self.make(np.array([row], np.int64))
            except DataError:  # reported if it recurs
                continue
            for name in self._fields:
                if not _is_same(probed[row].get(name), again.get(name)):
                    warn(
                        f"Read twice, {self.name(row)} gave two different values of {name!r}. "
                        "Runs will not repeat, and a cache would keep one draw for good. Move the "
                        "random work to the Loader's transforms, as with pf.PerSample."
                    )
                    return

    def _choose_keys(self, item: Mapping[str, Any], row: int) -> dict[str, str]:
        names = [key for key in item if isinstance(key, str) and key not in _ADDED_BY_LOADER]
        images = [key for key in names if is_image_object(_unwrapped(item[key]))]
        images = images or [key for key in names if len(getattr(item[key], "shape", ())) > 1]
        if names == ["image"] and not (images or isinstance(item["image"], bytes | list)):
            raise item_fields.no_image("image", item["image"], self.name(row))
        texts = [key for key in names if is_text(item[key])]
        return record_fields(names, self._request, images=images * (len(images) == 1), texts=texts)

    def _decoding(self, name: str) -> Decoding:
        decoding, is_mask = self._request.decoding, self._request.kind_of(name) == Kind.MASK
        return dataclasses.replace(decoding, mode="ids") if is_mask else decoding

    def _value(self, name: str, field: ItemField, item: Item, place: str) -> Any:
        value = item[name]
        if field.axes and isinstance(value, bytes):
            return item_fields.decoded(name, value, self._decoding(name), place)
        is_label = (
            name == "label" and not field.spec.is_pixels and isinstance(value, np.ndarray | int)
        )
        if is_label and np.can_cast(np.asarray(value).dtype, field.spec.dtype, "same_kind"):
            return np.asarray(value, field.spec.dtype)
        return value

    def _infer(self, items: list[Item], row: int) -> dict[str, ItemField]:
        fields: dict[str, ItemField] = {}
        if "image" in self._keys:
            fields["image"] = main = self._main_field([item.get("image") for item in items], row)
            sized = [(item, size) for item in items if (size := self._size(main, item))]
        else:
            sized = [(item, (0, 0)) for item in items]
        is_clip = "image" in fields and len(fields["image"].spec.shape) == 4
        for name in (name for name in self._keys if name != "image"):
            pairs = [(item[name], size) for item, size in sized if name in item]
            values, sizes = [v for v, _ in pairs] or [None], [s for _, s in pairs] or [(0, 0)]
            if (field := self._other_field(name, values, sizes, is_clip)) is not None:
                fields[name] = field
                continue
            problem = f"The {name!r} of {self.name(row)} is {item_fields.described(values[0])}"
            if self._request.fields is not None:
                raise DataError(Message(f"{problem}.", "Give arrays, images, numbers or text."))
            remedy = "Name the fields to keep with {fields}."
            warn(Message(f"{problem}, which no batch can hold, so it is left out.", remedy))
        return fields

    def _main_field(self, values: list[Any], row: int) -> ItemField:
        kind = self._request.kind_of("image")
        if (first := next(filter(item_fields.is_grid, values), None)) is None:
            if not any(isinstance(value, bytes) for value in values):
                raise item_fields.no_image("image", values[0], self.name(row))
            return _encoded_field(kind)
        if "image" in self._images:
            return item_fields.pixel_field(first, "HWC", kind)
        if (asked := self._request.axes) is not None:
            axes = asked.upper().replace("N", "")
            if not are_valid_axes(axes) or len(axes) != first.ndim:
                remedy = "{axes} needs one of T, H, W and C for each axis of an item: {}."
                raise ValueError(Message("", remedy, first.shape, axes=asked))
            return item_fields.pixel_field(first, axes, kind)
        layouts = set(item_fields.layouts_with_few_channels(first.shape))
        for value in (v for v in values if item_fields.is_grid(v) and v.ndim == first.ndim):
            layouts = layouts & set(item_fields.layouts_with_few_channels(value.shape)) or layouts
        if len(layouts) != 1:
            problem = f"The shape {first.shape} of {self.name(row)} is ambiguous."
            axes = "THWC"[-first.ndim :]
            raise DataError(Message(problem, "Say which it is, as with {axes}.", axes=axes))
        return item_fields.pixel_field(first, layouts.pop(), kind)

    def _size(self, main: ItemField, item: Item) -> tuple[int, int] | None:
        """Of the main image, if it can be read."""
        try:
            value = item.get("image")
            if isinstance(value, bytes):
                pixels = item_fields.decoded("", value, self._decoding("image"), "")
                return pixels.shape[0], pixels.shape[1]
        except BadRowError:
            return None
        is_alike = item_fields.is_grid(value) and np.asarray(value).ndim == len(main.axes)
        return main.size(np.asarray(value)) if is_alike else None

    def _other_field(
        self, name: str, values: list[Any], sizes: list[tuple[int, int]], is_clip: bool
    ) -> ItemField | None:
        first, kind = values[0], self._request.kind_of(name)
        if any(map(item_fields.is_encoded_image, values)):
            return _encoded_field(kind)
        is_mask = kind == Kind.MASK and name != "label"
        axes = item_fields.matching_axes(values, sizes, is_clip, is_mask)
        if item_fields.is_grid(first) and name in self._images:
            axes = "HWC"
        if axes:
            return item_fields.pixel_field(first, axes, Kind.MASK if first.dtype == bool else kind)
        if (field := item_fields.plain_field(values)) is None:
            return None
        shape, dtype = field.spec[:2]
        if name == "caption" and dtype.hasobject:  # a row may have several
            shape = ()
        elif name == "label" and not dtype.hasobject:
            dtype = FLOAT32 if shape or dtype.kind == "f" else np.dtype(np.int64)
        return ItemField(FieldSpec(shape, dtype))


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, bytes | str):
        return bool(one == other)
    one, other = np.asarray(one), np.asarray(other)
    return bool(one.dtype.hasobject or one.tobytes() == other.tobytes())


def _encoded_field(kind: Kind) -> ItemField:
    """Its column finds the channels and the dtype."""
    return ItemField(FieldSpec((None, None, None), np.dtype(np.uint8), kind), is_encoded=True)


def _as_dict(item: Any, place: str) -> Mapping[str, Any]:
    if isinstance(item, Mapping) and not _is_stored_file(item):
        return item
    is_record = isinstance(item, list) and item and not isinstance(item[0], list | int | float)
    if not (isinstance(item, tuple) or is_record):
        return {"image": item}
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if len(item) not in (1, 2):
        raise DataError(
            f"The item of {place} has {len(item)} values. Give (image, label), or a dict that "
            "names them."
        )
    has_captions = is_text(item[-1]) and not isinstance(item[-1], str)
    return dict(zip(("image", "caption" if has_captions else "label"), item, strict=False))


def is_text(value: object) -> bool:
    texts = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(text, str) for text in texts)


def _is_stored_file(value: object) -> bool:
    """Whether it is how Hugging Face gives an image that it has not decoded."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _unwrapped(value: Any) -> Any:
    if not _is_stored_file(value):
        return value
    is_linked = value["bytes"] is None and value["path"]
    return Path(value["path"]).read_bytes() if is_linked else value["bytes"]


def numbered_labels(texts: list[str], request: Request) -> tuple[Column, list[str] | None]:
    check_named(texts, f"the labels of {request.source}")
    numbers, classes = number_names(texts)
    return ArrayColumn(numbers), classes


def _torchvision_classes(rows: Any, columns: dict[str, Column]) -> list[str] | None:
    """The names in `classes`. Where `targets` are surely the labels, they become the column."""
    classes, targets = getattr(rows, "classes", None), getattr(rows, "targets", None)
    if columns["label"].spec[:2] != ((), np.dtype(np.int64)):
        return None
    module = getattr(rows.__getitem__, "__module__", "") or ""
    if module.startswith("torchvision.datasets."):
        if hasattr(rows, "samples"):  # ImageFolder reads these, and users edit them to relabel
            targets = [sample[-1] for sample in rows.samples]
        if targets is not None and np.shape(targets) == (len(rows),):
            columns["label"] = ArrayColumn(np.asarray(targets).astype(np.int64))
    return list(classes) if isinstance(classes, list | tuple) and is_text(classes) else None
