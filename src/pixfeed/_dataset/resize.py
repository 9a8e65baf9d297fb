"""`data.resize`."""

from typing import Any

from pixfeed._dataset.cache import CachedColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.resized import (
    BucketAssignment,
    BucketedColumn,
    ConditioningColumn,
    ResizedColumn,
    UncroppedColumn,
)
from pixfeed._dataset.table import Table, main_image
from pixfeed._image.buckets import Buckets, as_buckets
from pixfeed._image.resizing import Resizing
from pixfeed._transforms.conditioning import FIELDS
from pixfeed._util.errors import Message

_BUCKET_CROPS = ("cover", "random", "center", "stretch", "adm", "torchvision")
_CONDITIONED_CROPS = ("cover", "random", "stretch", "torchvision")


class _Default(str):
    """Tells a filter that was left out from the same one given by name."""


DEFAULT_FILTER = _Default("lanczos")


def resized(
    table: Table, size: Any, crop: Any, filter: str, conditioning: bool, draft: bool = False
) -> Table:
    """The table with its images and masks resized."""
    table.refuse_latents("resize", "Call it before encode")
    pixels = {name: column for name, column in table.columns.items() if column.spec.is_pixels}
    if not pixels:
        raise ValueError(Message(f"{table.origin.source} has no image or mask to resize."))
    buckets = as_buckets(size)
    if crop is None:
        crop = "cover" if buckets or conditioning else "center"
    if isinstance(filter, _Default):
        filter = "bilinear" if isinstance(crop, str) and crop == "torchvision" else str(filter)
    if buckets:
        _check_crop(crop, _BUCKET_CROPS, "With buckets")
    if conditioning:
        reason = "The corner lies in the resized image, so with conditioning"
        _check_crop(crop, _CONDITIONED_CROPS, reason)
    _check_not_resized(table, conditioning)
    if draft and any(map(_has_cache, pixels.values())):
        problem = "A cache holds decoded pixels, so it would change what {draft} gives."
        raise ValueError(Message("", problem + " Call resize before cache.", draft=True))

    resizing = Resizing.of(buckets.sizes[0] if buckets else size, crop, filter)._replace(
        draft=draft
    )
    targets = buckets or Buckets([resizing.size])
    assignment = BucketAssignment(pixels[main_image(pixels)], targets, table.origin.source)
    columns: dict[str, Column] = dict(table.columns)
    for name, column in pixels.items():
        if resizing.crop == "random":
            columns[name] = UncroppedColumn(column, resizing, assignment, bucketed=bool(buckets))
        elif buckets:
            columns[name] = BucketedColumn(column, resizing, assignment)
        else:
            columns[name] = ResizedColumn(column, resizing)
    if conditioning:
        columns |= {name: ConditioningColumn(name, assignment, crop) for name in FIELDS}
    return table.replace(columns=columns, cached=False)


def _has_cache(column: Column) -> bool:
    return isinstance(column, CachedColumn) or any(map(_has_cache, column.children))


def _check_crop(crop: Any, allowed: tuple[str, ...], reason: str) -> None:
    if not (isinstance(crop, str) and crop in allowed):
        raise ValueError(
            f"{reason}, crop must be one of {', '.join(map(repr, allowed))}, not {crop!r}."
        )


def _check_not_resized(table: Table, conditioning: bool) -> None:
    if any(column.spec.uncropped for column in table.columns.values()):
        raise ValueError(
            'Another resize would undo crop="random". Resize the original dataset once.'
        )
    taken = [name for name in FIELDS if name in table.columns]
    if len(taken) == len(FIELDS):
        raise ValueError(
            "Another resize would make the conditioning untrue. Resize the original dataset once."
        )
    if taken and conditioning:
        raise ValueError(
            f"conditioning adds the field {taken[0]!r}, which the dataset already has. Open it "
            "without that field, or under another name."
        )
