"""Sorts named arrays into splits, and finds those that can be the image, label or caption."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pixfeed._formats.arrays.entries import Entry, NamedArray, take_split
from pixfeed._formats.arrays.stored import StoredArray
from pixfeed._formats.format import Request
from pixfeed._formats.keys import (
    ARRAY_NAMES,
    choice_needed,
    key_called,
    listed,
    requested_key,
    usual_keys,
)
from pixfeed._formats.splits import choose_split
from pixfeed._util.errors import DataError

_CLASS_NAMES = ("label_names", "class_names", "classes", "list_classes")


def arrays_by_split(
    entries: Iterable[Entry], request: Request
) -> dict[str | None, list[NamedArray]]:
    """The arrays of each split that has images. Those outside any split belong to all."""
    entries = [entry._replace(array=_with_known_axes(entry)) for entry in entries]
    splits = _gather(entries, request, splits_in_keys=True)
    usable = {split: arrays for split, arrays in splits.items() if _candidates(arrays, request)}
    if set(usable) <= {None}:  # so "is_train" or "test_rows" names no split
        splits = _gather(entries, request, splits_in_keys=False)
        return {s: arrays for s, arrays in splits.items() if _candidates(arrays, request)} or splits
    shared = [each for each in splits.get(None, []) if None not in usable or _names_classes(each)]
    for split, arrays in usable.items():
        if split is not None:
            arrays += [each for each in shared if key_called(each.name, arrays) is None]
    return usable


def choose_arrays(splits: dict[str | None, list[NamedArray]], request: Request) -> list[NamedArray]:
    if not splits:
        raise DataError(f"{request.source} holds no arrays. Give a file that does.")
    if request.split is None and not any(_candidates(each, request) for each in splits.values()):
        # No split has images, which is the error to report.
        return [each for arrays in splits.values() for each in arrays]
    return splits[choose_split(splits, request)]


def choose_image(arrays: list[NamedArray], request: Request) -> NamedArray:
    requested_key("image", arrays, request)  # it must exist
    candidates = _candidates(arrays, request)
    if len(candidates) == 1 or len(arrays) == 1:
        return (candidates or arrays)[0]
    images = [each for each in candidates if not is_mask(each, request)]
    usual = _usual(images, ARRAY_NAMES["image"]) or images
    if len(usual) != 1:
        problem = "several arrays" if candidates else "no array"
        raise choice_needed(f"has {problem} in the shape of images", "image", arrays, request)
    return usual[0]


def choose_label(
    arrays: list[NamedArray], image: NamedArray, request: Request
) -> NamedArray | None:
    if label := requested_key("label", arrays, request):
        return label
    if not request.wants("label"):
        return None
    others = [each for each in arrays if each is not image and len(each.first.shape) <= 2]
    if image.name == "arr_0":  # np.savez(file, images, labels)
        return key_called("arr_1", others)
    group = image.name.rpartition("/")[0]
    beside = [each for each in others if each.name.rpartition("/")[0] == group]
    usual = _usual(beside, ARRAY_NAMES["label"]) or _usual(others, ARRAY_NAMES["label"])
    if len(usual) > 1:
        raise choice_needed("has several arrays of labels", "label", usual, request)
    return usual[0] if usual else None


def choose_plain(entries: Iterable[Entry], request: Request) -> str | None:
    """The array to take from a source in a dict, if the source has several and no images."""
    entries = [entry._replace(array=_with_known_axes(entry)) for entry in entries]
    if any(entry.array.axes or len(entry.array.shape) >= 3 for entry in entries):
        return None
    splits = _gather(entries, request, splits_in_keys=True).values()
    arrays = [each for split in splits for each in split if not _names_classes(each)]
    if requested_key("label", arrays, request):
        return request.label
    if len({each.name for each in arrays}) == 1:
        return arrays[0].name
    if all(len(split) == 1 for split in splits):
        return None
    usual = ARRAY_NAMES.get(request.field, ())
    fitting = [each for each in arrays if each.is_called(request.field)]
    if len(names := {each.name for each in fitting or _usual(arrays, usual)}) == 1:
        return names.pop()
    if request.field == "label":
        raise choice_needed("has several arrays that may be the labels", "label", arrays, request)
    raise DataError(
        f"{request.source} has no array {request.field!r}. Name the field after one of "
        f"{listed(arrays)}."
    )


def choose_caption(arrays: list[NamedArray], request: Request) -> NamedArray | None:
    texts = [each for each in arrays if each.first.is_text]
    if caption := requested_key("caption", texts, request):
        return caption
    usual = usual_keys(texts, ARRAY_NAMES["caption"], lambda each: each.name.lower())
    return key_called("caption", arrays) or next(iter(usual), None)


def class_names(arrays: list[NamedArray], label: NamedArray) -> NamedArray | None:
    """The array that names the classes: "fine_label_names" for "fine_labels", or a usual one."""
    names = [label.name.removesuffix("s") + "_names"]
    if has_label_name(label):
        names += _CLASS_NAMES
    found = (key_called(name, arrays) for name in names)
    return next((each for each in found if each and each.first.is_text and each is not label), None)


def is_mask(array: NamedArray, request: Request) -> bool:
    last = array.name.rpartition("/")[2]
    return any(array.is_called(name) or last in (name, f"{name}s") for name in request.masks)


def has_label_name(array: NamedArray) -> bool:
    """Here "target" and "class" do not count, as they also name other things."""
    return bool(_usual([array], ARRAY_NAMES["label"][:-1]))


def has_usual_name(array: NamedArray, request: Request) -> bool:
    named = _usual([array], ARRAY_NAMES["image"] + ARRAY_NAMES["label"])
    return bool(named) or is_mask(array, request)


def is_never_per_row(array: NamedArray) -> bool:
    """Whether an array describes the whole dataset, even if it has one entry for each row."""
    return _names_classes(array) or array.name == "mean"


def _names_classes(array: NamedArray) -> bool:
    return array.first.is_text and array.name.endswith(_CLASS_NAMES)


def _with_known_axes(entry: Entry) -> StoredArray:
    """CIFAR and downsampled ImageNet keep square colour planes as flat rows of "data"."""
    array = entry.array
    is_flat = entry.key == "data" and len(array.shape) == 2 and array.dtype == "uint8"
    if is_flat and array.shape[1] in [3 * side**2 for side in (8, 16, 32, 64, 128, 256)]:
        return replace(array, axes="NCHW")
    return array


def _gather(
    entries: Sequence[Entry], request: Request, splits_in_keys: bool
) -> dict[str | None, list[NamedArray]]:
    splits: dict[str | None, dict[str, NamedArray]] = {}
    for key, array, split_of_file in entries:
        split, name = take_split(key, request.split) if splits_in_keys else (None, key)
        arrays = splits.setdefault(split or split_of_file, {})
        if name in arrays and arrays[name].key != key:  # as with "x_val" beside "x_dev"
            name = key
        arrays.setdefault(name, NamedArray(key, name, [])).shards.append(array)
    return {split: list(arrays.values()) for split, arrays in splits.items()}


def _candidates(arrays: list[NamedArray], request: Request) -> list[NamedArray]:
    """The arrays that may be the main image."""
    if request.image is not None:
        return [each for each in arrays if each.is_called(request.image)]
    min_axes = 1 if not request.is_main and len(arrays) == 1 else min(len(request.axes or "NHW"), 3)
    return [
        each
        for each in arrays
        if each.first.axes
        or ((each.first.is_numbers or each.first.is_text) and len(each.first.shape) >= min_axes)
    ]


def _usual(arrays: Sequence[NamedArray], patterns: Sequence[str]) -> list[NamedArray]:
    return usual_keys(arrays, patterns, lambda each: each.words)
