"""Keeps the fields of `resize(conditioning=True)` true while a batch is mirrored and cropped.

They have a row for each sample, or for each of its frames if `clips` came after `resize`.
"""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.conditioning import FIELDS
from pixfeed._image.crops import Size
from pixfeed._transforms.draft import Draft


def mirror(draft: Draft, chosen: NDArray[np.bool_]) -> None:
    """For the samples that are mirrored now, be they pixels or latents."""
    if not _is_in(draft):
        return
    fields = draft.fields
    corner = np.array(fields["crop_top_left"])
    room = fields["resized_size"][..., 1] - fields["target_size"][..., 1]
    corner[chosen, ..., 1] = (room - corner[..., 1])[chosen]
    fields["crop_top_left"], fields["flipped"] = corner, (fields["flipped"].T ^ chosen).T


def crop(draft: Draft, corners: NDArray[np.int64], size: Size, uncut: bool) -> None:
    """For windows at these corners: of the whole resized images if `uncut`, else of the last."""
    if not _is_in(draft):
        return
    fields = draft.fields
    before = fields["crop_top_left"]
    corners = corners if before.ndim == 2 else corners[:, np.newaxis]
    fields["crop_top_left"] = corners + (np.zeros_like(before) if uncut else before)
    fields["target_size"] = np.full_like(before, size)


def is_per_sample(draft: Draft, name: str) -> bool:
    """Whether this is one of the pairs, and so must not pass for the values of two frames."""
    return name in FIELDS and np.ndim(draft.fields.get("flipped", False)) == 1


def _is_in(draft: Draft) -> bool:
    if "resized_size" not in draft.kinds or not all(name in draft.kinds for name in FIELDS):
        return False
    missing = [name for name in FIELDS if name not in draft.fields]
    if 0 < len(missing) < len(FIELDS):
        raise ValueError(
            f"Flip and RandomCrop need {missing[0]!r} to keep the conditioning true. Put them "
            "before the transform that removes it."
        )
    return not missing
