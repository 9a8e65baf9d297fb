"""Chooses the columns that `Dataset.resize` gives."""

from collections.abc import Mapping
from typing import Any

from pixfeed._dataset.columns.bucketed import BucketedColumn, Sorting
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.conditioning import FIELDS, ConditioningColumn
from pixfeed._dataset.columns.resized import ResizedColumn
from pixfeed._dataset.columns.uncut import Covering, UncutColumn
from pixfeed._image.buckets import Buckets, as_buckets
from pixfeed._image.resizing import Resizing

_BUCKET_CROPS = ("cover", "random", "center", "stretch", "adm")
_CONDITIONED_CROPS = ("cover", "random", "stretch")


def fitted(
    columns: Mapping[str, Column],
    size: Any,
    crop: Any,
    filter: str,
    conditioning: bool,
    source: str,
) -> dict[str, Column]:
    """The columns, with their images and masks resized. There is at least one of those."""
    buckets = as_buckets(size)
    if crop is None:
        crop = "cover" if buckets or conditioning else "center"
    if buckets:
        _check_crop(crop, _BUCKET_CROPS, "With buckets")
    if conditioning:
        _check_crop(
            crop, _CONDITIONED_CROPS, "The corner lies in the resized image, so with conditioning"
        )
    _check_columns(columns, conditioning)
    resizing = Resizing.of(buckets.sizes[0] if buckets else size, crop, filter)
    pixels = {name: column for name, column in columns.items() if column.kind != "plain"}
    lead = min(pixels, key=lambda name: (name != "image", pixels[name].kind != "picture", name))
    targets = buckets or Buckets([resizing.size])
    sorting = Sorting(pixels[lead], targets, source)
    covering = Covering(pixels[lead], targets, source)
    result = dict(columns)
    for name, column in pixels.items():
        result[name] = (
            BucketedColumn(column, sorting, resizing)
            if buckets
            else ResizedColumn(column, resizing)
        )
        if resizing.crop == "random":
            # All fields take the lead's size, so that one window suits them.
            whole = BucketedColumn(column, covering, resizing._replace(crop="stretch"))
            result[name] = UncutColumn(result[name], whole)
    if conditioning:
        result |= {name: ConditioningColumn(name, sorting, crop == "stretch") for name in FIELDS}
    return result


def _check_crop(crop: Any, allowed: tuple[str, ...], reason: str) -> None:
    if not (isinstance(crop, str) and crop in allowed):
        raise ValueError(
            f"{reason}, crop must be one of {', '.join(map(repr, allowed))}, not {crop!r}."
        )


def _check_columns(columns: Mapping[str, Column], conditioning: bool) -> None:
    if any(column.uncut() is not None for column in columns.values()):
        raise ValueError(
            'Another resize would undo crop="random". Resize the original dataset once.'
        )
    taken = [name for name in FIELDS if name in columns]
    if len(taken) == len(FIELDS):
        raise ValueError(
            "Another resize would make the conditioning untrue. Resize the original dataset once."
        )
    if taken and conditioning:
        raise ValueError(
            f"conditioning adds the field {taken[0]!r}, which the dataset already has. Open it "
            "without that field, or under another name."
        )
