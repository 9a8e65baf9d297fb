"""`pixfeed check`."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import typer

from pixfeed._cli.flags import AsJson, Threads, thread_count, with_flags
from pixfeed._cli.source import Opened, Source, Unopened, open_splits, takes_source
from pixfeed._cli.terminal import Report, counted, say, say_json, size_lines, size_report, size_text
from pixfeed._util.errors import DataError

if TYPE_CHECKING:
    from pixfeed._dataset.table import Table
    from pixfeed._tools.inspect.check import Flaw, Scan

_EXAMPLES = 10
_NAMED_ROWS = 4  # on one line


@takes_source
def check(source: Source, threads: Threads = None, as_json: AsJson = False) -> None:
    """Read everything, and list the faults.

    It lists unreadable rows, label faults, NaNs, blank captions, colour profiles that matter,
    odd sizes, exact duplicates and rows that splits share. It exits with 1 if anything is
    unreadable; the rest is advice.

    \b
    Examples:
      pixfeed check ~/data/imagenet
      pixfeed check faces.zip --json > faults.json
    """
    from pixfeed._tools.inspect.check import scan, shared_rows

    splits = open_splits(source)
    errors = {name: its.error for name, its in splits.items() if isinstance(its, Unopened)}
    found = {name: _images(its) for name, its in splits.items()}
    scans = {
        name: scan(table, thread_count(threads), f"Reading {name or 'all rows'}")
        for name, table in found.items()
        if table is not None
    }
    if not scans:
        raise next(iter(errors.values()))
    named = {name: its for name, its in scans.items() if name}
    shared = shared_rows(named) if len(named) > 1 else []
    report = {
        "readable": not errors and not any(its.faults for its in scans.values()),
        "errors": [{"split": name, "error": with_flags(its)} for name, its in errors.items()],
        "splits": [_report(name, its, thread_count(threads)) for name, its in scans.items()],
        "shared": [{n: _rows(named[n].table, rows) for n, rows in it.items()} for it in shared],
    }
    if as_json:
        say_json(report)
    else:
        folder = os.path.join(os.path.abspath(source.words[0]), "")  # the same on every line
        say(*(line.replace(folder, "") if len(folder) > 1 else line for line in _lines(report)))
    raise typer.Exit(0 if report["readable"] else 1)


def _images(split: Opened | Unopened) -> "Table | None":
    """Faulty labels keep a source from opening, but its images can still be checked."""
    if isinstance(split, Opened):
        return split.table
    if split.source.function != "open":
        return None
    try:
        return dataclasses.replace(split.source, fields="image", label_offset=None).open().table
    except DataError:
        return None


def _report(split: str | None, scan: "Scan", threads: int) -> Report:
    from pixfeed._tools.inspect.check import duplicates, label_flaws, odd_sizes, value_flaws
    from pixfeed._tools.inspect.profiles import colour_flaws
    from pixfeed._tools.inspect.summary import size_counts

    def flaws(found: Iterable["Flaw"]) -> list[Report]:
        return [
            {"field": field, "problem": with_flags(problem), "rows": _rows(scan.table, rows)}
            for field, problem, rows in found
        ]

    repeated, odd, sizes = duplicates(scan), odd_sizes(scan), scan.main.sizes
    return {
        "split": split,
        "rows": len(scan.table),
        "unreadable": [
            _rows(scan.table, [row])[0] | {"field": field, "error": with_flags(error)}
            for row, field, error in scan.faults
        ],
        "label_faults": flaws(label_flaws(scan, repeated)),
        "value_faults": flaws([*value_flaws(scan), *colour_flaws(scan, threads)]),
        "sizes": size_report(size_counts(sizes)) if sizes.size else [],
        "odd_sizes": [
            row | {"height": height, "width": width}
            for row, (height, width) in zip(
                _rows(scan.table, odd), sizes[odd].tolist(), strict=True
            )
        ],
        "duplicates": [_rows(scan.table, group) for group in repeated],
    }


def _rows(table: "Table", rows: Iterable[Any]) -> list[Report]:
    from pixfeed._tools.inspect.reading import row_name

    return [{"row": int(row), "name": row_name(table, row)} for row in rows]


def _lines(report: Report) -> Iterator[str]:
    for split in report["splits"]:
        yield f"{split['split']}: " * bool(split["split"]) + counted(split["rows"], "row")
        yield from (f"  {line}" for line in _split_lines(split))
        yield ""
    if len(report["splits"]) > 1:
        yield from _section("shared between splits", report["shared"], _shared_line)
        yield ""
    for each in report["errors"]:
        yield f"Cannot open {each['split'] or 'it as it is'}: {each['error']}"
    bad = sum(len({each["row"] for each in split["unreadable"]}) for split in report["splits"])
    if bad:
        yield f"{counted(bad, 'row')} cannot be read."
    elif report["readable"]:
        yield "Every row can be read."


def _split_lines(split: Report) -> Iterator[str]:
    by_error: dict[str, list[Report]] = {}  # one damaged chunk spoils many rows
    for each in split["unreadable"]:
        by_error.setdefault(each["error"], []).append(each)
    yield f"unreadable: {len(split['unreadable']):,}" if by_error else "unreadable: none"
    for error, rows in by_error.items():
        is_named = len(rows) == 1 and rows[0]["name"] in error
        yield f"  {error}" if is_named else f"  {_names(rows)}: {error}"
    yield from _section("label faults", split["label_faults"], _flaw_line)
    yield from _section("other faults", split["value_faults"], _flaw_line)
    if split["sizes"]:
        yield f"sizes: {size_lines(split['sizes'])[0]}"
        yield from _section(
            "odd sizes", split["odd_sizes"], lambda row: f"{row['name']} is {size_text(row)}"
        )
    spare = sum(len(group) - 1 for group in split["duplicates"])
    yield from _section("duplicates", split["duplicates"], lambda it: _names(it, " = "), spare)


def _section(
    title: str, items: list[Any], line: Callable[[Any], str], count: int | None = None
) -> Iterator[str]:
    yield f"{title}: {count or len(items):,}" if items else f"{title}: none"
    yield from (f"  {line(item)}" for item in items[:_EXAMPLES])
    if len(items) > _EXAMPLES:
        yield "  ... (--json has all)"


def _flaw_line(flaw: Report) -> str:
    where = f" in {counted(len(flaw['rows']), 'row')}: {_names(flaw['rows'])}"
    field = "" if flaw["field"] == "label" else f"{flaw['field']}: "
    return f"{field}{flaw['problem']}{where if flaw['rows'] else ''}"


def _shared_line(group: Report) -> str:
    return " = ".join(f"{_names(rows)} ({split})" for split, rows in group.items())


def _names(rows: list[Report], between: str = ", ") -> str:
    more = f" and {len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else ""
    return between.join(str(row["name"]) for row in rows[:_NAMED_ROWS]) + more
