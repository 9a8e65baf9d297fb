"""Cropping at random."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pixfeed._image.crops import Size
from pixfeed._image.resizing import checked_size
from pixfeed._kernels.rng import Rng
from pixfeed._transforms import conditioning
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.latents import latents_in
from pixfeed._transforms.pending import Pending


@dataclass(frozen=True)
class RandomCrop(BuiltIn):
    """Cuts a window at a random place from each sample: all its images, frames and masks.

    >>> pf.Loader(data, 8, transforms=[pf.RandomCrop(24)]).at(0)["image"].shape
    (8, 24, 24, 3)
    >>> wide = data.resize((16, 24), crop="random")
    >>> pf.Loader(wide, 8, transforms=[pf.RandomCrop()]).at(0)["image"].shape
    (8, 16, 24, 3)

    Args:
        size: A side, or (height, width). After `resize(size, crop="random")`, the default is that
            size, or each batch's bucket.
    """

    size: int | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", checked_size(self.size))

    def _apply(self, draft: Draft, rng: Rng) -> None:
        for name in latents_in(draft):
            raise ValueError(
                f"RandomCrop cannot cut the latent {name!r}, which was made of one fixed crop. "
                "Leave it out, or run the encoder in the training loop."
            )
        names = draft.pixel_fields()
        if not names:
            raise ValueError("RandomCrop found no image or mask in the batch. Leave it out.")
        draft.refuse_unclear("RandomCrop")
        size, sides = self._window(draft, names), _common_sides(draft, [*names, *draft.maps()])
        corners = np.stack([rng.integers(room + 1) for room in (sides - size).T], axis=1)
        for name in draft.maps():
            windows = sliding_window_view(draft.fields[name], size, (-2, -1))
            cut = windows[np.arange(draft.count), ..., corners[:, 0], corners[:, 1], :, :]
            draft.fields[name] = np.ascontiguousarray(cut)
        conditioning.crop(draft, corners, size, draft.fields[names[0]].uncut is not None)
        for name in names:
            draft.fields[name] = draft.fields[name].cropped(corners, size, draft.allocate)

    def _window(self, draft: Draft, names: list[str]) -> Size:
        pixels = draft.fields[names[0]]
        height, width = pixels.shape[-3:-1]
        if self.size is None:
            if pixels.uncut is None:
                raise ValueError(
                    f"RandomCrop needs a size, as {names[0]!r} is {width}x{height} already. Give "
                    'it one, or prepare the dataset with resize(size, crop="random").'
                )
            return height, width
        size: Any = self.size
        if size[0] > height or size[1] > width:
            raise ValueError(
                f"RandomCrop cannot cut {size} from {names[0]!r}, whose (height, width) is "
                f"{(height, width)}. Give a smaller size, or resize the dataset to a larger one."
            )
        return size[0], size[1]


def _common_sides(draft: Draft, names: list[str]) -> NDArray[np.int64]:
    """Each sample's height and width, on which all its fields must agree."""
    first, *others = (_sides(draft.fields[name]) for name in names)
    for name, sides in zip(names[1:], others, strict=True):
        for i in np.flatnonzero((sides != first).any(1)):
            raise ValueError(
                f"RandomCrop cuts one window from all fields, but {names[0]!r} is "
                f"{first[i, 1]}x{first[i, 0]} and {name!r} is {sides[i, 1]}x{sides[i, 0]}. Give "
                "them one size with resize."
            )
    return first


def _sides(field: Pending | NDArray[Any]) -> NDArray[np.int64]:
    if isinstance(field, Pending):
        return field.sides()
    return np.full((len(field), 2), field.shape[-2:], np.int64)
