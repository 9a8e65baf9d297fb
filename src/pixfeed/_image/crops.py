"""The named crops, as arithmetic on sizes. No pixel is touched here."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._util.errors import Message, Option

Size = tuple[int, int]  # height, width
Box = tuple[int, int, int, int]  # left, top, right, bottom, as in Pillow

HALVE_AND_STRETCH = "halve and stretch"  # ADM's steps to a given size, for RandomCrop only

_CELEBA = (218, 178)


class CropError(Exception):
    """Says why a crop cannot be taken from an image. The caller knows the image's name."""


class Geometry(NamedTuple):
    """Cut `box`, halve it `halvings` times, resize it to `scaled`, and keep `kept` at `corner`."""

    box: Box
    scaled: Size
    kept: Size
    halvings: int = 0
    rounds_to_even: bool = False  # a corner that lies half-way between pixels; else it rounds down

    @property
    def corner(self) -> Size:
        """The top and left of the central part that is kept."""
        top, left = (
            round((outer - inner) / 2) if self.rounds_to_even else (outer - inner) // 2
            for outer, inner in zip(self.scaled, self.kept, strict=True)
        )
        return top, left


@functools.lru_cache(maxsize=1024)
def geometry(crop: str | Box, image: Size, target: Size) -> Geometry:
    """How an image of one size comes to the target's."""
    if 0 in image:
        raise CropError("only what has pixels can be resized. Check the axes")
    if crop == HALVE_AND_STRETCH:
        return _adm(image, target)._replace(scaled=target)
    if isinstance(crop, str):
        if crop.startswith("celeba") and image != _CELEBA:
            remedy = "{} is for CelebA's aligned images of 178x218. Give {crop} or a box"
            raise CropError(Message("", remedy, Option("crop", crop), crop="center"))
        return CROPS[crop](image, target)
    if crop[2] > image[1] or crop[3] > image[0]:
        problem = f"the box {crop} (left, top, right, bottom) reaches outside it."
        raise CropError(Message(problem, "Give a smaller box, or {crop}", crop="center"))
    return Geometry(crop, target, target)


def central(outer: Size, inner: Size) -> Box:
    """The box of the inner size in the middle of the outer, with offsets rounded down."""
    top, left = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
    return left, top, left + inner[1], top + inner[0]


def covering(images: NDArray[np.int64], targets: NDArray[np.int64]) -> NDArray[np.int64]:
    """What the crop "cover" resizes each (height, width) to."""
    in_proportion = images * targets[:, ::-1] // np.maximum(images[:, ::-1], 1)
    return np.asarray(np.maximum(targets, in_proportion))


def _stretch(image: Size, target: Size) -> Geometry:
    return Geometry(central(image, image), target, target)


def _center(image: Size, target: Size) -> Geometry:
    height = min(image[0], max(1, round(image[1] * target[0] / target[1])))
    width = min(image[1], max(1, round(image[0] * target[1] / target[0])))
    return Geometry(central(image, (height, width)), target, target)


def _wide(image: Size, target: Size) -> Geometry:
    """StyleGAN's center-crop-wide, which counts the source's rows in the target's pixels."""
    height, width = image
    rows = round(target[1] * height / width)
    if width < target[1] or rows < target[0]:
        problem = (
            f'crop="wide" rejects what is less than {target[1]} pixels wide or flatter than '
            f"{target[1]}x{target[0]}."
        )
        raise CropError(Message(problem, "Give a smaller size, or {crop}", crop="center"))
    return Geometry(central(image, (rows, width)), target, target)


def _adm(image: Size, target: Size) -> Geometry:
    (height, width), halvings = image, 0
    while height >= 2 * target[0] and width >= 2 * target[1]:
        height, width, halvings = height // 2, width // 2, halvings + 1
    scale = max(target[0] / height, target[1] / width)
    scaled = round(height * scale), round(width * scale)
    return Geometry(central(image, image), scaled, target, halvings)


def _cover(image: Size, target: Size) -> Geometry:
    height = max(target[0], image[0] * target[1] // image[1])
    width = max(target[1], image[1] * target[0] // image[0])
    return Geometry(central(image, image), (height, width), target)


CROPS: dict[str, Callable[[Size, Size], Geometry]] = {
    "center": _center,
    "cover": _cover,
    "random": _cover,  # until RandomCrop moves it
    "torchvision": lambda image, target: _cover(image, target)._replace(rounds_to_even=True),
    "stretch": _stretch,
    "wide": _wide,
    "adm": _adm,
    "celeba-close": lambda _, target: Geometry((19, 39, 159, 179), target, target),
    "celeba-resize": _cover,
    "celeba-progan": lambda _, target: Geometry((25, 57, 153, 185), target, target),
}
