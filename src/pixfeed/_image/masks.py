"""Masks that were saved in mixed modes: grey, palette, one bit, RGB or RGBA."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.decoders import decode
from pixfeed._image.decoding import Decoding

Mask = NDArray[Any]  # (height, width, channels)


def narrowest(mask: Mask) -> Mask:
    """Without an alpha channel that is opaque, and with one channel if all three are equal."""
    if mask.shape[2] in (2, 4) and (mask[..., -1] == np.iinfo(mask.dtype).max).all():
        mask = mask[..., :-1]
    return mask[..., :1] if mask.shape[2] == 3 and (mask == mask[..., :1]).all() else mask


def fitted(mask: Mask, data: memoryview, decoding: Decoding, channels: int) -> Mask | None:
    """A decoded mask with these channels, unless that would lose something. `data` is its file."""
    if mask.shape[2] == 1 and channels >= 3:  # a palette's ids are no shades of grey
        mask = decode(data, replace(decoding, mode="native"))
    mask = narrowest(mask)
    has_alpha = mask.shape[2] in (2, 4)
    colours, alpha = (mask[..., :-1], mask[..., -1:]) if has_alpha else (mask, None)
    if channels >= 3 and colours.shape[2] == 1:
        colours = colours.repeat(3, axis=2)
    if alpha is None and channels in (2, 4):
        alpha = np.full_like(colours[..., :1], np.iinfo(mask.dtype).max)
    mask = colours if alpha is None else np.concatenate([colours, alpha], axis=2)
    return mask if mask.shape[2] == channels else None


def common_channels(masks: Sequence[Mask]) -> int:
    """As stored, if these agree. Otherwise the fewest that hold most of them."""
    if len(counts := {mask.shape[2] for mask in masks}) == 1:
        return int(counts.pop())
    needed: list[int] = [narrowest(mask).shape[2] for mask in masks]
    return max(sorted(set(needed)), key=needed.count)


def are_colours(ids: Sequence[Mask], colours: Sequence[Mask]) -> bool:
    """Whether the palette and one-bit masks among these agree with the rest in colour, not in id.

    Each mask is given in both forms.
    """
    indexed, plain = list[Mask](), list[Mask]()
    for stored, shown in zip(ids, map(narrowest, colours), strict=True):
        (plain if np.array_equal(narrowest(stored), shown) else indexed).append(shown)
    if not indexed:
        return False
    if any(mask.shape[2] == 3 for mask in plain):
        return True
    return all(mask.shape[2] == 1 for mask in indexed) and any(m.max() == 255 for m in plain)
