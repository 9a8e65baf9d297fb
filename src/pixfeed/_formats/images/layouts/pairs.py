"""Folders side by side whose files pair up by name: source/1.png and target/1.png."""

from collections import defaultdict

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import MAIN_NAMES, join_partners, main_name
from pixfeed._formats.images.samples import Samples

NAME = "pairs"

# What a model is given, beside a folder of what it should produce.
_INPUTS = {"source", "sources", "input", "inputs", "lr", "lq", "control", "conditioning"}
_INPUTS |= {"conditioning_images", "condition", "conditions", "hint", "before"}
_RENAMED = {"masks": "mask", "conditioning_images": "conditioning_image"}


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a folder named for inputs, one named for outputs, and the same names."""
    names = {folder.rpartition("/")[2].lower() for folder in set(samples.folders)}
    is_forced = request.layout == NAME
    if not is_forced and (names.isdisjoint(_INPUTS) or names.isdisjoint(MAIN_NAMES[1:])):
        return None
    if not (files := paired_folders(samples)):
        return None
    files = {_RENAMED.get(name, name): each for name, each in files.items()}
    main = main_name(files, MAIN_NAMES, request)
    fields = join_partners(samples, files, main)
    samples.keys = [samples.paths[file].rpartition(".")[0] for file in samples.images["image"]]
    for file in samples.images["image"]:
        samples.folders[file] = samples.folders[file].rpartition("/")[0]
    return f"Images of one name in folders side by side are one row: {fields}."


def paired_folders(samples: Samples) -> dict[str, dict[str, int]] | None:
    """Each innermost folder's files by key, if all folders have the same keys."""
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for key, file in zip(samples.keys, samples.images["image"], strict=True):
        parent, _, name = samples.folders[file].rpartition("/")
        files[name][f"{parent}/{key.rpartition('/')[2]}"] = file
    first = next(iter(files.values())).keys()
    is_complete = len(files) > 1 and len(files) * len(first) == len(samples.keys)
    return files if is_complete and all(each.keys() == first for each in files.values()) else None
