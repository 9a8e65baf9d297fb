"""`pixfeed list` and `pixfeed download`."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pixfeed._cli.flags import AsJson
from pixfeed._cli.source import Source, Unopened, open_splits
from pixfeed._cli.terminal import Report, aligned, say, say_json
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
        say("Datasets, for pf.load:", *aligned(map(_cells, datasets.values()), indent=2))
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


class _Named(Source):
    function = "load"  # even if a folder here has the same name


def download(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="From `pixfeed list`.")],
    root: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="By default, in the cache folder.")
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="By default all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download well-known datasets.

    Files that are there are kept. New ones appear only once their checksum is right. Where
    you must accept a dataset's terms yourself, the error says what to fetch and where to put it.

    \b
    Examples:
      pixfeed download mnist cifar10 --root ~/data
    """
    from pixfeed._catalog.summaries import SUMMARIES

    for name in names:
        one_of("NAME", name, SUMMARIES)
    reports = [
        report
        for name in dict.fromkeys(names)
        for report in _fetch(_Named([name], split, root), echo=not as_json)
    ]
    if as_json:
        say_json({"datasets": reports})


def _fetch(source: Source, echo: bool) -> list[Report]:
    reports = []
    for split, opened in open_splits(source).items():
        if isinstance(opened, Unopened):
            raise opened.error
        origin = opened.table.origin
        reports.append(
            {
                "name": source.words[0],
                "split": split,
                "rows": len(opened.data),
                "source": origin.source,
                "license": origin.license,
                "python": opened.python,
            }
        )
    if echo:
        cells = [(it["name"], it["split"], f"{it['rows']:,} rows", it["source"]) for it in reports]
        say(*aligned(cells, "  >"))
        terms = origin.license
        say(f"  License: {terms}" if terms else "  It is generated as it is read.")
    return reports
