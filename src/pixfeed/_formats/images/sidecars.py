"""Finds the text files that belong to one image each."""

import itertools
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
_IN_CAPTION_FOLDER = re.compile(r"(?i)(.*/|)((?:captions?|prompts?|texts?|txt)/)(.+)")
_MAX_TAG_WORDS, _MAX_CAPTION_FOLDERS = 3, 64


def find_sidecars(samples: Samples, request: Request) -> dict[str, dict[int, int]]:
    """For each kind, each row's file. The kind of a.txt is "txt", of a.long.txt "long.txt".

    That of captions/a.txt is "captions/.txt".
    """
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
            for tag, row, file in itertools.chain(_tagged(samples, left), _apart(samples, left)):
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
    for partners in [] if pairs else list(samples.images.values())[1:]:  # beside source/a.png
        stems = (stem(samples.paths[file]) if file >= 0 else "" for file in partners)
        pairs = pairs or {row: files[key] for row, key in enumerate(stems) if key in files}
    return pairs


def _beside_folders(samples: Samples, files: dict[str, int], own: dict[int, int]) -> dict[int, int]:
    """walk.txt for each frame in walk/. A train.txt beside train/ is a list of files."""
    used = set(own.values())
    files = {k: f for k, f in files.items() if f not in used and not _is_list(k.split("/")[-1])}
    folders = (key.rpartition("/")[0] for key in (samples.keys if files else ()))
    return {row: files[folder] for row, folder in enumerate(folders) if folder in files}


def _is_list(name: str) -> bool:
    return split_named(name) is not None or name.lower() in ("images", "videos", "frames")


def _tagged(samples: Samples, files: dict[str, int]) -> Iterator[tuple[str, int, int]]:
    """The tag, row and file of each a.long.txt or a_long.txt."""
    rows = {key.removesuffix(".image"): row for row, key in enumerate(samples.keys)}
    for name, file in files.items():
        key = name
        for _ in range(_MAX_TAG_WORDS):
            if not (found := _TAGGED.fullmatch(key)):
                break
            if (key := found[1]) in rows:
                yield name[len(key) + 1 :], rows[key], file
                break


def _apart(samples: Samples, files: dict[str, int]) -> Iterator[tuple[str, int, int]]:
    """The folder, row and file of each captions/a.txt, which is for images/a.png or a.png."""
    by_place: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for name, file in files.items():
        if found := _IN_CAPTION_FOLDER.fullmatch(name):
            by_place[found[1], found[2]][found[3]] = file
    for (above, folder), texts in itertools.islice(by_place.items(), _MAX_CAPTION_FOLDERS):
        rows = defaultdict(list)
        for row, key in enumerate(samples.keys):
            if key.startswith(above):
                below = key[len(above) :]
                rows[below if below in texts else below.partition("/")[2]].append(row)
        if all(len(rows[name]) < 2 for name in texts):
            yield from ((folder, row, file) for name, file in texts.items() for row in rows[name])
