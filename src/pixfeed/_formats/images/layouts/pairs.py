"""Folders side by side whose files pair up by name: source/1.png and target/1.png."""

import re
from collections import defaultdict

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import (
    INPUT_NAMES,
    MAIN_NAMES,
    ROLES,
    doubt,
    join_partners,
    main_name,
    role,
)
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._formats.images.stems import spelled_like
from pixfeed._formats.splits import split_named
from pixfeed._formats.unused import Note
from pixfeed._util.errors import Message

NAME = "pairs"

_RENAMED = {"masks": "mask", "conditioning_images": "conditioning_image"}
_MAX_FOLDERS = 8
_SCALE = re.compile(r"(?i)(^|/)x[2-8]$")  # as in DIV2K_train_LR_bicubic/X4
_UNPAIRED = Note(
    Message(
        "The images of high and of low resolution are all rows, as their names do not pair up.",
        'Give a dict such as {{"image": ..., "lr": ...}}, or keep them as rows with {layout}.',
        layout="imagefolder",
    )
)


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a folder named for inputs, one named for outputs, and the same names."""
    is_forced = request.layout == NAME
    levels = {role(name) for folder in set(samples.folders) for name in folder.split("/")}
    if not is_forced and (len(levels) < 2 or levels.isdisjoint(ROLES)):
        return None
    if not (found := paired_folders(samples)):
        if {"hr", "lr"} <= levels and not is_forced:
            samples.notes.append(_UNPAIRED)
        return None
    depth, files = found
    names = set(map(role, files))
    names = names if names <= ROLES else set(map(str.lower, files))  # remote_control is a class
    if not is_forced and (names.isdisjoint(INPUT_NAMES) or names.isdisjoint(MAIN_NAMES)):
        if names & ROLES - {"control"}:  # which is also a group of patients
            samples.notes.append(doubt(f"The images in {', '.join(files)}", NAME))
        return None
    files = {_RENAMED.get(name, name): each for name, each in files.items()}
    fields = join_partners(samples, files, main_name(files, MAIN_NAMES, request))
    samples.keys = [stem(samples.paths[file]) for file in samples.images["image"]]
    for file in samples.images["image"]:
        samples.folders[file] = _without_level(samples.folders[file], depth)
    return f"Images of one name in folders side by side are one row: {fields}."


def paired_folders(samples: Samples) -> tuple[int, dict[str, dict[str, int]]] | None:
    """The depth at which folders mostly hold the same names, and each one's files by name."""
    images = samples.images["image"]
    parts = {folder: folder.split("/") for folder in {samples.folders[file] for file in images}}
    levels = [set(level) for level in zip(*parts.values(), strict=False)]
    # The scenes above source/ and target/ may hold the same names too.
    for depth in sorted(range(len(levels)), key=lambda i: ROLES.isdisjoint(map(role, levels[i]))):
        names = levels[depth]
        if not 1 < len(names) <= _MAX_FOLDERS or "" in names or any(map(split_named, names)):
            continue
        rest = {folder: _SCALE.sub("", _without_level(folder, depth)) for folder in parts}
        files: dict[str, dict[str, int]] = defaultdict(dict)
        for key, file in zip(samples.keys, images, strict=True):
            folder = samples.folders[file]
            files[parts[folder][depth]][f"{rest[folder]}/{key.rpartition('/')[2]}"] = file
        most = max(files.values(), key=len)
        for name, each in files.items():
            files[name] = dict(zip(spelled_like([*each], [*most]), each.values(), strict=True))
        are_unique = sum(map(len, files.values())) == len(images)
        if are_unique and all(2 * len(most.keys() & each) > len(most) for each in files.values()):
            return depth, dict(files)
    return None


def _without_level(folder: str, depth: int) -> str:
    parts = folder.split("/")
    return "/".join(parts[:depth] + parts[depth + 1 :])
