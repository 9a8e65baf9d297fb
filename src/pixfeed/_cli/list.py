"""`pixfeed list`."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pixfeed._cli.terminal import AsJson, Report, say, say_json, table
from pixfeed._util.arguments import one_of


def list_names(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Show this one, with its options.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the datasets and recipes that have a name.

    Each name can stand for SOURCE in the other commands, with its options after --set.

    \b
    Examples:
      pixfeed list
      pixfeed list flying-shapes
    """
    from pixfeed._catalog.load import DATASETS
    from pixfeed._catalog.recipes.recipe import FAMILIES, recipes_of
    from pixfeed._catalog.summaries import SUMMARIES

    datasets = {
        each: {"name": each, **SUMMARIES[each]._asdict(), "options": _options(build)}
        for each, build in DATASETS.items()
    }
    recipes: dict[str, Report] = {
        each: {"name": each, "options": _options(build)}
        for family in FAMILIES
        for each, build in recipes_of(family).items()
    }
    if name is not None:
        chosen = (datasets | recipes)[one_of("NAME", name, datasets | recipes)]
        (say_json if as_json else _say_one)(chosen)
    elif as_json:
        say_json({"datasets": list(datasets.values()), "recipes": list(recipes.values())})
    else:
        say("Datasets, for pf.load:", *table(map(_cells, datasets.values()), indent=2))
        say("", "Recipes, for pf.recipe:")
        for family in FAMILIES:
            text = ", ".join(each for each in recipes if each.startswith(f"{family}/"))
            lines = textwrap.wrap(text, 76, subsequent_indent="  ", break_on_hyphens=False)
            say(*(f"  {line}" for line in lines))
        say("", "`pixfeed list NAME` shows the options of one.")


def _options(build: Callable[..., Any]) -> dict[str, str]:
    """Each default, as it is written in Python."""
    parameters = inspect.signature(build).parameters.values()
    return {each.name: repr(each.default) for each in parameters if each.kind is each.KEYWORD_ONLY}


def _cells(dataset: Report) -> tuple[str, ...]:
    return dataset["name"], dataset["obtained"], dataset["content"]


def _say_one(entry: Report) -> None:
    if "splits" in entry:
        say("  ".join(_cells(entry)), f"Splits: {', '.join(entry['splits'])}")
    else:
        say(f"{entry['name']}  a recipe, which also takes the Loader's options")
    options = [f"  --set {name}={default}" for name, default in entry["options"].items()]
    say("Its options, with their defaults:" if options else "It has no options.", *options)
