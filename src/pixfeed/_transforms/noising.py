"""Mixes a field with fresh normal noise, in one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.normal import mix_noise
from pixfeed._kernels.pixels import MAX_CHANNELS
from pixfeed._kernels.rng import Rng
from pixfeed._transforms import on_device
from pixfeed._transforms.layout import by_plane, empty_pixels
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.deferred import Deferred
from pixfeed._transforms.lazy.latents import LazyLatent
from pixfeed._transforms.spec import FLOAT32, Kind
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.dtypes import is_float


def add_noise(
    batch: WorkingBatch, rng: Rng, field: str, weights: NDArray[np.float32], target: str, asker: str
) -> None:
    """Adds `noise`, `noisy` and `target` to the batch.

    `weights[i, 0]` holds the shares of the clean values and of the noise in sample i of `noisy`.
    `target` is "noise", "image", or anything else for the mix that `weights[i, 1]` gives.
    """
    batch.refuse_rounded(field, asker)
    if field in batch.specs and batch.specs[field].dequantized:
        raise ValueError(f"{field!r} still runs from 0 to 256. Put pf.Normalize() before {asker}.")
    is_grid = isinstance(batch.fields.get(field), LazyBatch | LazyLatent)
    given = batch.operand(field, asker) if is_grid else batch.rows(field, asker)
    is_pixels = isinstance(batch.fields[field], LazyBatch)
    if not is_float(given.dtype):
        is_image = is_pixels and batch.kind(field) == Kind.IMAGE
        remedy = "Put pf.Normalize() before it" if is_image else "Choose another with field="
        raise ValueError(f"{asker} needs floats, but {field!r} is {given.dtype}. {remedy}.")
    made: Sequence[Any]
    if isinstance(given, Deferred):
        made = on_device.noised(given, rng._next_stream(), weights, batch.planar)
    else:
        planar = is_pixels and batch.planar and given.shape[-1] <= MAX_CHANNELS
        clean = given.astype(FLOAT32, order="K" if planar else "C", copy=False)
        count = 1 + weights.shape[1]
        made = [empty_pixels(batch.allocate, clean.shape, FLOAT32, planar) for _ in range(count)]
        elements = [by_plane(each, planar).swapaxes(2, 3) for each in (clean, *made)]
        mix_noise(rng._next_stream(), elements[0], weights, *elements[1:])

    is_latent = batch.kind(field) == Kind.LATENT
    kind = (Kind.LATENT if is_latent else Kind.IMAGE) if is_pixels else Kind.PLAIN
    batch.mark(field, kind=Kind.LATENT if is_latent else kind, noised=True)
    wanted = {"noise": made[0], "image": given}.get(target, made[-1])
    for name, values in ("noise", made[0]), ("noisy", made[1]), ("target", wanted):
        batch.add_like(field, name, values, asker, kind)
        batch.mark(name, noised=True)
