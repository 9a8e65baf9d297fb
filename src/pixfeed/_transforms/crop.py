"""Cropping at random, or at the centre."""

import math
from dataclasses import KW_ONLY, dataclass
from decimal import Context, Decimal
from typing import Any, NamedTuple

import numpy as np

from pixfeed._image.crops import HALVE_AND_STRETCH, Size, geometry
from pixfeed._image.resizing import MAX_NEW_SIDE, Resizing, checked_size, is_sequence
from pixfeed._kernels.exponential import exponentiate
from pixfeed._kernels.rng import Rng
from pixfeed._transforms import conditioning
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute
from pixfeed._transforms.lazy.samples import from_samples, to_samples
from pixfeed._transforms.lazy.sources import Sizes
from pixfeed._transforms.moving import move, moving_fields
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import real_number, whole_number
from pixfeed._util.errors import BadRowError, Message
from pixfeed._util.lazy import lazy

_ATTEMPTS = 10  # at a box that fits, as in torchvision


@dataclass(frozen=True)
class RandomCrop(BuiltIn):
    """Cuts a window at a random place from each sample: all its images, frames and masks.

    The images may have any sizes. A field that is a whole factor smaller gets the matching window.

    >>> pf.Loader(data, 8, transforms=[pf.RandomCrop(24)]).at(0)["image"].shape
    (8, 24, 24, 3)
    >>> wide = data.resize((16, 24), crop="random")
    >>> pf.Loader(wide, 8, transforms=[pf.RandomCrop()]).at(0)["image"].shape
    (8, 16, 24, 3)

    Args:
        size: A side, or (height, width). After `resize(size, crop="random")`, the default is that
            size, or each batch's bucket.
        short_side: (least, most). First resizes each sample so that its shorter side is a uniform
            draw from that range, with ADM's filters. ADM's own is (256, 320) for a size of 256.
    """

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    short_side: tuple[int, int] | None = None

    _takes_mixed_sizes = True

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", checked_size(self.size))
        if self.short_side is not None:
            if self.size is None:
                raise ValueError("short_side needs a size, as in RandomCrop(256, short_side=...).")
            for side in _checked_range("short_side", self.short_side):
                whole_number("short_side", side, max(checked_size(self.size)), MAX_NEW_SIDE)

    def _check_sizes(self, batch: WorkingBatch) -> None:
        self._size(batch, _Pairing.of(batch, "RandomCrop"))

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        pairing = _Pairing.of(batch, "RandomCrop")
        size, sizes, step = self._size(batch, pairing), pairing.sizes, pairing.step
        pairing.check_divides(size)
        if self.short_side is not None:
            sizes = _draw_short_sides(batch, rng, pairing, *self.short_side)
        corners = np.stack([rng.integers(room // step + 1) for room in (sizes - size).T], 1) * step
        _cut(batch, pairing, corners, size, None if self.short_side is None else sizes)

    def _size(self, batch: WorkingBatch, pairing: "_Pairing") -> Size:
        if self.short_side is None:
            return _window(batch, pairing, self.size)
        return checked_size(self.size)


@dataclass(frozen=True)
class CenterCrop(BuiltIn):
    """Cuts the central window from each sample, as torchvision does: offsets round to even.

    It takes what RandomCrop takes, and so stands in for it in evaluation.

    >>> batch = pf.Loader(data, 8, transforms=[pf.CenterCrop(24)]).at(0)
    >>> np.array_equal(batch["image"], data[batch["index"]]["image"][:, 4:28, 4:28])
    True

    Args:
        size: A side, or (height, width). After `resize(size, crop="random")`, the default is that
            size, or each batch's bucket.
    """

    size: int | tuple[int, int] | None = None

    _takes_mixed_sizes = True

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", checked_size(self.size))

    def _check_sizes(self, batch: WorkingBatch) -> None:
        _window(batch, _Pairing.of(batch, "CenterCrop"), self.size)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        pairing = _Pairing.of(batch, "CenterCrop")
        size = _window(batch, pairing, self.size)
        pairing.check_divides(size)
        corners = np.rint((pairing.sizes - size) // pairing.step / 2).astype(np.int64)
        _cut(batch, pairing, corners * pairing.step, size)


@dataclass(frozen=True)
class RandomResizedCrop(BuiltIn):
    """Cuts a box of random area and shape from each sample, and resizes it to `size`.

    The images may have any sizes. Boxes have torchvision's distribution, and are added as
    `crop_box`: left, top, right and bottom. The bytes are Pillow's `crop(box).resize(size)`.
    Masks take the nearest pixel. A field that is a whole factor smaller stays so.

    >>> batch = pf.Loader(data, 8, transforms=[pf.RandomResizedCrop(24)]).at(0)
    >>> batch["image"].shape, batch["crop_box"].shape
    ((8, 24, 24, 3), (8, 4))

    Args:
        size: A side, or (height, width).
        scale: The least and the most of the image's area that a box takes.
        ratio: The least and the most width of a box for its height.
        filter: As in `Dataset.resize`.
    """

    size: int | tuple[int, int]
    scale: tuple[float, float] = (0.08, 1)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    filter: str = "bilinear"

    _takes_mixed_sizes = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", Resizing.of(self.size, "stretch", self.filter).size)
        for name, ends, low in ("scale", self.scale, 0), ("ratio", self.ratio, 1e-6):
            for end in _checked_range(name, ends):
                real_number(name, end, low, 1e6)

    @lazy
    def _log_ratio(self) -> list[float]:
        """Decimal's logarithm is correctly rounded, so it is the same on every machine."""
        return [float(Decimal(float(end)).ln(Context(prec=30))) for end in self.ratio]

    def _check_sizes(self, batch: WorkingBatch) -> None:
        _Pairing.of(batch, "RandomResizedCrop")

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        pairing, size = _Pairing.of(batch, "RandomResizedCrop"), checked_size(self.size)
        pairing.check_divides(size)
        _check_resizable(batch, pairing)
        boxes = self._boxes(pairing.sizes // pairing.step, rng) * pairing.step

        def edit(name: str, field: LazyBatch) -> LazyBatch:
            factor = pairing.factors[name]
            resizing = Resizing((size[0] // factor, size[1] // factor), "stretch", self.filter)
            return _resized(batch, name, field, resizing, boxes=boxes // factor)

        batch.add("crop_box", boxes.copy(), "RandomResizedCrop")
        move(batch, pairing.fields, edit)
        _mark_cropped(batch)

    def _boxes(self, sizes: Sizes, rng: Rng) -> Rows:
        """In float64, by operations that round alike on any CPU."""
        draws, (low, high) = rng.uniform((2, _ATTEMPTS)).astype(np.float64), self._log_ratio
        least, most = map(float, self.scale)
        areas = sizes.prod(axis=1, keepdims=True) * (least + (most - least) * draws[:, 0])
        ratios = low + (high - low) * draws[:, 1]
        exponentiate(ratios.reshape(-1))
        tried = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2)))
        fits = ((tried > 0) & (tried <= sizes[:, np.newaxis])).all(axis=2)
        found, first = fits.any(axis=1, keepdims=True), fits.argmax(axis=1)

        # Where no attempt fits, it is the largest central box of an allowed shape.
        narrowest, widest = map(float, self.ratio)
        largest = np.rint(np.stack([sizes[:, 1] / narrowest, sizes[:, 0] * widest], axis=1))
        taken = np.where(found, tried[np.arange(len(sizes)), first], largest.clip(1, sizes))
        room = sizes - taken.astype(np.int64)
        drawn = np.stack([rng.integers(side + 1) for side in room.T], axis=1)
        corners = np.where(found, drawn, room // 2)
        return np.concatenate([corners[:, ::-1], (corners + sizes - room)[:, ::-1]], axis=1)


class _Pairing(NamedTuple):
    """The fields that are cut together, and how their sizes relate."""

    asker: str
    fields: dict[str, LazyBatch]
    lead: str  # the field in whose pixels the crop is given
    sizes: Sizes  # of its samples
    factors: dict[str, int]  # how many times smaller each field is

    @classmethod
    def of(cls, batch: WorkingBatch, asker: str) -> "_Pairing":
        for name in batch.latent_fields():
            raise ValueError(
                f"{asker} cannot cut the latent {name!r}, which was made of one fixed crop. "
                "Leave it out, or run the encoder in the training loop."
            )
        fields = moving_fields(batch, asker)
        sizes = {name: field.sizes() for name, field in fields.items()}
        lead = "image" if "image" in fields else max(sizes, key=lambda name: sizes[name][0, 0])
        pairing = cls(asker, fields, lead, sizes.pop(lead), {lead: 1})
        pairing.factors.update({name: pairing._factor(name, own) for name, own in sizes.items()})
        return pairing

    @property
    def step(self) -> int:
        """Corners at multiples of this lie on whole pixels in every field."""
        return math.lcm(*self.factors.values())

    def check_divides(self, size: Size) -> None:
        for name, factor in self.factors.items():
            if size[0] % factor or size[1] % factor:
                raise ValueError(
                    f"{name!r} is {factor} times smaller than {self.lead!r}, so {self.asker} needs "
                    f"a size that is a multiple of {factor}, not {size}."
                )

    def _factor(self, name: str, sizes: Sizes) -> int:
        factors = self.sizes[:, 0] // np.maximum(sizes[:, 0], 1)
        lead, field = self.fields[self.lead], self.fields[name]
        for i in np.flatnonzero((sizes * factors[:, np.newaxis] != self.sizes).any(1)).tolist():
            problem = (
                f"{self.asker} cuts one window from all fields, but {self.lead!r} is "
                f"{self.sizes[i, 1]}x{self.sizes[i, 0]} and {name!r} is {sizes[i, 1]}x{sizes[i, 0]}"
            )
            remedy = (
                f"Each field must have the size of {self.lead!r}, or be a whole factor smaller. "
                "Give them one size with resize."
            )
            if None in (*lead.shape, *field.shape):
                raise BadRowError(f"{problem}, in {lead.name(i)} and {field.name(i)}. {remedy}")
            raise ValueError(f"{problem}. {remedy}")
        for i in np.flatnonzero(factors != factors[0]).tolist():
            problem = (
                f"{name!r} is {factors[0]} times smaller than {self.lead!r} in {field.name(0)}, "
                f"but {factors[i]} times in {field.name(i)}."
            )
            raise ValueError(Message(problem, "Select the pairs of one scale."))
        return int(factors[0])


def _window(batch: WorkingBatch, pairing: _Pairing, size: Any) -> Size:
    """The size to cut, which every sample must have room for."""
    asker, name, field = pairing.asker, pairing.lead, pairing.fields[pairing.lead]
    is_uncropped = _is_uncropped(batch, name)
    height, width = (batch.specs[name] if is_uncropped else field).shape[-3:-1]
    if size is None:
        if not is_uncropped:
            raise ValueError(
                f"{asker} needs a size for {name!r}. Give it one, or prepare the dataset "
                'with resize(size, crop="random").'
            )
        return height, width
    if height is None:
        for i in np.flatnonzero((pairing.sizes < size).any(axis=1)).tolist():
            height, width = pairing.sizes[i]
            raise BadRowError(
                f"{field.name(i)} is {width}x{height}, too small for a {asker} of "
                f"{size[1]}x{size[0]}. Give a smaller size, or keep only large images with "
                f"data.select((data.sizes >= {size}).all(axis=1))."
            )
    elif size[0] > height or size[1] > width:
        raise ValueError(
            f"{asker} cannot cut {size} from {name!r}, whose (height, width) is "
            f"{(height, width)}. Give a smaller size, or resize the dataset to a larger one."
        )
    return size[0], size[1]


def _cut(
    batch: WorkingBatch, pairing: _Pairing, corners: Rows, size: Size, scaled: Sizes | None = None
) -> None:
    """Keeps a window at each corner. With `scaled`, ADM's filters first resize to those sizes."""

    def edit(name: str, field: LazyBatch) -> LazyBatch:
        factor = pairing.factors[name]
        if scaled is not None:
            resizing = Resizing(size, HALVE_AND_STRETCH, "bicubic")
            field = _resized(batch, name, field, resizing, targets=scaled)
        elif field.fade or field.zoom > 1:  # both go by the blocks of the whole image
            field = LazyBatch.of(compute(field, batch.allocate, batch.planar))
        return field.cropped(corners // factor, (size[0] // factor, size[1] // factor))

    conditioning.crop(batch, corners, size, _is_uncropped(batch, pairing.lead))
    move(batch, pairing.fields, edit)
    _mark_cropped(batch)


def _checked_range(name: str, ends: Any) -> Any:
    if not is_sequence(ends) or len(ends) != 2:
        raise TypeError(f"{name} must be (least, most), not {ends!r}.")
    if real_number(name, ends[0]) > real_number(name, ends[1]):
        raise ValueError(f"{name} must be (least, most), not {ends!r}.")
    return ends


def _is_uncropped(batch: WorkingBatch, name: str) -> bool:
    return name in batch.specs and batch.specs[name].uncropped


def _mark_cropped(batch: WorkingBatch) -> None:
    for name in batch.pixel_fields():
        if batch.specs[name].uncropped:
            batch.mark(name, uncropped=False)


def _check_resizable(batch: WorkingBatch, pairing: _Pairing) -> None:
    conditioning.refuse(batch, pairing.asker)
    if any(batch.specs[name].noised for name in pairing.fields if name in batch.specs):
        raise ValueError(
            f"{pairing.asker} would blur the noise. Put it before the transform that adds that."
        )


def _draw_short_sides(
    batch: WorkingBatch, rng: Rng, pairing: _Pairing, least: int, most: int
) -> Sizes:
    """The size that each sample is resized to."""
    _check_resizable(batch, pairing)
    if pairing.step > 1:
        raise ValueError("short_side needs fields of one size. Leave it out for pairs of two.")
    sides = (least + rng.integers(most - least + 1)).tolist()
    samples = zip(map(tuple, pairing.sizes.tolist()), sides, strict=True)
    return np.array([geometry("adm", size, (side, side)).scaled for size, side in samples])


def _resized(
    batch: WorkingBatch,
    name: str,
    field: LazyBatch,
    resizing: Resizing,
    targets: Sizes | None = None,
    boxes: Rows | None = None,
) -> LazyBatch:
    """A LazyBatch resizes first, so edits that it has already must be made now."""
    if batch.kind(name) != Kind.IMAGE or name in batch.maps():
        resizing = resizing._replace(filter="nearest")
    resizing = resizing._replace(native=name in batch.specs and batch.specs[name].native)
    resizing.check_dtype(field.dtype)
    if not field.can_be_resized and None in field.shape:
        field, boxes = from_samples(to_samples(field, boxes), field.name), None
    elif not field.can_be_resized:
        field = LazyBatch.of(compute(field, batch.allocate))
    if field.rows.ndim == 2:  # each frame is a row
        targets, boxes = (
            None if each is None else each[:, np.newaxis].repeat(field.rows.shape[1], axis=1)
            for each in (targets, boxes)
        )
    return field.resized(resizing, targets, boxes)
