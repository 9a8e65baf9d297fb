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


def mirror(batch: WorkingBatch, chosen: NDArray[np.bool_], *, vertical: bool) -> None:
    """For the samples that are mirrored now. `flipped` tells only of left and right."""
    if not _has_conditioning(batch):
        return
    fields, axis = batch.fields, 0 if vertical else 1
    corner = np.array(fields["crop_top_left"])
    room = fields["resized_size"][..., axis] - fields["target_size"][..., axis]
    corner[chosen, ..., axis] = (room - corner[..., axis])[chosen]
    fields["crop_top_left"] = corner
    if not vertical:
        fields["flipped"] = (fields["flipped"].T ^ chosen).T


def crop(batch: WorkingBatch, corners: NDArray[np.int64], size: Size, uncropped: bool) -> None:
    """For windows at these corners: of the whole image if `uncropped`, else of the last window."""
    if not _has_conditioning(batch):
        return
    fields = batch.fields
    before = fields["crop_top_left"]
    corners = corners if before.ndim == 2 else corners[:, np.newaxis]
    fields["crop_top_left"] = corners + (np.zeros_like(before) if uncropped else before)
    fields["target_size"] = np.full_like(before, size)


def refuse(batch: WorkingBatch, asker: str) -> None:
    """For a transform whose effect the fields cannot describe."""
    if _has_conditioning(batch):
        raise ValueError(
            f"{asker} would make the conditioning untrue. Leave it out, or resize without "
            "conditioning=True."
        )


def is_per_sample(batch: WorkingBatch, name: str) -> bool:
    """Whether this is a size, corner or box, which must not pass for the values of frames."""
    is_pair = name in FIELDS and np.ndim(batch.fields.get("flipped", False)) == 1
    return is_pair or name == "crop_box"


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
