"""Mirroring and quarter turns."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from pixfeed._kernels.rng import Rng
from pixfeed._transforms import conditioning
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.latents import pick_mirrors
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute
from pixfeed._transforms.lazy.samples import from_samples, to_samples
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.moving import move, moving_fields
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import one_of, real_number


@dataclass(frozen=True)
class Flip(BuiltIn):
    """Mirrors a sample with probability `p`: all its images, frames and masks.

    Of a latent, it picks the mirror that `data.encode(mirrors=True)` stored.

    >>> batch = pf.Loader(data, 8, transforms=[pf.Flip(p=1)]).at(0)
    >>> np.array_equal(batch["image"], data[batch["index"]]["image"][:, :, ::-1])
    True

    Args:
        p: The probability.
        axis: "horizontal" swaps left and right, and "vertical" top and bottom.
    """

    p: float = 0.5
    _: KW_ONLY
    axis: Literal["horizontal", "vertical"] = "horizontal"

    def __post_init__(self) -> None:
        real_number("p", self.p, 0, 1)
        one_of("axis", self.axis, ("horizontal", "vertical"))

    @property
    def _variant(self) -> str:
        return " vertical" if self.axis == "vertical" else ""

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        fields = moving_fields(batch, "Flip")
        chosen = rng.uniform() < float(self.p)
        if self.axis == "horizontal":
            pick_mirrors(batch, chosen)
            move(batch, fields, lambda _, lazy: lazy.mirrored(chosen))
        else:
            _refuse_latents(batch, "A vertical Flip")
            _rearrange(batch, fields, chosen, lambda sample, _: sample[..., ::-1, :, :])
        conditioning.mirror(batch, chosen, vertical=self.axis == "vertical")


@dataclass(frozen=True)
class Rotate90(BuiltIn):
    """Turns each square sample by 0, 90, 180 or 270 degrees: all its images, frames and masks.

    With a Flip, all eight symmetries of a square are equally likely.

    >>> batch = pf.Loader(data, 1, transforms=[pf.Rotate90()], shuffle=False).at(0)
    >>> any(np.array_equal(batch["image"][0], np.rot90(data[0]["image"], k)) for k in range(4))
    True
    """

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        _refuse_latents(batch, "Rotate90")
        conditioning.refuse(batch, "Rotate90")
        fields = moving_fields(batch, "Rotate90")
        for name, lazy in fields.items():
            sizes = lazy.sizes()
            for height, width in sizes[sizes[:, 0] != sizes[:, 1]]:
                raise ValueError(
                    f"Rotate90 needs squares, or the batch could not be stacked, but {name!r} is "
                    f"{width}x{height}. Put it after a square crop, or resize the dataset."
                )
        _rearrange(batch, fields, rng.integers(4), lambda sample, k: np.rot90(sample, k, (-3, -2)))


def _refuse_latents(batch: WorkingBatch, asker: str) -> None:
    for name in batch.latent_fields():
        raise ValueError(
            f"{asker} cannot turn the latent {name!r}: that would not be the latent of the turned "
            "image. Leave it out, or run the encoder in the training loop."
        )


def _rearrange(
    batch: WorkingBatch,
    fields: dict[str, LazyBatch],
    draws: Array,
    view: Callable[[Array, int], Array],
) -> None:
    """Each sample whose draw is not 0 becomes `view(sample, draw)`, which has the same shape."""

    def edit(_: str, lazy: LazyBatch) -> LazyBatch:
        if None in lazy.shape:
            samples = zip(to_samples(lazy), draws.tolist(), strict=True)
            return from_samples([view(s, draw) if draw else s for s, draw in samples], lazy.name)
        pixels = compute(lazy._replace(owned=False), batch.allocate)  # a new array
        # NumPy moves whole pixels several times as fast as their channels.
        whole = pixels.view(f"V{pixels.itemsize * pixels.shape[-1]}")
        for draw in np.unique(draws[draws > 0]).tolist():
            whole[draws == draw] = view(whole[draws == draw], draw)
        return LazyBatch.of(pixels)

    move(batch, fields, edit)
