"""COCO's captions: one JSON file with a list of `images` and a list of `annotations`."""

import re
from functools import partial
from typing import Any

from pixfeed._formats.format import Request
from pixfeed._formats.images.keyed import ImageLookup, Keyed
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.table import MetadataFile, parse_json
from pixfeed._util.errors import DataError

NAME = "coco"

_CAPTIONS = re.compile(r"(?i)(^|/)[^/]*(caption|annotation|coco)[^/]*\.json$")
# Boxes, outlines and key points, which are large, and are nothing that a row could hold.
_OTHER_TASKS = re.compile(
    r"(^|/)(instances|person_keypoints|stuff|panoptic|image_info)_[^/]*\.json$"
)
_MAX_FILES = 64


def arrange(samples: Samples, request: Request) -> str | None:
    paths, is_forced = samples.paths, request.layout == NAME
    other_tasks = {file for file in samples.others if _OTHER_TASKS.search(paths[file])}
    files = [
        file
        for file in samples.others
        if (paths[file].endswith(".json") if is_forced else _CAPTIONS.search(paths[file]))
    ]
    files = [f for f in files[:_MAX_FILES] if f not in other_tasks and _is_coco(samples.read(f))]
    if not files and not other_tasks:
        return None
    samples.account_for(other_tasks)
    lookup = ImageLookup(samples)
    samples.readers |= {file: partial(_read, samples, file, lookup) for file in files}
    return f"{paths[min(files or other_tasks)]} is COCO's. Of those files, only captions are read."


def _is_coco(data: bytes) -> bool:
    return all(key in data for key in (b'"images"', b'"annotations"', b'"image_id"', b'"caption"'))


def _read(samples: Samples, file: int, lookup: ImageLookup) -> Keyed:
    name = samples.members.name(file)
    content = parse_json(samples.text.decode(samples.read(file), name), name)
    try:
        images: dict[Any, dict[str, Any]] = {each["id"]: dict(each) for each in content["images"]}
        for annotation in content["annotations"]:
            image = images[annotation["image_id"]]
            image["captions"] = [*image.get("captions", ()), annotation["caption"]]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{name} lacks an image or a key of COCO's ({error}). Fix it.") from error
    return lookup.match(MetadataFile.of(name, list(images.values())), samples.paths[file], False)
