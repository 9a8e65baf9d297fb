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
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.working_batch import WorkingBatch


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

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        for name in batch.latent_fields():
            raise ValueError(
                f"RandomCrop cannot cut the latent {name!r}, which was made of one fixed crop. "
                "Leave it out, or run the encoder in the training loop."
            )
        names = batch.pixel_fields()
        if not names:
            raise ValueError("RandomCrop found no image or mask in the batch. Leave it out.")
        batch.refuse_unclear_axes("RandomCrop")
        size, sizes = self._window(batch, names), _common_sizes(batch, [*names, *batch.maps()])
        corners = np.stack([rng.integers(room + 1) for room in (sizes - size).T], axis=1)
        for name in batch.maps():
            windows = sliding_window_view(batch.fields[name], size, (-2, -1))
            cut = windows[np.arange(batch.count), ..., corners[:, 0], corners[:, 1], :, :]
            batch.fields[name] = np.ascontiguousarray(cut)
        conditioning.crop(batch, corners, size, batch.specs[names[0]].uncropped)
        for name in names:
            if batch.specs[name].uncropped:
                batch.mark(name, uncropped=False)
            elif batch.fields[name].fade or batch.fields[name].zoom > 1:
                batch.array(name, "RandomCrop")  # both go by the blocks of the whole image
            batch.fields[name] = batch.fields[name].cropped(corners, size)

    def _window(self, batch: WorkingBatch, names: list[str]) -> Size:
        spec = batch.specs[names[0]]
        height, width = (spec if spec.uncropped else batch.fields[names[0]]).shape[-3:-1]
        if self.size is None:
            if not spec.uncropped:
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


def _common_sizes(batch: WorkingBatch, names: list[str]) -> NDArray[np.int64]:
    """Each sample's height and width, on which all its fields must agree."""
    first, *others = (_sizes(batch.fields[name]) for name in names)
    for name, sizes in zip(names[1:], others, strict=True):
        for i in np.flatnonzero((sizes != first).any(1)):
            raise ValueError(
                f"RandomCrop cuts one window from all fields, but {names[0]!r} is "
                f"{first[i, 1]}x{first[i, 0]} and {name!r} is {sizes[i, 1]}x{sizes[i, 0]}. Give "
                "them one size with resize."
            )
    return first


def _sizes(field: LazyBatch | NDArray[Any]) -> NDArray[np.int64]:
    if isinstance(field, LazyBatch):
        return field.sizes()
    return np.full((len(field), 2), field.shape[-2:], np.int64)
