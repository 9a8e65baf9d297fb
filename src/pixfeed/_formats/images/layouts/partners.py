"""What the layouts with several images a row share."""

import contextlib
import re
from collections.abc import Collection, Sequence

import numpy as np

from pixfeed._formats.format import Request
from pixfeed._formats.images.keyed import find_tables
from pixfeed._formats.images.samples import Samples, has_image_suffix, stem
from pixfeed._formats.unused import Note
from pixfeed._util.errors import DataError, Message, Option

# What the image that a model should produce is called, the surest first.
MAIN_NAMES: tuple[str, ...]
MAIN_NAMES = "", "image", "images", "img", "rgb", "target", "targets", "target_image", "output"
MAIN_NAMES += (
    "output_image",
    "edited_image",
    "edited",
    "hr",
    "hq",
    "gt",
    "after",
    "clean",
    "sharp",
)
# What it is given.
INPUT_NAMES = {"source", "sources", "input", "inputs", "lr", "lq", "before", "hint", "control"}
INPUT_NAMES |= {"cond", "condition", "conditions", "conditioning", "conditioning_images"}
ROLES = {*MAIN_NAMES[1:], *INPUT_NAMES, "mask", "masks", "seg", "segmentation", "label", "alpha"}
ROLES |= {"matte", "depth", "normals", "edge", "edges", "canny", "pose", "noisy", "blur"}
ROLES |= {"depth_map", "normal_map"}

_JSON_CAPTION = re.compile(rb'"(captions?|text|prompt)"\s*:')
_PROBED_FILES, _HEAD = 16, 1 << 14


def main_name(names: Collection[str], usual: Sequence[str], request: Request) -> str:
    """Which of a row's images is the field `image`."""
    spellings = {name.lower(): name for name in names}, {role(name): name for name in names}
    main = next((each[name] for each in spellings for name in usual if name in each), None)
    if main is None and len(rest := [name for name in names if not is_given(name)]) == 1:
        main = rest[0]  # as in 1_sat.jpg and 1_mask.png
    main = main if request.image in (None, "image") else request.image
    if main is None or main not in names:
        listed = ", ".join(repr(name) for name in sorted(names) if name)
        problem = f"The samples of {request.source} have {listed}."
        remedy = "Choose one with {image}, or make each image a row with {layout}."
        raise DataError(Message(problem, remedy, layout="imagefolder"))
    return main


def role(name: str) -> str:
    """The last word of a name that is one of ROLES: "hr" for DIV2K_train_HR. Or else the name."""
    words = re.findall("[a-z]+", re.sub("images?|imgs?", "", name.lower()))
    return next((word for word in (name.lower(), *reversed(words)) if word in ROLES), name.lower())


def is_given(name: str) -> bool:
    """Whether this names what a model is given, or something else that accompanies an image."""
    return role(name) in ROLES and role(name) not in MAIN_NAMES


def field_name(name: str) -> str:
    """A partner must not take the place of a standard field."""
    return f"{name or 'main'}_image" if name in ("", "image", "label", "caption") else name


def join_partners(samples: Samples, files: dict[str, dict[str, int]], main: str) -> str:
    """Makes a row of each key. `files` has the file for each name and key. Returns the fields."""
    rows = files[main]
    samples.images, samples.keys = {"image": list(rows.values())}, list(rows)
    for name in sorted(files.keys() - {main}):
        if orphans := [file for key, file in files[name].items() if key not in rows]:
            samples.others = sorted({*samples.others, *orphans})  # the warning will name them
        samples.images[field_name(name)] = [files[name].get(key, -1) for key in rows]
    return ", ".join(samples.images)


def captioned_stems(samples: Samples) -> set[str]:
    """The paths, less their suffix, of the images that text files are named after."""
    parts = (samples.paths[file].rpartition(".") for file in samples.others)
    stems = {key for key, _, suffix in parts if suffix.lower() in ("txt", "caption")}
    return stems | {stem(key) for key in stems if has_image_suffix(key)}  # x.png.txt


def described_images(samples: Samples) -> set[int]:
    """The images with a caption or a table's entry of their own. A partner has neither."""
    files, paths, stems = samples.images["image"], samples.paths, captioned_stems(samples)
    keys = set(samples.keys)
    sidecars = {file for file in samples.others if stem(paths[file]) in keys}
    jsons = sorted(file for file in sidecars if paths[file].endswith(".json"))
    heads = samples.members.heads(np.array(jsons[:_PROBED_FILES], np.int64), _HEAD) if jsons else []
    if heads and all(map(_JSON_CAPTION.search, heads)):
        stems |= {stem(paths[file]) for file in jsons}
    found = {file for key, file in zip(samples.keys, files, strict=True) if key in stems}
    with contextlib.suppress(DataError):  # reported when the tables are read for their columns
        tables = find_tables(samples, sidecars)[0].values()
        found |= {files[row] for table in tables for _, row in table.pairs}
    return found


def doubt(images: str, layout: str) -> Note:
    """For images that are rows of their own, but are named like the partners of others."""
    problem = f"{images} are rows, but are named like the partners of others."
    remedy = "Pair them with {}, or keep them as rows with {}."
    return Note(Message(problem, remedy, Option("layout", layout), Option("layout", "imagefolder")))
