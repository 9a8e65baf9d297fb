"""`pf.recipe`."""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pixfeed._arguments import check_options, keyword_options, one_of
from pixfeed._dataset import Dataset
from pixfeed._formats.splits import standard_split
from pixfeed._loader.loader import Loader

# Called as (root, split, *, its own options); gives the data and the Loader's arguments.
Recipe = Callable[..., tuple[Dataset, dict[str, Any]]]

_FAMILIES = ("progan", "vdvae", "diffusion", "nem", "wae")  # modules that have a dict RECIPES


def recipe(
    name: str, root: str | os.PathLike[str] | None = None, split: str = "train", **options: Any
) -> Loader:
    """The Loader of a published pipeline. Only "train" is shuffled.

    >>> loader = pf.recipe("vdvae/cifar10", "data", "valid", batch_size=64)  # doctest: +SKIP

    Args:
        name: Such as "progan/celeba", "vdvae/cifar10", "diffusion/imagenet64", "nem/shapes" or
            "wae/mnist". An unknown name gets the whole list.
        root: Where the original's files lie.
        split: "train", "valid" or "test".
        **options: The recipe's own options, and any of the Loader's.
    """
    build = _find(name)
    own = keyword_options(build)
    check_options(name, options, dict.fromkeys([*own, "batch_size", *keyword_options(Loader)]))
    chosen = {option: options.pop(option) for option in own if option in options}
    split = standard_split(split)
    data, defaults = build(None if root is None else Path(root).expanduser(), split, **chosen)
    arguments: dict[str, Any] = {"shuffle": split == "train"} | defaults | options
    return Loader(data, **arguments)


def _find(name: str) -> Recipe:
    family = str(name).partition("/")[0]
    recipes = _recipes_of(family) if family in _FAMILIES else {}
    if name not in recipes:
        one_of("name", name, [each for family in _FAMILIES for each in _recipes_of(family)])
    return recipes[name]


def _recipes_of(family: str) -> dict[str, Recipe]:
    recipes = importlib.import_module(f"pixfeed._recipes.{family}").RECIPES
    return {f"{family}/{name}": build for name, build in recipes.items()}
