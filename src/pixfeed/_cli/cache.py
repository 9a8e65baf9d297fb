"""`pixfeed cache`."""

import datetime
import os
import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from pixfeed._cli.flags import AsJson
from pixfeed._cli.source import Source, Unopened, open_splits, takes_source
from pixfeed._cli.terminal import Report, aligned, complain, counted, say, say_json
from pixfeed._util.arguments import real_number
from pixfeed._util.errors import in_units

if TYPE_CHECKING:
    from pixfeed._io.cache_entries import Entry

_DAY = 86_400
_SIZE = re.compile(r"(\d+\.?\d*) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Fill, list and prune the cache folder.\n\nPIXFEED_CACHE says where it is.",
)


@app.command()
@takes_source
def build(
    source: Source,
    ray: Annotated[
        bool, typer.Option("--ray", help="Use a Ray cluster that shares the cache folder.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Prepare every row now, ahead of training.

    It can be interrupted, and goes on where it stopped. A program finds the cache if it opens
    and resizes the data in the same way, as the printed line does.

    \b
    Examples:
      pixfeed cache build ffhq.zip --resize 256
      pixfeed cache build /shared/imagenet --split train --resize 256 --crop adm --ray
    """
    from pixfeed._dataset.cache import caches_of
    from pixfeed._dataset.dataset import table_of

    started = time.perf_counter()
    data, loader, python = source.open()
    table = table_of(data.cache(fill="ray" if ray else "threads"))
    stores = [(cache.store, slots) for cache, slots in caches_of(table)]
    report: Report = {
        "rows": len(data),
        "bytes": sum(int(it.row_sizes(slots[~it.absent(slots)]).sum()) for it, slots in stores),
        "complete": not any(it.absent(slots).any() for it, slots in stores),
        "seconds": time.perf_counter() - started,
        "python": f"{python}.cache()" if loader is None else f"{python[:-1]}, cache=True)",
    }
    if as_json:
        say_json(report)
    elif stores:
        which = "Cached" if report["complete"] else "Cached the readable ones of"
        size, seconds = in_units(report["bytes"]), report["seconds"]
        say(f"{which} {counted(len(data), 'row')} ({size}) in {seconds:.1f} s.", report["python"])
    else:
        say("These rows are as quick to read without a cache, so none was made.")
    raise typer.Exit(0 if report["complete"] else 1)


@app.command("list")
def list_cache(as_json: AsJson = False) -> None:
    """Show each entry's source, size and last use.

    \b
    Examples:
      pixfeed cache list
    """
    from pixfeed._io.cache_entries import list_entries
    from pixfeed._io.cache_folder import cache_folder

    entries = list_entries()
    if as_json:
        say_json({"folder": str(cache_folder())} | _report(entries))
    else:
        say(*_lines(entries), f"{_total(entries)} in {cache_folder()}")


@app.command()
def prune(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="ENTRY", help="Entries as they are listed, or kinds such as rows."),
    ] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Those not opened for this long.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Those whose source contains this.")
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The least recently used, until the rest fit in it."),
    ] = None,
    unused_by: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="The latents of rows that this source no longer has."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An option with which you open SOURCE."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that can be made again.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the entries that meet all conditions.

    Encoded latents and downloads go only if they are named. Files that pixfeed did not write
    always stay.

    \b
    Examples:
      pixfeed cache prune --older-than 30 --dry-run
      pixfeed cache prune --max-size 200GB
      pixfeed cache prune --source ffhq.zip
      pixfeed cache prune datasets/cifar10
      pixfeed cache prune --unused-by photos/
    """
    from pixfeed._io.cache_entries import COSTLY, least_recently_used, list_entries, remove

    chooses_entries = names or everything or (source, older_than, max_size) != (None,) * 3
    if unused_by is not None:
        if chooses_entries:
            raise ValueError("--unused-by removes rows, not whole entries. Give it by itself.")
        _prune_rows(Source([unused_by], settings=settings), dry_run, as_json)
        return
    if settings:
        raise ValueError("--set is for the source of --unused-by. Leave it out.")
    if not chooses_entries:
        raise ValueError(
            "Say what to remove: ENTRY, --older-than, --source, --max-size, --unused-by or --all."
        )
    if source == "":
        raise ValueError("--source is empty, and so would match every entry.")
    chosen = _named(list_entries(), names) if names else list_entries()
    if older_than is not None:
        latest = time.time() - real_number("--older-than", older_than, 0) * _DAY
        chosen = [entry for entry in chosen if entry.last_use <= latest]
    if source:
        text = os.path.abspath(source) if os.path.exists(source) else source
        chosen = [entry for entry in chosen if text in entry.source]
    spared = [entry for entry in chosen if entry.kind in COSTLY and not names]
    chosen = [entry for entry in chosen if entry not in spared]
    if max_size is not None:
        chosen = least_recently_used(chosen, _bytes(max_size))
    gone = []
    for entry in chosen:
        if dry_run or remove(entry):
            gone.append(entry)
        else:
            complain("Warning", f"{entry.name} is being written, so it stays.")
    if as_json:
        say_json({"dry_run": dry_run} | _report(gone))
        return
    say(*_lines(gone), f"{'Would remove' if dry_run else 'Removed'} {_total(gone)}.")
    if spared:
        say(f"Latents and downloads go only if they are named: {_total(spared)}.")


def _prune_rows(source: Source, dry_run: bool, as_json: bool) -> None:
    from pixfeed._dataset.encode.uses import prune_unused

    path, tables = source.words[0], []
    if any(each.partition("=")[0].strip() == "split" for each in source.settings or ()):
        raise ValueError("--unused-by keeps the rows of all splits. Leave out --set split.")
    for opened in open_splits(source).values():
        if isinstance(opened, Unopened):
            raise opened.error
        tables.append(opened.table)
    gone = list(prune_unused(tables, dry_run))
    rows, size = sum(each.rows for each in gone), sum(each.size for each in gone)
    if as_json:
        listed = [{"name": each.name, "rows": each.rows, "bytes": each.size} for each in gone]
        say_json({"dry_run": dry_run, "rows": rows, "bytes": size, "entries": listed})
    else:
        verb = "Would remove" if dry_run else "Removed"
        say(f"{verb} {counted(rows, 'encoded row')} ({in_units(size)}) that {path} no longer has.")


def _named(entries: list["Entry"], names: list[str]) -> list["Entry"]:
    for name in names:
        if not any(entry.is_called(name) for entry in entries):
            raise ValueError(f"The cache has no entry {name!r}. See `pixfeed cache list`.")
    return [entry for entry in entries if any(map(entry.is_called, names))]


def _bytes(text: str) -> float:
    size = _SIZE.fullmatch(text.strip())
    if size is None or (size[0] == size[1] and float(size[1])):  # a bare 50 may have meant 50GB
        raise ValueError(f"--max-size takes a size with its unit, such as 50GB, not {text!r}.")
    power = " kmgt".index((size[2] or " ").lower())
    return float(float(size[1]) * (1024 if size[3] else 1000) ** power)


def _report(entries: list["Entry"]) -> Report:
    listed = [
        {"name": entry.name, "source": entry.source, "content": entry.content}
        | {"bytes": entry.size, "last_use": _moment(entry).isoformat(timespec="seconds")}
        for entry in entries
    ]
    return {"bytes": sum(entry.size for entry in entries), "entries": listed}


def _lines(entries: list["Entry"]) -> list[str]:
    rows = [
        (
            re.sub(r"([0-9a-f]{8})[0-9a-f]{8,}.*", r"\1", entry.name),
            in_units(entry.size),
            f"{_moment(entry):%Y-%m-%d %H:%M}",
            entry.source + f": {entry.content}" * bool(entry.content),
        )
        for entry in entries
    ]
    return aligned([("entry", "size", "last use", "source"), *rows], " >") if rows else []


def _moment(entry: "Entry") -> datetime.datetime:
    return datetime.datetime.fromtimestamp(entry.last_use).astimezone()


def _total(entries: list["Entry"]) -> str:
    size = in_units(sum(entry.size for entry in entries))
    return f"{counted(len(entries), 'entry', 'entries')} ({size})"
