"""Keeps the fields of `resize(conditioning=True)` true while a batch is mirrored and cropped.

A sample is its original, resized to `resized_size`, mirrored if `flipped`, and then cropped to the
`target_size` at `crop_top_left`. Nothing here looks at pixels, so it all holds for latents too.
The fields have a row for each sample, or for each of its frames if `clips` came after `resize`.
"""

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.crops import Size
from pixfeed._transforms.working_batch import WorkingBatch

FIELDS = ("original_size", "resized_size", "crop_top_left", "target_size", "flipped")


def mirror(batch: WorkingBatch, chosen: NDArray[np.bool_]) -> None:
    """For the samples that are mirrored now, be they pixels or latents."""
    if not _has_conditioning(batch):
        return
    fields = batch.fields
    corner = np.array(fields["crop_top_left"])
    room = fields["resized_size"][..., 1] - fields["target_size"][..., 1]
    corner[chosen, ..., 1] = (room - corner[..., 1])[chosen]
    fields["crop_top_left"], fields["flipped"] = corner, (fields["flipped"].T ^ chosen).T


def crop(batch: WorkingBatch, corners: NDArray[np.int64], size: Size, uncropped: bool) -> None:
    """For windows at these corners: of the whole image if `uncropped`, else of the last window."""
    if not _has_conditioning(batch):
        return
    fields = batch.fields
    before = fields["crop_top_left"]
    corners = corners if before.ndim == 2 else corners[:, np.newaxis]
    fields["crop_top_left"] = corners + (np.zeros_like(before) if uncropped else before)
    fields["target_size"] = np.full_like(before, size)


def is_per_sample(batch: WorkingBatch, name: str) -> bool:
    """Whether this is one of the pairs, and so must not pass for the values of two frames."""
    return name in FIELDS and np.ndim(batch.fields.get("flipped", False)) == 1


def _has_conditioning(batch: WorkingBatch) -> bool:
    if "resized_size" not in batch.specs or not all(name in batch.specs for name in FIELDS):
        return False
    missing = [name for name in FIELDS if name not in batch.fields]
    if 0 < len(missing) < len(FIELDS):
        raise ValueError(
            f"Flip and RandomCrop need {missing[0]!r} to keep the conditioning true. Put them "
            "before the transform that removes it."
        )
    return not missing
