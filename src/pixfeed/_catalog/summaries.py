"""A summary of each dataset of `pf.load`, which needs none of its files."""

from typing import NamedTuple

from pixfeed._catalog import generated, known
from pixfeed._util.arguments import keyword_options


class Summary(NamedTuple):
    content: str
    splits: tuple[str, ...]  # those that do not overlap
    obtained: str  # "download", "manual" or "generated"


_CONTENTS = {
    "mnist": "Handwritten digits, 28x28",
    "fashion-mnist": "Clothes, 28x28",
    "cifar10": "Photos in 10 classes, 32x32",
    "cifar100": "Photos in 100 classes, 32x32",
    "dsprites": "Shapes with known factors, 64x64",
    "celeba": "Faces with attributes, 178x218",
    "imagenet32-oord": "ImageNet without labels, 32x32",
    "imagenet64-oord": "ImageNet without labels, 64x64",
    "imagenet32-chrabaszcz": "ImageNet with labels, 32x32",
    "imagenet64-chrabaszcz": "ImageNet with labels, 64x64",
    "ffhq": "Faces, 1024x1024 or 128x128",
    "gmm": "Points of a Gaussian mixture",
    "circle-gmm": "Points of Gaussians on a circle",
    "stacked-mnist": "Three digits as colour channels",
    "perturbed-mnist": "Digits with random edits",
    "shapes": "Overlapping shapes, with masks",
    "flying-shapes": "Clips of shapes, with masks",
    "multi-mnist": "Overlapping digits, with masks",
    "flying-mnist": "Clips of digits, with masks",
}


def _summary(name: str) -> Summary:
    if name in generated.DATASETS:
        return Summary(_CONTENTS[name], ("train", "valid", "test"), "generated")
    splits = tuple(split for split in known.CARDS[name].splits if split != "all")
    is_downloaded = "download" in keyword_options(known.DATASETS[name])
    return Summary(_CONTENTS[name], splits, "download" if is_downloaded else "manual")


SUMMARIES = {name: _summary(name) for name in known.DATASETS | generated.DATASETS}
