"""Labels the rows of all splits: from tables and sidecars, or else from folders."""

import re
from typing import Any

from pixfeed._formats.format import ONLY_IMAGES
from pixfeed._formats.images.annotations import Annotations
from pixfeed._formats.images.labels import Label, check_decimal_points, number_labels, parse_label
from pixfeed._formats.images.layouts.pairs import paired_folders
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.split import Split
from pixfeed._formats.images.text import fold_path
from pixfeed._formats.labels import number_names
from pixfeed._formats.unused import PLAIN
from pixfeed._util.errors import DataError, Message

_STYLEGAN_FOLDER = re.compile(r"\d{5}")
_ROLES = re.compile(
    r"(?i)(jpeg|conditioning_)?images?|imgs?|annotations|labels|gt|gtfine|ground_?truth"
)
_WITHOUT_LABELS = "Or leave the field out, as with {}.", ONLY_IMAGES


def number_split_labels(
    splits: list[Split], samples: Samples, annotations: Annotations, classes: dict[int, str | None]
) -> list[str] | None:
    """Numbers the labels of all splits together, so that they agree. Returns the classes."""
    labelled: list[tuple[Split, list[Any]]] = []
    only_folders = True
    for split in splits:
        if (cells := _stated_labels(split, samples, annotations)) is not None:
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


def _stated_labels(split: Split, samples: Samples, annotations: Annotations) -> list[Any] | None:
    """Each row's cell, from the first kind of file that has any for the split."""
    for source in annotations.sources["label"]:
        lacking = [row for row in split.rows if row not in source.values]
        if not lacking:
            split.take("label", source)
            return [source.values[row] for row in split.rows]
        if len(lacking) < len(split.rows):
            split.problems["label"] = Message(
                f"{samples.count(lacking):,} of {samples.count(split.rows):,} images lack a label: "
                f"{samples.name(lacking[0])} {source.missing_message}.",
                *_WITHOUT_LABELS,
            )
            break
    return None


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
        split.problems["label"] = Message(
            f"The label of {samples.name(split.rows[i])} is "
            + ("empty" if cells[i] in (None, "") else f"{cells[i]!r:.60}")
            + ". Give it a number, a name or a list of numbers.",
            *_WITHOUT_LABELS,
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
        role = next(filter(_ROLES.fullmatch, distinct), None)
        if role and samples.layout != "kohya":  # its img/ and reg/ are two groups of rows
            split.problems["label"] = _no_classes(distinct, split.rows[names.index(role)], samples)
            return None
        reason = f"Each folder at the level of {names[0]!r} is a class."
        if samples.layout != "archives":
            split.decisions.append(Message(reason, "{} turns that off.", PLAIN))
        return names
    if not annotations.listed:
        loose = samples.name(split.rows[names.index(None)])
        problem = f"{loose} lies beside class folders. Move it into one."
        split.problems["label"] = Message(problem, *_WITHOUT_LABELS)
    return None


def _no_classes(folders: list[str], row: int, samples: Samples) -> Message:
    problem = (
        f"The folders {', '.join(folders[:5])} do not look like classes (see {samples.name(row)}). "
        'Give one of them, or a dict such as {"image": ..., "mask": ...}.'
    )
    if paired_folders(samples):
        return Message(problem, "Or pair their files with {layout}.", layout="pairs")
    return Message(problem)
