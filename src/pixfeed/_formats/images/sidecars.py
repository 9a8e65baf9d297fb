"""Finds the text files that belong to one image each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pixfeed._dataset.clips import FOLDER_CAPTION
from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._formats.images.table import parse_json
from pixfeed._formats.splits import split_named

USUAL_KINDS = "cls", "txt", "caption", "json"  # in the order in which they are preferred

_SUFFIXES = {*USUAL_KINDS, "tags", "text", "prompt", "captions", "wd14"}
_TAGGED = re.compile(r"(.+)[._-]([A-Za-z][^._/-]*)")
_MAX_TAG_WORDS = 3


def find_sidecars(samples: Samples, request: Request) -> dict[str, dict[int, int]]:
    """For each kind, each row's file. The kind of a.txt is "txt", and of a.long.txt "long.txt"."""
    suffixes = _SUFFIXES | {(request.caption or "txt").rpartition(".")[2].lower()}
    by_suffix: dict[str, dict[str, int]] = defaultdict(dict)
    for file in samples.others:
        key, _, suffix = samples.paths[file].rpartition(".")
        if suffix.lower() in suffixes and file not in samples.readers:
            by_suffix[suffix.lower()][key] = file
    found: dict[str, dict[int, int]] = {kind: {} for kind in USUAL_KINDS}
    for suffix, files in by_suffix.items():
        found[suffix] = _untagged(samples, files)
        used = set(found[suffix].values())
        if left := {key: file for key, file in files.items() if file not in used}:
            for tag, row, file in _tagged(samples, left):
                found.setdefault(f"{tag}.{suffix}", {})[row] = file
    found[f"{FOLDER_CAPTION}.txt"] = _beside_folders(samples, by_suffix["txt"], found["txt"])
    return {kind: files for kind, files in found.items() if files}


def read_sidecars(samples: Samples, kind: str, files: dict[int, int]) -> Iterator[tuple[int, Any]]:
    """Each row with its text, or with a dict if the kind is JSON."""
    contents = samples.members.each(list(files.values()))
    for (row, file), data in zip(files.items(), contents, strict=True):
        name = f"{samples.paths[file]} in {samples.source}"
        text = samples.text.decode(data, name)
        if kind.endswith("json"):
            content = parse_json(text, name)
            yield row, content if isinstance(content, dict) else {kind: content}
        else:
            yield row, text


def _untagged(samples: Samples, files: dict[str, int]) -> dict[int, int]:
    """Each row's sidecar: for a.rgb.png, that of a.rgb, a.rgb.png or a."""
    pairs = {}
    for row, (key, image) in enumerate(zip(samples.keys, samples.images["image"], strict=True)):
        file = files.get(key)
        if file is None:
            file = files.get(path := samples.paths[image], files.get(stem(path)))
        if file is None and key.rpartition(".")[2].isalpha():
            file = files.get(stem(key))
        if file is not None:
            pairs[row] = file
    return pairs


def _beside_folders(samples: Samples, files: dict[str, int], own: dict[int, int]) -> dict[int, int]:
    """walk.txt for each frame in walk/. A train.txt beside train/ is a list of files."""
    used = set(own.values())
    files = {k: f for k, f in files.items() if f not in used and not split_named(k.split("/")[-1])}
    folders = (key.rpartition("/")[0] for key in (samples.keys if files else ()))
    return {row: files[folder] for row, folder in enumerate(folders) if folder in files}


def _tagged(samples: Samples, files: dict[str, int]) -> Iterator[tuple[str, int, int]]:
    """The tag, row and file of each a.long.txt or a_long.txt."""
    rows = {key: row for row, key in enumerate(samples.keys)}
    for name, file in files.items():
        key = name
        for _ in range(_MAX_TAG_WORDS):
            if not (found := _TAGGED.fullmatch(key)):
                break
            if (key := found[1]) in rows:
                yield name[len(key) + 1 :], rows[key], file
                break
