"""Mixes a field with fresh normal noise, in one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.normal import mix_noise
from pixfeed._kernels.pixels import MAX_CHANNELS
from pixfeed._random.draws import Rng
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.pending import FLOAT32, Pending, channels_first, empty_pixels


def add_noise(
    draft: Draft, rng: Rng, field: str, weights: NDArray[np.float32], target: str, asker: str
) -> None:
    """Adds `noise`, `noisy` and `target` to the draft.

    `weights[i, 0]` holds the shares of the clean values and of the noise in sample i of `noisy`.
    `target` is "noise", "image", or anything else for the mix that `weights[i, 1]` gives.
    """
    given = draft.array(field, asker)
    if given.dtype.kind != "f":
        raise ValueError(
            f"{asker} needs floats, but {field!r} is {given.dtype}. Put pf.Normalize() before it."
        )
    if given.shape[:1] != (draft.count,):
        raise ValueError(f"{asker} needs {field!r} to have {draft.count} rows, not {given.shape}.")
    is_pixels = isinstance(draft.fields[field], Pending)
    planar = is_pixels and draft.planar and given.shape[-1] <= MAX_CHANNELS
    clean = given.astype(FLOAT32, order="K" if planar else "C", copy=False)

    count = 1 + weights.shape[1]
    made = [empty_pixels(draft.allocate, clean.shape, FLOAT32, planar) for _ in range(count)]
    elements = [_by_element(each, planar) for each in (clean, *made)]
    mix_noise(rng._next_stream(), elements[0], weights, *elements[1:])

    kind = "picture" if is_pixels else "plain"
    draft.add("noise", made[0], asker, kind)
    draft.add("noisy", made[1], asker, kind)
    draft.add("target", {"noise": made[0], "image": given}.get(target, made[-1]), asker, kind)


def _by_element(values: NDArray[Any], planar: bool) -> NDArray[Any]:
    """A view as (sample, frame, element, plane)."""
    if not planar:
        return values.reshape(len(values), 1, -1, 1)
    height, width, channels = values.shape[-3:]
    return channels_first(values).reshape(len(values), -1, channels, height * width).swapaxes(2, 3)
