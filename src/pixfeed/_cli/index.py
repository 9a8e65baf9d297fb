"""`pixfeed index`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from pixfeed._cli.flags import AsJson
from pixfeed._cli.source import Source, Unopened, open_splits, takes_source
from pixfeed._cli.terminal import Report, counted, say, say_json
from pixfeed._util.errors import in_units

_INDEXING = "storage_options", "index", "fill", "skip_damaged"  # of the options of `pf.open`


@takes_source
def index(
    source: Source,
    to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Also write each shard's index there, for --index."),
    ] = None,
    ray: Annotated[
        bool, typer.Option("--ray", help="Use a Ray cluster that shares the cache folder.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Index tars and zips now, ahead of training.

    It can be interrupted, and goes on where it stopped. Several processes that share the cache
    folder split the shards among them.

    \b
    Examples:
      pixfeed index 'laion/{00000..09999}.tar'
      pixfeed index s3://bucket/laion --to laion-index --ray
    """
    from pixfeed._io.urls import is_url
    from pixfeed._tools.ship import ship_indexes

    if source.function != "open":
        raise ValueError("index takes paths or URLs, not the name of a dataset or recipe.")
    if to is not None and is_url(to):
        raise ValueError("--to takes a local folder. Upload that with your storage's own tool.")
    started, rows = time.perf_counter(), 0
    source = source.with_settings(fill="ray" if ray else None)
    for opened in open_splits(source).values():
        if isinstance(opened, Unopened):
            raise opened.error
        rows += len(opened.data)
    report: Report = {"rows": rows}
    if to is not None:
        paths, options = source.paths(), source.open_options()
        options = {key: options[key] for key in options.keys() & _INDEXING}
        shipments = [
            ship_indexes([each] if isinstance(each, str) else each, Path(to), options)
            for each in (paths.values() if isinstance(paths, dict) else [paths])
        ]
        report["shards"], report["bytes"] = map(sum, zip(*shipments, strict=True))
    report["seconds"] = time.perf_counter() - started
    if as_json:
        say_json(report)
        return
    say(f"Indexed {counted(rows, 'row')} in {report['seconds']:.1f} s.")
    if to is not None:
        written = f"{counted(report['shards'], 'shard')} ({in_units(report['bytes'])})"
        say(f"Wrote the indexes of {written} to {to}. Give that as index= or --index.")
