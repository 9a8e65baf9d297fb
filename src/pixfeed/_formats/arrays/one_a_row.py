"""Array files that hold one row each, as image files do. Their rows have names."""

import dataclasses
import re
from collections.abc import Mapping
from functools import partial

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.concatenated import PartsColumn, concatenated
from pixfeed._dataset.columns.layout import Layout
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.arrays.axes import ambiguous_shape, image_axes, image_layout
from pixfeed._formats.arrays.stored import Extent, Mapped
from pixfeed._formats.format import Request
from pixfeed._formats.labels import number_names
from pixfeed._formats.splits import choose_split, split_mentioned, split_named
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.errors import DataError


def are_rows(arrays: Mapping[str, Mapped], request: Request) -> bool:
    """Whether `axes` says so, or there are about as many files as the images beside them."""
    shapes = [array.shape for array in arrays.values()]
    if _has_own_axes(request, shapes[0]) and len(set(map(len, shapes))) == 1:
        return True
    if request.is_main or request.image_rows is None or len(shapes) < 2:
        return False
    lengths = [shape[0] if shape else 0 for shape in shapes]
    are_shards = sum(lengths) == request.image_rows and set(lengths) != {1}
    return 2 * len(shapes) > request.image_rows and not are_shards


def read_rows(arrays: Mapping[str, Mapped], request: Request) -> Table:
    splits = {name: split_mentioned(name) for name in arrays}
    split = choose_split(splits.values(), request)
    arrays = {name: array for name, array in arrays.items() if splits[name] == split}
    first = next(iter(arrays.values()))
    if not _has_own_axes(request, first.shape) and {a.shape[:1] for a in arrays.values()} == {(1,)}:
        arrays = {name: dataclasses.replace(a, shape=a.shape[1:]) for name, a in arrays.items()}
    axes = _axes(list(arrays.values()), request)
    kind = request.kind_of("image") if axes else Kind.PLAIN
    parts = []
    for array in arrays.values():
        if not array.is_numbers or 0 in array.shape:
            raise DataError(f"{array.name} holds {array.dtype} {array.shape}. Give numbers.")
        plain = Layout(None, array.shape, tuple(range(len(array.shape))))
        parts.append(_FileRow(array, image_layout(array, axes) if axes else plain, kind))
    spec = parts[0].spec
    if axes and any(part.spec.shape != spec.shape for part in parts):
        spec = spec.with_size(None, None)
    for part in parts:
        its = part.spec.with_size(None, None) if spec.varies else part.spec
        if (its.shape, its.dtype) != (spec.shape, spec.dtype):
            raise DataError(
                f"The files differ: {first.name} holds {parts[0].spec.dtype} {parts[0].spec.shape}"
                f", but {part.name(0)} holds {part.spec.dtype} {part.spec.shape}. Save them alike."
            )
    column = PartsColumn(parts, spec, range(len(parts))) if spec.varies else concatenated(parts)
    columns = {"image" if axes else request.field: column}
    origin = Origin(request.source, names=Strings.of(arrays))
    folders = {name: _class_folder(name) for name in splits}
    if not request.is_main or len(set(folders.values())) < 2 or "" in folders.values():
        return Table(columns, origin)
    labels, classes = number_names((folders[name] for name in arrays), folders.values())
    columns["label"] = ArrayColumn(labels)
    return Table(columns, origin._replace(new_fields=("label",)), classes)


def _class_folder(name: str) -> str:
    """The folders of a file, but those of splits and of numbered shards."""
    folders = name.split("/")[:-1]
    return "/".join(f for f in folders if not (split_named(f) or re.fullmatch(r"0\d{3,}", f)))


def _has_own_axes(request: Request, shape: tuple[int, ...]) -> bool:
    return bool(
        request.axes and "N" not in request.axes.upper() and len(request.axes) == len(shape)
    )


def _axes(arrays: list[Mapped], request: Request) -> str | None:
    """None unless they are pixels: a mask, of varying size, or in proportion to the images."""
    first = arrays[0]
    if _has_own_axes(request, first.shape):
        return image_axes(first, request.axes)
    choices = {2: ["HW"], 3: ["HWC", "CHW"]}.get(len(first.shape), [])
    height, width = request.image_size or (1, 1)

    def varies(axes: str, letter: str) -> bool:
        return len({array.shape[axes.index(letter) :][:1] for array in arrays}) > 1

    def fits(axes: str) -> bool:
        if "C" in axes and varies(axes, "C"):
            return False
        rows, columns = first.shape[axes.index("H") :][:2]
        return varies(axes, "W") or rows * width == columns * height

    fitting = [axes for axes in choices if fits(axes)]
    if not fitting and request.kind_of(request.field) == Kind.MASK:
        fitting = choices
    if len(fitting) > 1 and first.shape[0] != first.shape[2]:
        return "HWC" if first.shape[2] < first.shape[0] else "CHW"
    if len(fitting) > 1:
        raise ambiguous_shape(first.shape, first.name, fitting)
    return fitting[0] if fitting else None


class _FileRow(Column):
    """Maps its file anew for each read, since a process may hold only some 65,000 maps."""

    worth_caching = False

    def __init__(self, array: Mapped, layout: Layout, kind: Kind) -> None:
        self.spec = FieldSpec(layout.row_shape, array.dtype.newbyteorder("="), kind)
        self._array = dataclasses.replace(array, locate=partial(_copy, array.locate()))
        self._layout = layout

    def __len__(self) -> int:
        return 1

    def fetch(self, rows: Rows) -> LazyBatch:
        return self._mapped().fetch(rows)

    def name(self, row: int) -> str:
        return self._array.name

    def fingerprint(self) -> str:
        return self._mapped().fingerprint()

    def source_version(self) -> str:
        return self._mapped().source_version()

    def _mapped(self) -> Column:
        return self._array.column(self._layout, self.spec.kind)


def _copy(extent: Extent) -> Extent:
    """A File keeps its map, so each read gets one of its own."""
    return dataclasses.replace(extent, file=dataclasses.replace(extent.file))
