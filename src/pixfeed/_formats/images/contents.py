"""Works out the splits, rows, labels and captions of image files in a folder or archive."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.format import Request
from pixfeed._formats.images.annotations import Annotations, read_annotations
from pixfeed._formats.images.captions import stored_caption
from pixfeed._formats.images.classes import name_classes, nested_splits, take_splits
from pixfeed._formats.images.labels import Label, check_decimal_points, number_labels, parse_label
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.text import fold_path
from pixfeed._formats.labels import number_names
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError

_STYLEGAN_FOLDER = re.compile(r"\d{5}")
_ROLES = re.compile(r"(?i)(jpeg)?images?|imgs?|annotations|labels|gt|gtfine|ground_?truth")


@dataclass
class Split:
    """The rows of one split. A field's entry in `problems` is raised only if it is wanted."""

    rows: list[int]
    images: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # numbers of members
    labels: NDArray[Any] | None = None
    captions: Strings | None = None
    problems: dict[str, str] = field(default_factory=dict)


@dataclass
class Contents:
    splits: dict[str | None, Split]
    classes: list[str] | None
    unused: int  # files that are not data


def wants_annotations(request: Request) -> bool:
    return request.wants("label") or request.wants("caption")


def find_contents(samples: Samples, request: Request, outer: Sequence[str | None] = ()) -> Contents:
    """`outer` gives each member the split that its archive's name stands for."""
    splits, classes = _find_splits(samples, outer)
    for name, files in samples.images.items():
        numbers = np.array(files, np.int64)
        for split in splits.values():
            if (lacking := numbers[split.rows] < 0).any():
                image = samples.name(split.rows[lacking.argmax()])
                split.problems[name] = f"{image} has no {name} beside it. Add one."
            else:
                split.images[name] = numbers[split.rows]
    if not wants_annotations(request):
        return Contents(splits, None, len(samples.others))
    annotations = read_annotations(samples, request)
    for split in splits.values():
        if (texts := _annotated("caption", split, samples, annotations)) is not None:
            split.captions = Strings.of(map(stored_caption, texts))
    if request.label not in (None, "label"):
        classes = {}  # folders cannot replace the column that was asked for
    names = _number_labels(list(splits.values()), samples, annotations, classes)
    if names is None and request.label in (None, "label"):
        names = annotations.classes
    return Contents(splits, names, len(samples.others) - len(annotations.used))


def _find_splits(
    samples: Samples, outer: Sequence[str | None]
) -> tuple[dict[str | None, Split], dict[int, str | None]]:
    """The splits, and the class folder of each row whose split has class folders."""
    names = list(samples.members.names)
    groups: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for row, file in enumerate(samples.images["image"]):
        groups[outer[file] if outer else None, names[file].rpartition("/")[0]].append(row)
    given = {(split, path): (split, tuple(filter(None, path.split("/")))) for split, path in groups}
    moved = take_splits(set(given.values()))
    places = {group: moved[place] for group, place in given.items()}
    named = name_classes(set(places.values()))
    splits: dict[str | None, Split] = {}
    classes: dict[int, str | None] = {}
    for group, rows in groups.items():
        splits.setdefault(places[group][0], Split([])).rows += rows
        if places[group] in named:
            classes |= dict.fromkeys(rows, named[places[group]])
    for name, each in splits.items():
        each.rows.sort()
        if nested := nested_splits({folder for split, folder in places.values() if split == name}):
            first, second = map("/".join, nested)
            each.problems["label"] = (
                f"{first} and {second} look like splits, but other images lie outside them, so "
                f"{samples.name(each.rows[0])} is in none. Give the folder that holds just the "
                "splits."
            )
    return splits, classes


def _annotated(
    name: str, split: Split, samples: Samples, annotations: Annotations
) -> list[Any] | None:
    """This field's cell for each row, from the first kind of file that has any for the split."""
    for source in annotations.sources[name]:
        lacking = [row for row in split.rows if row not in source.values]
        if not lacking:
            return [source.values[row] for row in split.rows]
        if len(lacking) < len(split.rows):
            split.problems[name] = (
                f"{len(lacking):,} of {len(split.rows):,} images lack a {name}: "
                f"{samples.name(lacking[0])} {source.missing_message}."
            )
            break
    return None


def _number_labels(
    splits: list[Split], samples: Samples, annotations: Annotations, classes: dict[int, str | None]
) -> list[str] | None:
    """Numbers the labels of all splits together, so that they agree. Returns the classes."""
    labelled: list[tuple[Split, list[Any]]] = []
    only_folders = True
    for split in splits:
        if (cells := _annotated("label", split, samples, annotations)) is not None:
            labels = _parse(cells, split, samples)
            only_folders &= labels is None
        else:
            labels = (
                None
                if "label" in split.problems
                else _folder_labels(split, samples, annotations, classes)
            )
        if labels is not None:
            labelled.append((split, labels))
    if not labelled:
        return None
    joined = [label for _, labels in labelled for label in labels]
    if only_folders:
        _check_spelling(labelled, samples)
        numbers, names = number_names(joined)
    else:
        rows = [row for split, _ in labelled for row in split.rows]
        joined = list(map(_as_table_label, joined))
        _check_one_kind(labelled, samples)
        numbers, names = number_labels(joined, lambda i: samples.name(rows[i]))
    for split, labels in labelled:
        split.labels, numbers = numbers[: len(labels)], numbers[len(labels) :]
    return names


def _check_spelling(labelled: list[tuple[Split, list[Any]]], samples: Samples) -> None:
    """train/cat and val/Cat would be two classes. That is accepted only if one split has both."""
    distinct = [set(names) for _, names in labelled]
    seen: dict[str, str] = {}
    for (split, names), own in zip(labelled, distinct, strict=True):
        for name in sorted(own):
            first = seen.setdefault(fold_path(name), name)
            if first != name and not any({first, name} <= each for each in distinct):
                raise DataError(
                    f"The class of {samples.name(split.rows[names.index(name)])} is spelled "
                    f"{first!a} in another split, but {name!a} here. Give its folders one name."
                )


def _as_table_label(label: Any) -> Any:
    """A numbered folder as a table would give it."""
    return int(label) if type(label) is str and label.isdecimal() and len(label) < 19 else label


def _check_one_kind(labelled: list[tuple[Split, list[Any]]], samples: Samples) -> None:
    """Names in one split and numbers in another would be taken for different classes."""
    examples = {}
    for split, labels in labelled:
        if len(kinds := {type(_as_table_label(label)) is str for label in set(labels)}) == 1:
            examples[kinds.pop()] = f"{samples.name(split.rows[0])} has {labels[0]!r:.60}"
    if len(examples) > 1:
        raise DataError(
            f"One split has names for labels, and another numbers: {examples[True]}, but "
            f"{examples[False]}. Label all splits in one way, or open each by its own path."
        )


def _parse(cells: list[Any], split: Split, samples: Samples) -> list[Label | None] | None:
    """The labels, if all are there. A split may have none at all, as test sets do."""
    texts = {text: parse_label(text) for text in {cell for cell in cells if type(cell) is str}}
    labels = [texts[cell] if type(cell) is str else parse_label(cell) for cell in cells]
    if None not in labels:
        check_decimal_points(texts, f"the images around {samples.name(split.rows[0])}")
        return labels
    if any(cell not in (None, "") for cell in cells):
        i = labels.index(None)
        split.problems["label"] = (
            f"The label of {samples.name(split.rows[i])} is "
            + ("empty" if cells[i] in (None, "") else f"{cells[i]!r:.60}")
            + ". Give it a number, a name or a list of numbers."
        )
    return None


def _folder_labels(
    split: Split, samples: Samples, annotations: Annotations, classes: dict[int, str | None]
) -> list[Any] | None:
    if split.rows[0] not in classes:
        return None
    names = [classes[row] for row in split.rows]
    if annotations.stylegan and all(_STYLEGAN_FOLDER.fullmatch(name or "") for name in set(names)):
        return None
    if None not in names:
        distinct = sorted(filter(None, set(names)))
        if role := next(filter(_ROLES.fullmatch, distinct), None):
            split.problems["label"] = (
                f"The folders {', '.join(distinct[:5])} do not look like classes (see "
                f"{samples.name(split.rows[names.index(role)])}). Give one of them, or a dict such "
                'as {"image": ..., "mask": ...}.'
            )
            return None
        return names
    if not annotations.listed:
        loose = samples.name(split.rows[names.index(None)])
        split.problems["label"] = f"{loose} lies beside class folders. Move it into one."
    return None
