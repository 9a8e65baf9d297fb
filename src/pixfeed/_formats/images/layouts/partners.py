"""What the layouts with several images a row share."""

from collections.abc import Collection, Sequence

from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples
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


def main_name(names: Collection[str], usual: Sequence[str], request: Request) -> str:
    """Which of a row's images is the field `image`."""
    folded = {name.lower(): name for name in names}
    main = next((folded[name] for name in usual if name in folded), None)
    main = main if request.image in (None, "image") else request.image
    if main is None or main not in names:
        listed = ", ".join(repr(name) for name in sorted(names) if name)
        problem = f"The samples of {request.source} have {listed}."
        raise DataError(Message(problem, "Choose one with {image}."))
    return main


def field_name(name: str) -> str:
    """A partner must not take the place of a standard field."""
    return f"{name or 'main'}_image" if name in ("", "image", "label", "caption") else name


def join_partners(samples: Samples, files: dict[str, dict[str, int]], main: str) -> str:
    """Makes a row of each key. `files` has the file for each name and key. Returns the fields."""
    rows = files[main]
    samples.images, samples.keys = {"image": list(rows.values())}, list(rows)
    for name in sorted(files.keys() - {main}):
        if orphans := [file for key, file in files[name].items() if key not in rows]:
            orphan = samples.members.name(orphans[0])
            raise DataError(f"{orphan} has no main image. Add it, or remove this.")
        samples.images[field_name(name)] = [files[name].get(key, -1) for key in rows]
    return ", ".join(samples.images)


def captioned_stems(samples: Samples) -> set[str]:
    """The paths, less their suffix, of the files that may be captions."""
    parts = (samples.paths[file].rpartition(".") for file in samples.others)
    return {key for key, _, suffix in parts if suffix.lower() in ("txt", "caption")}


def doubt(images: str, layout: str) -> Note:
    """For images that are rows of their own, but are named like the partners of others."""
    problem = f"{images} are rows, but are named like the partners of others."
    remedy = "Pair them with {}, or keep them as rows with {}."
    return Note(Message(problem, remedy, Option("layout", layout), Option("layout", "imagefolder")))
