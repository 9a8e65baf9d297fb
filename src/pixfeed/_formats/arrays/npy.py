"""NumPy's .npy files, mapped into memory. Each is an array that is named by its path."""

import ast
import io
import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from pixfeed._dataset.table import Table
from pixfeed._formats.arrays.axes import single_image_axes
from pixfeed._formats.arrays.choice import has_usual_name
from pixfeed._formats.arrays.entries import Entry, NamedArray, in_order, take_split
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.one_a_row import are_rows, read_rows
from pixfeed._formats.arrays.stored import Extent, Mapped
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.compressed import expanded, head
from pixfeed._io.files import File, FileSet
from pixfeed._util.errors import DataError, Message, Option
from pixfeed._util.limits import MAX_AXES

NAME = ".npy files"

HEADER_LIMIT = 10_240  # NumPy refuses longer ones

_SUFFIX = re.compile(r"(?i)\.npy(\.(gz|bz2|xz))?$")
_MOMENTS = re.compile(r"(?:^|/)img-mean-std-\d+\.npy$")
_NUMBER = re.compile(r"[-_. ]*[0-9]+(?![0-9]*k)(-of-[0-9]+)?")  # but not that of "t10k"
_LABEL_WORDS = ("x", "y"), ("X", "y"), ("X", "Y"), ("images?|imgs?|data", "labels")


def recognises(head: bytes, file: File) -> bool:
    return head.startswith(npy_format.MAGIC_PREFIX) and not is_moments(file.name)


def is_moments(name: str) -> bool:
    """Whether this is one of EDM2's latents, which have one file for each row, as images do."""
    return _MOMENTS.search(name) is not None


def read(files: FileSet, request: Request) -> Table:
    arrays = {name: (file, array_in(file)) for name, file in in_order(files, request)}
    found_arrays = {name: array for name, (_, array) in arrays.items()}
    if are_rows(found_arrays, request) and not _have_roles(list(arrays), request):
        return read_rows(found_arrays, request)
    if request.is_main:
        for name, (file, _) in list(arrays.items()):
            labels = next(labels_beside(name, file), None)
            if labels and labels[0] not in arrays and len((found := array_in(labels[1])).shape) < 3:
                arrays[labels[0]] = labels[1], found

    stems = [_SUFFIX.sub("", name) for name in arrays]
    common = [_without_numbers(stem) for stem in stems]
    counts = Counter(common)
    entries = []
    for stem, key, (_, array) in zip(stems, common, arrays.values(), strict=True):
        entries.append(Entry(key if counts[key] > 1 else stem, array, split_mentioned(stem)))
    if _are_listed_shards(entries, request):
        entries = [entry._replace(key="image") for entry in entries]
    _check_numbered_alike(stems, entries, request)
    if request.axes is None:
        _check_not_planes(entries, request)
        _check_not_named_images(entries, request)
    if request.is_main and len(files) == 1 and (names := class_names_beside(files[0])):
        entries.append(Entry("class_names", names, entries[0].split))
    return read_named(entries, request)


def class_names_beside(file: File) -> Mapped | None:
    names = file.beside(file.name.rpartition(".")[0] + "-class_names.npy")
    return array_in(names) if names else None


def array_in(file: File) -> Mapped:
    start = head(file, HEADER_LIMIT)
    return parse(start, str(file), lambda size: Extent.of(expanded(file, size)))


def parse(start: bytes, name: str, locate: Callable[[int], Extent]) -> Mapped:
    """The array whose .npy stream begins with `start`. `locate` is given the expected size."""
    shape, fortran, dtype, header = read_header(start, name)
    size = header + math.prod(shape) * dtype.itemsize
    return Mapped(name, shape, dtype, lambda: locate(size), header, "F" if fortran else "C")


def read_header(start: bytes, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether the order is Fortran's, the dtype, and the header's own size."""
    stream = io.BytesIO(start)
    try:
        if (version := npy_format.read_magic(stream)) == (1, 0):
            shape, fortran, dtype = npy_format.read_array_header_1_0(stream)
        elif version in ((2, 0), (3, 0)):
            shape, fortran, dtype = npy_format.read_array_header_2_0(stream)
            if version == (3, 0):  # it must be UTF-8, with none of Python 2's spellings
                ast.literal_eval(start[12 : stream.tell()].decode())
        else:
            raise ValueError(f"its version, {version[0]}.{version[1]}, is unknown")
        _check_shape(shape, dtype)
    except Exception as error:  # NumPy lets the errors of Python's own parser through
        raise DataError(
            f"The header of {name} is cut off or damaged ({error}). Copy or write it again."
        ) from error
    return shape, fortran, dtype, stream.tell()


def _check_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) > MAX_AXES:
        raise ValueError(f"it has more than {MAX_AXES} axes")
    if not all(type(side) is int and side >= 0 for side in shape):
        raise ValueError(f"its shape is {shape}")
    if dtype.kind in "SU" and not dtype.itemsize:  # any number of rows would fit
        raise ValueError("its text has no width")


def labels_beside(name: str, file: File) -> Iterator[tuple[str, File]]:
    """The files whose names mark them as this one's labels, as y_train.npy for x_train.npy."""
    stem = _SUFFIX.sub("", file.name)
    stems = [re.sub(rf"(?<![a-zA-Z])({old})(?![a-zA-Z])", new, stem) for old, new in _LABEL_WORDS]
    for other in *stems, f"{stem}-labels", f"{stem}_labels":
        if other != stem and (found := file.beside(other + file.name[len(stem) :])):
            yield posixpath.join(posixpath.dirname(name), found.name), found


def _check_not_named_images(entries: list[Entry], request: Request) -> None:
    """To choose one of boat.npy and kite.npy as the image would cut it into rows."""
    arrays = [entry.array for entry in entries]
    ranks = {len(array.shape) for array in arrays}
    if not request.is_main or request.image or request.label or ranks not in ({2}, {3}):
        return
    named = [NamedArray(entry.key, take_split(entry.key, None)[1], []) for entry in entries]
    has_roles = any(has_usual_name(each, request) for each in named)
    choices = ["HW"] if ranks == {2} else single_image_axes(arrays)
    if choices and len({each.name for each in named}) > 1 and not has_roles:
        problem = f"{request.source} has several arrays, such as {arrays[0].name}."
        remedy = "If each is one image, give {}. If they are fields, choose one with {image}."
        options = Message(
            "", " or ".join(["{}"] * len(choices)), *(Option("axes", c) for c in choices)
        )
        raise DataError(Message(problem, remedy, options))


def _have_roles(names: list[str], request: Request) -> bool:
    """Whether the names make several fields of the main source, as image_0 and mask_0 do."""
    keys = {_without_numbers(_SUFFIX.sub("", name)) for name in names}
    arrays = [NamedArray(key, take_split(key, None)[1], []) for key in keys]
    if not request.is_main or len({each.name for each in arrays}) == 1:
        return False
    return bool(request.image) or any(has_usual_name(each, request) for each in arrays)


def _without_numbers(stem: str) -> str:
    parts = (_NUMBER.sub("", part).strip("-_. ") for part in stem.split("/"))
    return "/".join(filter(None, parts)) or "data"


def _check_numbered_alike(stems: list[str], entries: list[Entry], request: Request) -> None:
    """x_0, x_1 and y_0, y_2 may well have equal lengths, but do not belong together."""
    series: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    for stem, entry in zip(stems, entries, strict=True):
        if entry.key != stem and re.search("[0-9]", stem):
            series[entry.split, entry.key].append(stem)
    first_series: dict[tuple[str | None, int], list[str]] = {}
    for (split, _), own in series.items():
        for pair in zip(first_series.setdefault((split, len(own)), own), own, strict=True):
            first, second = ({*map(int, re.findall("[0-9]+", stem))} for stem in pair)
            if first.isdisjoint(second):
                raise DataError(
                    f"The shards of {request.source} are not numbered alike: {pair[0]} would be "
                    f"paired with {pair[1]}. Add the missing ones, or rename them."
                )


def _are_listed_shards(entries: list[Entry], request: Request) -> bool:
    """Files that were picked by a list or a glob are shards, unless their names give them roles."""
    shapes = {entry.array.shape[1:] for entry in entries}
    if request.is_folder or request.image or request.label or len(shapes) > 1:
        return False
    named = (NamedArray(e.key, take_split(e.key, None)[1], []) for e in entries)
    return not any(has_usual_name(each, request) for each in named)


def _check_not_planes(entries: list[Entry], request: Request) -> None:
    """Files of (3, H, W) may hold one colour image each, or three grey ones."""
    shapes = [entry.array.shape for entry in entries if len(entry.array.shape) >= 3]
    keys = Counter(entry.key for entry in entries if len(entry.array.shape) == 3)
    if len(set(shapes)) == 1 and max(keys.values(), default=0) > 1 and shapes[0][0] in (3, 4):
        raise DataError(
            Message(
                f"The shape {shapes[0]} of each file in {request.source} is ambiguous.",
                "Say which it is: {} (one image in each file) or {}.",
                Option("axes", "CHW"),
                Option("axes", "NHW"),
            )
        )
