"""Mixes a field with fresh normal noise, in one pass."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.normal import mix_noise
from pixfeed._kernels.pixels import MAX_CHANNELS
from pixfeed._kernels.rng import Rng
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.fields import is_float, rows_of
from pixfeed._transforms.marks import Noised, is_dequantized, refuse_rounded
from pixfeed._transforms.pending import FLOAT32, Pending, by_plane, empty_pixels


def add_noise(
    draft: Draft, rng: Rng, field: str, weights: NDArray[np.float32], target: str, asker: str
) -> None:
    """Adds `noise`, `noisy` and `target` to the draft.

    `weights[i, 0]` holds the shares of the clean values and of the noise in sample i of `noisy`.
    `target` is "noise", "image", or anything else for the mix that `weights[i, 1]` gives.
    """
    refuse_rounded(draft, field, asker)
    if is_dequantized(draft.fields.get(field)):
        raise ValueError(f"{field!r} still runs from 0 to 256. Put pf.Normalize() before {asker}.")
    given = rows_of(draft, field, asker)
    is_pixels = isinstance(draft.fields[field], Pending)
    if not is_float(given.dtype):
        is_image = is_pixels and draft.kinds[field] == "picture"
        remedy = "Put pf.Normalize() before it" if is_image else "Choose another with field="
        raise ValueError(f"{asker} needs floats, but {field!r} is {given.dtype}. {remedy}.")
    planar = is_pixels and draft.planar and given.shape[-1] <= MAX_CHANNELS
    clean = given.astype(FLOAT32, order="K" if planar else "C", copy=False)

    count = 1 + weights.shape[1]
    made = [empty_pixels(draft.allocate, clean.shape, FLOAT32, planar) for _ in range(count)]
    elements = [by_plane(each, planar).swapaxes(2, 3) for each in (clean, *made)]
    mix_noise(rng._next_stream(), elements[0], weights, *elements[1:])

    own = Noised("latent" if draft.kinds.get(field) == "latent" else "picture")
    kind = own if is_pixels else Noised("plain")
    draft.kinds[field] = own if own == "latent" else kind
    wanted = {"noise": made[0], "image": given}.get(target, made[-1])
    for name, values in ("noise", made[0]), ("noisy", made[1]), ("target", wanted):
        draft.add_like(field, name, values, asker, kind)
