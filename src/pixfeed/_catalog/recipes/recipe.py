"""`pf.recipe`."""

import importlib
import os
from collections.abc import Callable
from typing import Any

from pixfeed._catalog.load import local_root
from pixfeed._catalog.recipes.originals import first_rows
from pixfeed._dataset.dataset import Dataset
from pixfeed._formats.splits import standard_split
from pixfeed._loader.loader import Loader
from pixfeed._util.arguments import check_options, flag, keyword_options, one_of
from pixfeed._util.errors import Message, Option

# Called as (root, split, *, its own options). It returns the data, and defaults for the Loader's
# options and for those in _COMMON.
Recipe = Callable[..., tuple[Dataset, dict[str, Any]]]

# Modules that have a dict RECIPES.
FAMILIES = (
    *("adm", "dit", "edm", "edm2", "diffusers", "pix2pix", "cyclegan"),
    *("progan", "vdvae", "diffusion", "nem", "wae"),
)
_COMMON = "limit", "select", "cache"
_ONLY_IN_TRANSFORMS = (
    *("frames", "stride", "random_window", "noise", "p", "time_major", "symmetric"),
    *("random_flip", "proportion_empty_prompts", "random_crop"),
)


def recipe(
    name: str, root: str | os.PathLike[str] | None = None, split: str = "train", **options: Any
) -> Loader:
    """The Loader of a published pipeline. Only "train" is shuffled.

    >>> loader = pf.recipe("vdvae/cifar10", "data", "valid", batch_size=64)  # doctest: +SKIP

    Args:
        name: Such as "dit/imagenet", "edm/custom", "diffusers/sdxl", "pix2pix/custom" or
            "progan/celeba". An unknown name gets the whole list.
        root: The path of the original's files.
        split: "train", "valid" or "test".
        **options: The recipe's own options, any of the Loader's, and three that all recipes have.
            `limit` keeps the first rows of the split (0 keeps all), `select` gives the listed rows
            in their order, and `cache` keeps the prepared rows on disk.
    """
    build = _find(name)
    own = keyword_options(build)
    check_options(
        name, options, dict.fromkeys([*own, *_COMMON, "batch_size", *keyword_options(Loader)])
    )
    chosen = {option: options.pop(option) for option in own if option in options}
    overridden = [option for option in _ONLY_IN_TRANSFORMS if option in chosen]
    if overridden and "transforms" in options:
        template = (
            "{transforms} replaces the recipe's own, so {} would do nothing. Leave it out, and put "
            "the transform for it in your list."
        )
        raise ValueError(Message("", template, Option(overridden[0])))
    split = standard_split(split)
    data, defaults = build(local_root(root), split, **chosen)
    defaults = {"shuffle": split == "train", "limit": None, "cache": False} | defaults
    if (rows := options.pop("select", None)) is not None:
        defaults |= {"shuffle": False, "limit": None, "last": "keep"}
    arguments = defaults | options
    data = first_rows(data, arguments.pop("limit"), split)
    data = data if rows is None else data.select(rows)
    return Loader(data.cache() if flag("cache", arguments.pop("cache")) else data, **arguments)


def _find(name: str) -> Recipe:
    family = str(name).partition("/")[0]
    recipes = recipes_of(family) if family in FAMILIES else {}
    if name not in recipes:
        one_of("name", name, [each for family in FAMILIES for each in recipes_of(family)])
    return recipes[name]


def recipes_of(family: str) -> dict[str, Recipe]:
    recipes = importlib.import_module(f"pixfeed._catalog.recipes.{family}").RECIPES
    return {f"{family}/{name}": build for name, build in recipes.items()}
