"""What each name of `pf.load` stands for, known without any of its files."""

from typing import NamedTuple


class Summary(NamedTuple):
    content: str
    splits: tuple[str, ...]  # those that do not overlap
    obtained: str  # "download", "manual" or "generated"


_TEST, _VALID, _ALL = ("train", "test"), ("train", "valid"), ("train", "valid", "test")

SUMMARIES = {
    "mnist": Summary("Handwritten digits, 28x28", _TEST, "download"),
    "fashion-mnist": Summary("Clothes, 28x28", _TEST, "download"),
    "cifar10": Summary("Photos in 10 classes, 32x32", _TEST, "download"),
    "cifar100": Summary("Photos in 100 classes, 32x32", _TEST, "download"),
    "dsprites": Summary("Shapes with known factors, 64x64", ("train",), "download"),
    "celeba": Summary("Faces with attributes, 178x218", _ALL, "manual"),
    "imagenet32-oord": Summary("ImageNet without labels, 32x32", _VALID, "manual"),
    "imagenet64-oord": Summary("ImageNet without labels, 64x64", _VALID, "manual"),
    "imagenet32-chrabaszcz": Summary("ImageNet with labels, 32x32", _VALID, "manual"),
    "imagenet64-chrabaszcz": Summary("ImageNet with labels, 64x64", _VALID, "manual"),
    "ffhq": Summary("Faces, 1024x1024 or 128x128", _VALID, "manual"),
    "gmm": Summary("Points of a Gaussian mixture", _ALL, "generated"),
    "circle-gmm": Summary("Points of Gaussians on a circle", _ALL, "generated"),
    "stacked-mnist": Summary("Three digits as colour channels", _ALL, "generated"),
    "perturbed-mnist": Summary("Digits with random edits", _ALL, "generated"),
    "shapes": Summary("Overlapping shapes, with masks", _ALL, "generated"),
    "flying-shapes": Summary("Clips of shapes, with masks", _ALL, "generated"),
    "multi-mnist": Summary("Overlapping digits, with masks", _ALL, "generated"),
    "flying-mnist": Summary("Clips of digits, with masks", _ALL, "generated"),
}
