"""What a Loader does with latents: it picks a mirror, draws, and scales."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.latents import LazyLatent
from pixfeed._transforms.spec import FLOAT32, Kind
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, real_number
from pixfeed._util.dtypes import is_float
from pixfeed._util.lazy import lazy


@dataclass(frozen=True)
class ScaleLatent(BuiltIn):
    """Turns each drawn latent z into `(z - shift) * scale`, as diffusers does.

    >>> def encoder(pixels):
    ...     return np.full((len(pixels), 8, 8, 4), 3.0)
    >>> latents = data.encode(encoder, key="threes")
    >>> loader = pf.Loader(latents, 8, transforms=[pf.ScaleLatent(0.5, shift=1)])
    >>> float(loader.at(0)["image"].mean())
    1.0

    Args:
        scale: One number, or one a channel: a VAE's `scaling_factor`.
        shift: Likewise: its `shift_factor`. None is 0.
        field: The latent to scale.
        bias: Added last, for code that computes `z * scale + bias`, as EDM2 does.
    """

    scale: float | Sequence[float]
    shift: float | Sequence[float] | None = None
    _: KW_ONLY
    field: str = "image"
    bias: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_names(field=self.field)
        if not self._scaling[1].all():
            raise ValueError(f"scale must not be 0, but is {self.scale!r}.")

    @lazy
    def _scaling(self) -> list[NDArray[np.float32]]:
        """The shift, the scale and the bias, with one length."""
        given = {"shift": self.shift, "scale": self.scale, "bias": self.bias}
        parts = [
            [real_number(name, each) for each in np.ravel(0 if it is None else it).tolist()]
            for name, it in given.items()
        ]
        sizes = set(map(len, parts))
        if 0 in sizes or len(sizes - {1}) > 1:
            raise ValueError("Give scale and shift as one number each, or as one for each channel.")
        return [np.resize(np.array(part, np.float32), max(sizes)) for part in parts]

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        name, value = self.field, batch.fields.get(self.field)
        batch.refuse_rounded(name, "ScaleLatent")
        if name in batch.specs and batch.specs[name].noised:
            raise ValueError("Put ScaleLatent before the transform that adds the noise.")
        if batch.kind(name) != Kind.LATENT or value is None or not is_float(value.dtype):
            raise ValueError(
                f"ScaleLatent needs the floats that data.encode made of images, which {name!r} "
                "is not. Choose them with field=, or scale images with pf.Normalize."
            )
        fused = isinstance(value, LazyLatent) and value.scaling is None and self.bias is None
        values = value.stored if fused else batch.array(name, "ScaleLatent")
        shift, scale, bias = self._scaling
        if len(scale) not in (1, values.shape[-1]):
            raise ValueError(
                f"{name!r} has {values.shape[-1]} channels. Give ScaleLatent one scale and shift, "
                "or that many."
            )
        if fused:
            batch.fields[name] = value._replace(scaling=(shift, scale))
        else:
            scaled = (values.astype(FLOAT32, copy=False) - shift) * scale
            if self.bias is not None:
                scaled += bias
            is_grid = isinstance(batch.fields[name], LazyBatch)
            batch.fields[name] = LazyBatch.of(scaled) if is_grid else scaled


@dataclass(frozen=True)
class SampleLatent(BuiltIn):
    """Runs first for each latent, and gives the stored rows their random draws."""

    field: str

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        stored = batch.fields[self.field]
        batch.fields[self.field] = LazyLatent.of(stored, rng._next_stream(), batch.allocate)


def pick_mirrors(batch: WorkingBatch, chosen: NDArray[np.bool_]) -> None:
    """A mirrored latent is not the latent of the mirrored image, so Flip takes the stored one."""
    for name in batch.latent_fields():
        latent = batch.fields.get(name)
        if not isinstance(latent, LazyLatent):
            raise ValueError(
                f"Flip picks a stored mirror of {name!r}, but that latent has been drawn already. "
                "Put pf.Flip first in the list."
            )
        if latent.stored.shape[1] == 1:
            raise ValueError(
                f"Flip cannot mirror the latent {name!r}, and no mirror of it is stored. Call "
                "data.encode with mirrors=True, or leave Flip out."
            )
        batch.fields[name] = latent._replace(mirror=latent.mirror ^ chosen)
