"""Works out the splits, rows, labels and captions of image files in a folder or archive."""

import contextlib
import copy
import json
import posixpath
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pixfeed._formats.format import ONLY_IMAGES, Request
from pixfeed._formats.images.annotations import Annotations, read_annotations
from pixfeed._formats.images.classes import name_classes, nested_splits, take_splits
from pixfeed._formats.images.samples import Samples, has_image_suffix
from pixfeed._formats.images.split import Split
from pixfeed._formats.images.split_captions import find_captions
from pixfeed._formats.images.split_labels import number_split_labels
from pixfeed._formats.splits import split_mentioned
from pixfeed._formats.unused import (
    ARCHIVE_SUFFIXES,
    PLAIN,
    Note,
    first_images,
    holds_latents,
    is_harmless,
    some_of,
    unused_files,
    unused_images,
)
from pixfeed._util.errors import DataError, Message, Option

_MAX_NOTED_TABLES = 3
_NO_CAPTION = re.compile(rb"[\0-\10]|^\s*[<{[]|^[-\d\s.,]*$")  # binary, markup or numbers


@dataclass
class Contents:
    splits: dict[str | None, Split]
    classes: list[str] | None
    unused: int  # files that are not data

    @property
    def taken(self) -> set[str]:
        return {key for split in self.splits.values() for key in split.taken}


def wants_annotations(request: Request) -> bool:
    if request.layout == "plain" and not (request.label or request.caption):
        return bool(request.missing_caption)
    return request.wants("label") or request.wants("caption")


def find_contents(samples: Samples, request: Request) -> Contents:
    """It adds what is left unused to the notes of `samples`."""
    splits, classes = find_splits(samples)
    for name, files in samples.images.items():
        numbers = np.array(files, np.int64)
        for split in splits.values():
            if (lacking := numbers[split.rows] < 0).any():
                image = samples.name(split.rows[lacking.argmax()])
                remedy = "Or leave the field out, as with {}."
                problem = f"{image} has no {name} beside it. Add one."
                split.problems[name] = Message(problem, remedy, ONLY_IMAGES)
            else:
                split.images[name] = numbers[split.rows]
    annotations, names = Annotations({}), None
    if wants_annotations(request):
        annotations = read_annotations(samples, request)
        for split in splits.values():
            find_captions(split, samples, annotations, request)
        if request.label not in (None, "label"):
            classes = {}  # folders cannot replace the column that was asked for
        names = _find_labels(list(splits.values()), samples, annotations, classes)
        if names is None and request.label in (None, "label"):
            names = annotations.classes
    for split in splits.values():
        _advise_sound_fields(split)
    unused = [file for file in samples.others if file not in annotations.used]
    if request.layout != "plain":
        _note_unused(samples, unused, annotations)
    if samples.text.warning:
        samples.notes.append(Note(samples.text.warning))
    return Contents(splits, names, samples.count_files(unused) + samples.harmless)


def _advise_sound_fields(split: Split) -> None:
    """The advice to leave a faulty field out must not cost the others."""
    fields = [*split.images, *["label"] * (split.labels is not None)]
    fields += ["caption"] * (split.captions is not None)
    sound = Option("fields", fields, f"fields={json.dumps(fields)}")
    for name, problem in split.problems.items():
        parts = [sound if part == ONLY_IMAGES else part for part in problem.parts]
        split.problems[name] = Message("", "{}" * len(parts), *parts)


def find_splits(samples: Samples) -> tuple[dict[str | None, Split], dict[int, str | None]]:
    """The splits, and the class folder of each row whose split has class folders."""
    outer, folders = samples.outer_splits, samples.folders
    groups: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for row, file in enumerate(samples.images["image"]):
        groups[outer[file] if outer else None, folders[file]].append(row)
    given = {(split, path): (split, tuple(filter(None, path.split("/")))) for split, path in groups}
    moved = take_splits(set(given.values()), samples.no_splits)
    places = {group: moved[place] for group, place in given.items()}
    named = name_classes(set(places.values()))
    splits: dict[str | None, Split] = {}
    classes: dict[int, str | None] = {}
    for group, rows in groups.items():
        splits.setdefault(places[group][0], Split([], places[group][0])).rows += rows
        if places[group] in named:
            classes |= dict.fromkeys(rows, named[places[group]])
    if len(groups) == 1 and None in splits and not samples.no_splits:  # as train2017/ by itself
        splits = {split_mentioned(next(iter(groups))[1]): splits[None]}
    for name, each in splits.items():
        each.rows.sort()
        if name is not None:
            reason = f"The name of a folder or archive puts these rows in the split {name!r}."
            each.decisions.append(Message(reason, "{} turns that off.", PLAIN))
        if nested := nested_splits({folder for split, folder in places.values() if split == name}):
            first, second = map("/".join, nested)
            each.problems["label"] = Message(
                f"{first} and {second} look like splits, but other images lie outside them, so "
                f"{samples.name(each.rows[0])} is in none. Give the folder that holds just the "
                "splits."
            )
    return splits, classes


def _find_labels(
    splits: list[Split], samples: Samples, annotations: Annotations, classes: dict[int, str | None]
) -> list[str] | None:
    """Tables of any name give labels only if they are sound, and nothing else gives any."""
    sources = annotations.sources["label"]
    optional = [source for source in sources if source.is_optional]
    stated = annotations.sources["label"] = [each for each in sources if not each.is_optional]
    blank = copy.deepcopy(splits) if optional else []
    names = number_split_labels(splits, samples, annotations, classes)
    if not optional:
        return names
    source, annotations.sources["label"] = optional[0], optional
    try:
        own_names = number_split_labels(blank, samples, annotations, {})
        problem: object = next((s.problems["label"] for s in blank if "label" in s.problems), "")
    except DataError as error:
        own_names, problem = None, error
    pairs = list(zip(splits, blank, strict=True))
    if not problem:
        if all(new.labels is None or np.array_equal(old.labels, new.labels) for old, new in pairs):  # type: ignore[arg-type]
            return names
        outranks_folders = not stated and "metadata.parquet" in source.place
        if outranks_folders or not any(
            s.labels is not None or "label" in s.problems for s in splits
        ):
            for old, new in pairs:
                vars(old).update(vars(new))
            return own_names
    problem = problem or "Other files or folders give them."
    remedy = "{} {label} asks for these."
    said = Message(f"The labels in {source.place} are not read.", remedy, problem, label=source.key)
    samples.notes.append(Note(said, is_about_fields=True))
    return names


def _note_unused(samples: Samples, unused: list[int], annotations: Annotations) -> None:
    explained = dict(list(annotations.notes.items())[:_MAX_NOTED_TABLES])
    unused = [file for file in unused if file not in explained and not _is_harmless(samples, file)]
    unused = _note_text_sidecars(samples, unused)
    names = [samples.members.names[file] for file in unused]
    samples.notes += unused_images([name for name in names if has_image_suffix(name)])
    others = {
        file: name for file, name in zip(unused, names, strict=True) if not has_image_suffix(name)
    }
    counts = (samples.count_files([file]) for file in others)
    samples.notes += unused_files(others.values(), counts, samples.folder)
    samples.notes += explained.values()


def _note_text_sidecars(samples: Samples, unused: list[int]) -> list[int]:
    """Notes text of an unknown suffix that every image has beside it. Returns the other files."""
    keys = set(samples.keys) if len(unused) >= len(samples.keys) else set()
    by_suffix = defaultdict(list)
    for file in unused:
        key, _, suffix = samples.paths[file].rpartition(".")
        by_suffix[suffix if key in keys else ""].append(file)
    others = by_suffix.pop("", [])
    for suffix, files in by_suffix.items():
        # A shard's index has the first 16 bytes of a binary file, which spares a request.
        heads = (samples.members.heads(np.array(files[:1]), size)[0] for size in (16, 256))
        if len(files) < len(keys) or any(map(_NO_CAPTION.search, heads)):
            others += files
            continue
        names = some_of([samples.paths[file] for file in files], samples.count_files(files))
        problem = f"Files that are not read: {names}."
        said = Message(problem, "If they are the captions, give {caption}.", caption=suffix)
        samples.notes.append(Note(said, is_about_fields=True))
    return sorted(others)


def _is_harmless(samples: Samples, file: int) -> bool:
    """An archive that has been unpacked here, or latents that a trainer keeps under any name."""
    name, files = samples.paths[file].lower(), np.array([file], np.int64)
    if is_harmless(name):
        return not has_image_suffix(name)
    if name.endswith((".npz", ".safetensors")):
        return holds_latents(samples.members.heads(files, 256)[0])
    if not name.endswith(ARCHIVE_SUFFIXES):
        return False
    [head] = samples.members.heads(files, 1 << 16)
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(31).decompress(head, 1 << 16)
    return not set(first_images(head)).isdisjoint(map(posixpath.basename, samples.paths))
