"""`pf.picture`."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from PIL import Image

from pixfeed._image.drawing.colours import Range
from pixfeed._image.drawing.sheet import Hints, ShownAs
from pixfeed._tools.preview.arrays import to_numpy
from pixfeed._tools.preview.batch import batch_sheet, default_fields
from pixfeed._util.arguments import one_of, whole_number


def picture(
    batch: Any,
    *,
    fields: Sequence[str] | None = None,
    labels: Any = None,
    classes: Sequence[str] | None = None,
    range: Range | Mapping[str, Range] | None = None,
    axes: str | Mapping[str, str] | None = None,
    kind: ShownAs | Mapping[str, ShownAs] | None = None,
    columns: int | None = None,
    size: int | None = None,
    limit: int = 64,
) -> Image.Image:
    """Draws a batch as a contact sheet, or as a scatter plot of points.

    Whatever had to be guessed is written at the foot of the sheet, and listed in `info["notes"]`.
    `range`, `axes` and `kind` settle it, for all fields or as a dict by field.

    >>> batch = pf.Loader(data, 16, transforms=[pf.Normalize()], channels_first=True).at(0)
    >>> pf.picture(batch).info["notes"]
    ['Guessed range=(-1, 1).']
    >>> pf.picture(batch["image"], range=(-1, 1), columns=4, size=32).size
    (148, 148)

    Args:
        batch: An array of NumPy, torch, JAX or TensorFlow, on any device; a list of samples, which
            may differ in size; or a dict of those, such as a Loader's batch.
        fields: The fields of a dict to show, one above the other. By default all images and
            masks, or else all points, but not the `noise` and `target` of a noised batch.
        labels: A text, class number or label vector for each sample. By default a dict's `label`,
            `caption`, `t` and `sigma`. Points are coloured by it.
        classes: The names of class numbers, such as `data.classes`.
        range: The values of black and white, each a number or one per channel. For points, the ends
            of the plot's axes.
        axes: A letter for each axis, such as "NCHW", "NTHWC" or "HW".
        kind: "picture" (grey or RGB, either with alpha), "mask" (a colour for each id), "channels"
            (each in grey, side by side, as suits latents) or "points".
        columns: Samples side by side.
        size: The longer side of a tile or a plot, in pixels.
        limit: The most samples to show. All points are shown.
    """
    if not isinstance(batch, Mapping):
        if not (hasattr(batch, "shape") or isinstance(batch, list | tuple | Image.Image)):
            raise TypeError(
                f"batch must be an array, a list or a dict, not {type(batch).__name__}. Give "
                "data[:16] for a Dataset, and loader.at(0) for a Loader."
            )
        batch, names = {"image": batch}, ["image"]
    else:
        chosen = [fields] if isinstance(fields, str) else fields
        names = (
            default_fields(batch) if chosen is None else [one_of("field", n, batch) for n in chosen]
        )
    if not names:
        raise ValueError(f"There is no image, mask or point to show among {list(batch)}.")
    kinds, layouts, ranges = (_by_field(value, batch) for value in (kind, axes, range))
    hints = {
        name: Hints(
            one_of("kind", kinds[name], get_args(ShownAs)) if name in kinds else None,
            _checked_range(ranges[name]) if name in ranges else None,
        )
        for name in names
    }
    class_names = None if classes is None else [str(each) for each in classes]
    sheet = batch_sheet(batch, hints, whole_number("limit", limit, 1), class_names, labels, layouts)
    return sheet.draw(
        None if columns is None else whole_number("columns", columns, 1),
        None if size is None else whole_number("size", size, 1, 8192),
    )


def _by_field(value: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {one_of("field", name, batch): each for name, each in value.items()}
    return {} if value is None else dict.fromkeys(batch, value)


def _checked_range(ends: Any) -> Range:
    try:
        black, white = (to_numpy(end).astype(np.float64).ravel() for end in ends)
        if np.isfinite(white - black).all() and (white != black).all():
            return black, white
    except (TypeError, ValueError):
        pass
    raise ValueError(f"range must be two different finite numbers, such as (-1, 1), not {ends!r}.")
