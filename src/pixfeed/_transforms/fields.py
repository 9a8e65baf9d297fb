"""Choosing the fields that a transform reads and writes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms.draft import Draft
from pixfeed._transforms.pending import Pending
from pixfeed._util.dtypes import is_bfloat16


def check_names(**names: object) -> None:
    for argument, name in names.items():
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{argument} must be the name of one field, not {name!r}.")


def images_to_change(draft: Draft, field: str | None, into: str | None, asker: str) -> list[str]:
    """All images; or the one `field`; or `into`, added as a copy of it that costs nothing yet."""
    images = [name for name in draft.pixel_fields() if draft.kinds[name] == "picture"]
    meant = field or ("image" if into or not images else "")
    if draft.kinds.get(meant) == "latent":
        raise ValueError(
            f"{asker} works on images, but {meant!r} is a latent. Give it to data.encode in "
            "transforms=, and scale latents with pf.ScaleLatent."
        )
    if field is None and into is None:
        if not images:
            raise ValueError(f"{asker} found no image in the batch. Leave it out.")
        return images
    field = "image" if field is None else field
    value = draft.fields.get(field)
    # Floats that a user's transform added pass for a mask until they are named here.
    if field not in images and not (isinstance(value, Pending) and is_float(value.dtype)):
        raise ValueError(
            f"{asker} needs the image {field!r}, but the batch's images are "
            f"{', '.join(images) or 'none'}. Choose one with field=."
        )
    if into is None:
        return [field]
    draft.add(into, None, asker)
    draft.fields[into] = value
    draft.kinds[into] = draft.kinds[field] if field in images else "picture"
    return [into]


def rows_of(draft: Draft, field: str, asker: str) -> NDArray[Any]:
    """A field's values, which must have a row for each sample."""
    values = draft.array(field, asker)
    if values.shape[:1] != (draft.count,):
        raise ValueError(f"{asker} needs {field!r} to have {draft.count} rows, not {values.shape}.")
    return values


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)
