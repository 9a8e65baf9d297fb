"""COCO's captions: one JSON file with a list of `images` and a list of `annotations`."""

import re
from functools import partial
from typing import Any

import numpy as np

from pixfeed._formats.format import Request
from pixfeed._formats.images.keyed import ImageLookup, Keyed
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._formats.images.table import MetadataFile, parse_json
from pixfeed._formats.splits import split_mentioned
from pixfeed._util.errors import DataError

NAME = "coco"

# Boxes, outlines and key points, which are large, and are nothing that a row could hold.
_OTHER_TASKS = re.compile(
    r"(^|/)(instances|person_keypoints|stuff|panoptic|image_info)_[^/]*\.json$"
)
_START = re.compile(rb'\W*\{\s*"(info|licenses|images|annotations|categories|type)"')
_MAX_FILES = 64


def arrange(samples: Samples, request: Request) -> str | None:
    paths = samples.paths
    candidates = [file for file in samples.others if paths[file].endswith(".json")]
    keys = set(samples.keys) if candidates else set()
    candidates = [file for file in candidates if stem(paths[file]) not in keys]
    unneeded = {file for file in candidates if _OTHER_TASKS.search(paths[file])}
    candidates = [file for file in candidates if file not in unneeded][:_MAX_FILES]
    heads = samples.members.heads(np.array(candidates, np.int64), 256) if candidates else []
    lookup, files = ImageLookup(samples), []
    for file, head in zip(candidates, heads, strict=True):
        data = samples.read(file) if _START.match(head) or "caption" in paths[file] else b""
        if all(key in data for key in (b'"images"', b'"annotations"', b'"image_id"')):
            if b'"caption"' in data and not _is_for_absent_split(samples, paths[file]):
                files.append(file)
            else:
                unneeded.add(file)
    if not files and not unneeded:
        return None
    samples.account_for(unneeded)
    samples.readers |= {file: partial(_read, samples, file, lookup) for file in files}
    return f"{paths[min(files or unneeded)]} is COCO's. Of those files, only captions are read."


def _is_for_absent_split(samples: Samples, path: str) -> bool:
    """The annotations of all splits are one download, but each split's images are another."""
    folders = {samples.folders[file] for file in samples.images["image"]}
    present = set(map(split_mentioned, folders))
    return None not in present and split_mentioned(path) not in (None, *present)


def _read(samples: Samples, file: int, lookup: ImageLookup) -> Keyed:
    name = samples.members.name(file)
    content = parse_json(samples.text.decode(samples.read(file), name), name)
    try:
        images: dict[str, dict[str, Any]] = {}
        for each in content["images"]:
            if images.setdefault(str(each["id"]), dict(each)) != each:
                raise DataError(f"{name} gives two images the id {each['id']!r}. Change one.")
        for annotation in content["annotations"]:
            image = images[str(annotation["image_id"])]
            image["captions"] = [*image.get("captions", ()), annotation["caption"]]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{name} lacks an image or a key of COCO's ({error}). Fix it.") from error
    return lookup.match(MetadataFile.of(name, list(images.values())), samples.paths[file], False)
