"""The two domains of "Unpaired Image-to-Image Translation" (Zhu et al., 2017)."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.recipes import originals
from pixfeed._catalog.recipes.pix2pix import open_with_paths, resize_and_crop
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.concat import concat
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._kernels.rng import Rng
from pixfeed._loader.plans.weighted import Weighted
from pixfeed._transforms.base import Batch
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import flag, whole_number

_DOMAINS = "A", "B"


class _UniformB(Weighted):
    """Leaves out the repeats that fill a smaller B, which would favour its first images."""

    def _among(self, table: Table, groups: NDArray[np.integer]) -> Rows:
        _, firsts = np.unique(table.selection.all_rows(), return_index=True)
        return np.union1d(np.flatnonzero(groups == 0), firsts).astype(np.int64)


def _custom(
    root: Path | None,
    split: str,
    *,
    size: int = 256,
    load_size: int | None = None,
    random_flip: bool = True,
    channels_first: bool = True,
    # These two count for each domain.
    batch_size: int = 1,
    limit: int | None = None,
) -> originals.Built:
    side, transforms = resize_and_crop(size, load_size, random_flip, split)
    root = originals.required_root(root, "the folder of trainA/ and trainB/")
    a, b = (originals.first_rows(_open(root, split, each), limit, split) for each in _DOMAINS)
    table = table_of(concat([a, b]))
    domains = ArrayColumn(np.repeat(np.arange(2, dtype=np.int64), [len(a), len(b)]))
    data = Dataset(table.replace(columns=table.columns | {"label": domains}, classes=_DOMAINS))
    return data.select(originals.in_pairs(len(a), len(b))).resize(side, "stretch", "bicubic"), {
        "batch_size": 2 * whole_number("batch_size", batch_size, 1),
        "transforms": [*transforms, partial(_paired, channels_first=channels_first)],
        "plan": _UniformB([1, 1], per_batch=True),
        "channels_first": flag("channels_first", channels_first),
    }


def _open(root: Path, split: str, domain: str) -> Dataset:
    names = [phase + domain for phase in (("val", "valid") if split == "valid" else (split,))]
    remedy = f"Put the images of the two domains in {split}A/ and {split}B/."
    return open_with_paths(originals.find(root, names, remedy))


def _paired(batch: Batch, rng: Rng, *, channels_first: bool) -> Batch:
    """Makes a row of each two samples. Until here they were apart, to get draws of their own."""
    a, b = (np.flatnonzero(batch["label"] == number) for number in range(2))
    rows, padding = batch["index"], batch["padding"]
    pairs = {"index": rows[a], "B_index": rows[b], "padding": padding[a] | padding[b]}
    images = np.moveaxis(batch["image"], -1, 1) if channels_first else batch["image"]
    for domain, own in zip(_DOMAINS, (a, b), strict=True):
        pairs[domain] = np.ascontiguousarray(images[own])
        pairs[f"{domain}_paths"] = [batch["path"][place] for place in own]
    return pairs


RECIPES = {"custom": _custom}
