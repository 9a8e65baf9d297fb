"""The data of "Elucidating the Design Space of Diffusion Models" (Karras et al., 2022)."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from pixfeed._catalog.columns import MirroredColumn
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.selection import Selection
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.errors import DataError, Message


def _custom(
    root: Path | None,
    split: str,
    *,
    size: int | None = None,
    crop: str | None = None,
    cond: bool | None = None,
    xflip: bool = False,
    mode: Literal["RGB", "L"] = "RGB",
    # These two are common to all recipes. Here they must apply before the mirrors are added.
    limit: int | None = None,
    cache: bool = False,
) -> originals.Built:
    if size is None and crop is not None:
        raise ValueError(Message("", "{crop} needs {size}. Give both, or neither."))
    root = originals.required_root(root, "a zip or folder of images")
    data = open_labelled(root, split, cond, mode=one_of("mode", mode, ("RGB", "L")))
    if table_of(data).columns["image"].spec.kind == Kind.LATENT:
        raise DataError(f'{root} holds latents. For those, use "edm2/latents".')
    if size is not None:
        data = data.resize(whole_number("size", size, 1), crop)
    elif None in data.fields["image"].shape:
        problem = f"The images of {root} differ in size."
        raise DataError(Message(problem, "Give them one, as with {size}.", size=64))
    data = originals.first_rows(data, limit, split)
    data = data.cache() if flag("cache", cache) else data
    return _with_mirrors(data) if flag("xflip", xflip) else data, {
        "batch_size": 64,
        "transforms": [originals.to_floats()],
        "endless": split == "train",
        "channels_first": True,
    }


def open_labelled(root: Path, split: str, cond: bool | None, **options: Any) -> Dataset:
    """With labels as float32 vectors, which are empty if there are none or `cond` is False."""
    unlabelled = cond is not None and not flag("cond", cond)
    data = originals.open_split(root, split, fields=["image"] if unlabelled else None, **options)
    remedy = Message("", "Give labels in a dataset.json, or do without: {cond}.", cond=False)
    if cond and "label" not in data.fields:
        raise DataError(Message(f"{root} has no labels.", "{}", remedy))
    return originals.with_labels(data, originals.label_vectors(data, remedy), data.classes)


def _with_mirrors(data: Dataset) -> Dataset:
    """All rows, and then all of them mirrored."""
    table = table_of(data)
    twice = table.selection.select(np.tile(np.arange(len(table)), 2))
    columns = {
        "image": MirroredColumn(selected(table.uniform_columns["image"], twice), len(table)),
        "label": selected(table.columns["label"], twice),
    }
    return Dataset(
        table.replace(
            columns=columns,
            origin=table.origin._replace(names=None),
            selection=Selection(twice.length),
            cached=False,
            metadata=table.metadata.selected(twice),
            names=selected(table.names, twice),
        )
    )


RECIPES = {"custom": _custom}
