"""`pixfeed download`."""

from typing import Annotated

import typer

from pixfeed._cli.source import Source
from pixfeed._cli.splits import Unopened, open_splits
from pixfeed._cli.terminal import AsJson, Report, say, say_json, table
from pixfeed._dataset.dataset import table_of
from pixfeed._util.arguments import one_of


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
        data = opened.data
        reports.append(
            {"name": source.words[0], "split": split, "rows": len(data)}
            | {
                "source": table_of(data).origin.source,
                "license": data.license,
                "python": opened.python,
            }
        )
    if echo:
        cells = [(it["name"], it["split"], f"{it['rows']:,} rows", it["source"]) for it in reports]
        say(*table(cells, "  >"))
        say(f"  License: {data.license}" if data.license else "  It is generated as it is read.")
    return reports
