"""The ways in which files make rows. Each is a module, and applies only on evidence."""

from typing import Protocol

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts import (
    archives,
    coco,
    copies,
    ffhq,
    img2dataset,
    kohya,
    pairs,
    suffixes,
    table,
    torchvision,
    webdataset,
)
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._util.errors import DataError, Message


class Layout(Protocol):
    NAME: str  # what `layout=` takes

    def arrange(self, samples: Samples, request: Request) -> str | None:
        """Changes the samples and says why, or returns None and leaves them as they are.

        If `request.layout` is its name, it needs no evidence.
        """


# Of each group at most one applies: which files share a row, then what the folders mean.
_GROUPS: tuple[tuple[Layout, ...], ...] = (
    (table, webdataset, suffixes, pairs),
    (kohya, img2dataset, ffhq, coco, archives),
)
NAMES = "plain", "imagefolder", torchvision.NAME, *(it.NAME for each in _GROUPS for it in each)


def arrange(samples: Samples, request: Request) -> None:
    if request.layout == "plain":
        samples.folders, samples.outer_splits = [""] * len(samples.paths), []
        samples.decisions.append(Message("Every image is a row, and nothing is inferred."))
        return
    samples.layout = "imagefolder"
    if request.layout != "imagefolder":
        copies.leave_out(samples)
        for group in _GROUPS:
            _choose(group, samples, request)
    _check_main_image(samples, request)


def _choose(group: tuple[Layout, ...], samples: Samples, request: Request) -> None:
    forced = [layout for layout in group if request.layout == layout.NAME]
    for layout in forced or group:
        if reason := layout.arrange(samples, request):
            samples.layout = layout.NAME
            remedy = "{layout} turns that off."
            samples.decisions.append(Message(reason, remedy, layout="imagefolder"))
            return
    if forced:
        problem = f"{request.source} does not have the layout {request.layout!r}."
        raise DataError(Message(problem, "Leave {layout} out."))


def _check_main_image(samples: Samples, request: Request) -> None:
    if request.image in (None, "image") or samples.layout in (each.NAME for each in _GROUPS[0]):
        return
    paths, tag = (samples.paths[file] for file in samples.images["image"]), f".{request.image}"
    if len(samples.images) == 1 and not all(
        p.endswith(tag) or stem(p).endswith(tag) for p in paths
    ):
        raise DataError(Message(f"{request.source} has one image a row.", "Leave {image} out."))
