"""Chooses the split, the main image, the label and the caption among named arrays."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pixfeed._formats.arrays.keys import Entry, Named, take_split
from pixfeed._formats.arrays.stored import Stored
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split
from pixfeed._util.errors import DataError

Table = list[Named]  # the arrays of one split

# The usual names as words, the surest first.
_IMAGE_NAMES = ("images?|imgs?", "x|features|data|pixels|frames", r"(.* )?(images?|imgs?)( .*)?")
_LABEL_NAMES = ("labels?", "y|fine labels?", r"(.* )?labels?", "targets?|class")
_CAPTION_NAMES = ("caption", "captions", "text", "texts")
_CLASS_NAMES = ("label_names", "class_names", "classes", "list_classes")


def split_tables(entries: Iterable[Entry], request: Request) -> dict[str | None, Table]:
    """The arrays of each split that has images. Those outside any split belong to all."""
    entries = [entry._replace(array=_with_known_axes(entry)) for entry in entries]
    tables = _gather(entries, request, splits_in_keys=True)
    usable = {split: table for split, table in tables.items() if _candidates(table, request)}
    if set(usable) <= {None}:  # so "is_train" or "test_rows" is a mere name
        tables = _gather(entries, request, splits_in_keys=False)
        return {s: table for s, table in tables.items() if _candidates(table, request)} or tables
    shared = [each for each in tables.get(None, []) if None not in usable or _names_classes(each)]
    for split, table in usable.items():
        if split is not None:
            table += [each for each in shared if _called(each.name, table) is None]
    return usable


def choose_table(tables: dict[str | None, Table], request: Request) -> Table:
    if not tables:
        raise DataError(f"{request.source} holds no arrays. Give a file that does.")
    if request.split is None and not any(_candidates(each, request) for each in tables.values()):
        return [each for table in tables.values() for each in table]  # the lack is the real fault
    return tables[choose_split(tables, request)]


def choose_image(table: Table, request: Request) -> Named:
    candidates = _candidates(table, request)
    if request.image is not None and not candidates:
        raise _ask(f"has no array {request.image!r}", "image", table, request)
    if len(candidates) == 1 or len(table) == 1:
        return (candidates or table)[0]
    images = [each for each in candidates if not is_mask(each, request)]
    usual = _with_usual_name(images, _IMAGE_NAMES) or images
    if len(usual) != 1:
        problem = "several arrays" if candidates else "no array"
        raise _ask(f"has {problem} in the shape of images", "image", table, request)
    return usual[0]


def choose_label(table: Table, image: Named, request: Request) -> Named | None:
    if request.label is not None:
        if label := _called(request.label, table):
            return label
        raise _ask(f"has no array {request.label!r}", "label", table, request)
    if request.fields is not None and "label" not in request.fields:
        return None
    others = [each for each in table if each is not image and len(each.first.shape) <= 2]
    if image.name == "arr_0":  # np.savez(file, images, labels)
        return _called("arr_1", others)
    group = image.name.rpartition("/")[0]
    beside = [each for each in others if each.name.rpartition("/")[0] == group]
    usual = _with_usual_name(beside, _LABEL_NAMES) or _with_usual_name(others, _LABEL_NAMES)
    if len(usual) > 1:
        raise _ask("has several arrays of labels", "label", usual, request)
    return usual[0] if usual else None


def choose_plain(entries: Iterable[Entry], request: Request) -> str | None:
    """The name of the array that a dict's source gives, if it has a choice and no images."""
    entries = [entry._replace(array=_with_known_axes(entry)) for entry in entries]
    if any(entry.array.axes or len(entry.array.shape) >= 3 for entry in entries):
        return None
    tables = _gather(entries, request, splits_in_keys=True).values()
    arrays = [each for table in tables for each in table if not _names_classes(each)]
    if request.label is not None:
        if _called(request.label, arrays) is None:
            raise _ask(f"has no array {request.label!r}", "label", arrays, request)
        return request.label
    if len({each.name for each in arrays}) == 1:
        return arrays[0].name
    if all(len(table) == 1 for table in tables):
        return None
    usual = {"label": _LABEL_NAMES, "caption": _CAPTION_NAMES}.get(request.field, ())
    fitting = [each for each in arrays if each.is_called(request.field)]
    if len(names := {each.name for each in fitting or _with_usual_name(arrays, usual)}) == 1:
        return names.pop()
    if request.field == "label":
        raise _ask("has several arrays that may be the labels", "label", arrays, request)
    raise DataError(
        f"{request.source} has no array {request.field!r}. Name the field after one of "
        f"{_listed(arrays)}."
    )


def choose_caption(table: Table) -> Named | None:
    texts = [each for each in table if each.first.is_text]
    usual = (each for name in _CAPTION_NAMES for each in texts if each.name.lower() == name)
    return _called("caption", table) or next(usual, None)


def class_names(table: Table, label: Named) -> Named | None:
    """The array that names the classes: "fine_label_names" for "fine_labels", or a usual one."""
    names = [label.name.removesuffix("s") + "_names"]
    if has_label_name(label):
        names += _CLASS_NAMES
    found = (_called(name, table) for name in names)
    return next((each for each in found if each and each.first.is_text and each is not label), None)


def is_mask(array: Named, request: Request) -> bool:
    last = array.name.rpartition("/")[2]
    return any(array.is_called(name) or last in (name, f"{name}s") for name in request.masks)


def has_label_name(array: Named) -> bool:
    return bool(_with_usual_name([array], _LABEL_NAMES[:3]))


def has_usual_name(array: Named, request: Request) -> bool:
    named = _with_usual_name([array], _IMAGE_NAMES + _LABEL_NAMES)
    return bool(named) or is_mask(array, request)


def is_never_per_row(array: Named) -> bool:
    """Whether an array is about the whole set, even if it happens to be as long as that."""
    return _names_classes(array) or array.name == "mean"


def _names_classes(array: Named) -> bool:
    return array.first.is_text and array.name.endswith(_CLASS_NAMES)


def _with_known_axes(entry: Entry) -> Stored:
    """CIFAR and downsampled ImageNet keep square colour planes as flat rows of "data"."""
    array = entry.array
    is_flat = entry.key == "data" and len(array.shape) == 2 and array.dtype == "uint8"
    if is_flat and array.shape[1] in [3 * side**2 for side in (8, 16, 32, 64, 128, 256)]:
        return replace(array, axes="NCHW")
    return array


def _gather(
    entries: Sequence[Entry], request: Request, splits_in_keys: bool
) -> dict[str | None, Table]:
    tables: dict[str | None, dict[str, Named]] = {}
    for key, array, split_of_file in entries:
        split, name = take_split(key, request.split) if splits_in_keys else (None, key)
        table = tables.setdefault(split or split_of_file, {})
        if name in table and table[name].key != key:  # as with "x_val" beside "x_dev"
            name = key
        table.setdefault(name, Named(key, name, [])).shards.append(array)
    return {split: list(table.values()) for split, table in tables.items()}


def _candidates(table: Table, request: Request) -> Table:
    if request.image is not None:
        return [each for each in table if each.is_called(request.image)]
    least = 1 if not request.is_main and len(table) == 1 else min(len(request.axes or "NHW"), 3)
    return [
        each
        for each in table
        if each.first.axes
        or ((each.first.is_numbers or each.first.is_text) and len(each.first.shape) >= least)
    ]


def _called(name: str, table: Table) -> Named | None:
    return next((each for each in table if each.is_called(name)), None)


def _with_usual_name(table: Table, patterns: Sequence[str]) -> Table:
    for pattern in patterns:
        if found := [each for each in table if re.fullmatch(pattern, " ".join(each.words))]:
            return found
    return []


def _ask(problem: str, option: str, table: Table, request: Request) -> DataError:
    return DataError(f"{request.source} {problem}. Choose with {option}= among {_listed(table)}.")


def _listed(table: Table) -> str:
    keys = ", ".join(f"{each.key!r} {each.first.shape}" for each in table[:20])
    return keys + f" and {len(table) - 20:,} more" * (len(table) > 20)
