"""The data of "Diffusion Models Beat GANs on Image Synthesis" (Dhariwal and Nichol, 2021)."""

import math
from pathlib import Path

import numpy as np

from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._transforms.crop import RandomCrop
from pixfeed._util.arguments import flag, whole_number
from pixfeed._util.errors import Message, warn

_LEAST_CROP = 0.8  # of the shorter side


def _imagenet(
    root: Path | None,
    split: str,
    *,
    size: int = 256,
    random_crop: bool = False,
    random_flip: bool = True,
    class_cond: bool = True,
    cache: bool = False,  # common to all recipes, but of no use to the random crop
) -> originals.Built:
    size = whole_number("size", size, 1)
    at_random = flag("random_crop", random_crop) and split == "train"
    if at_random and cache:
        template = "{random_crop} resizes each image anew at every visit. Leave out {cache}."
        raise ValueError(Message("", template))
    transforms = [*originals.flips(random_flip, split), originals.to_floats()]
    folder = originals.split_folder(originals.required_root(root, "ImageNet's images"), split)
    data = open_source(folder, layout="plain", fields=["image"], plain_convert=True)
    paths = [name.split("/") for name in data.names[:].tolist()]
    if flag("class_cond", class_cond):
        data = _labelled(data, [path[-1].partition("_")[0] for path in paths])
    data = data.select(sorted(range(len(paths)), key=paths.__getitem__))  # depth first
    if at_random:
        transforms.insert(0, RandomCrop(size, short_side=(size, math.ceil(size / _LEAST_CROP))))
    else:
        data = data.resize(size, "adm")
    return data, {
        "batch_size": 32,
        "transforms": transforms,
        "endless": split == "train",
        "channels_first": True,
        "cache": cache,
    }


def _labelled(data: Dataset, prefixes: list[str]) -> Dataset:
    ranks = {name: rank for rank, name in enumerate(sorted(set(prefixes)))}
    if len(prefixes) > 1 and len(ranks) in (1, len(prefixes)):
        problem = (
            "ADM's class is a file's name up to its first underscore, so the images of "
            f"{table_of(data).origin.source} have "
            + (f"the one class {prefixes[0]!r}." if len(ranks) == 1 else "a class each.")
        )
        remedy = 'Give {class_cond}, or use "dit/imagenet", whose classes are the folders.'
        warn(Message(problem, remedy, class_cond=False))
    labels = np.array([ranks[name] for name in prefixes], np.int64)
    return originals.with_labels(data, ArrayColumn(labels), list(ranks))


RECIPES = {"imagenet": _imagenet}
