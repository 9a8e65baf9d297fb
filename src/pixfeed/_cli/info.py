"""`pixfeed info`."""

from collections.abc import Iterator
from typing import Any

import typer

from pixfeed._cli.flags import AsJson, with_flags
from pixfeed._cli.source import Opened, Source, Unopened, open_splits, takes_source
from pixfeed._cli.terminal import (
    Report,
    aligned,
    complain,
    counted,
    say,
    say_json,
    size_lines,
    size_report,
)

_LISTED_CLASSES = 20
_UNMARKED = "picture", "plain"  # the kinds that the text does not name
_SHOWN_TEXT = 60  # characters
_JSON_FORMATS = {  # scripts may compare these, so they keep their first wording
    "a folder of images": "a folder of pictures",
    "a zip or tar of images": "a zip or tar of pictures",
}


@takes_source
def info(source: Source, as_json: AsJson = False) -> None:
    """Describe splits, fields, classes and sizes.

    It reads only headers and labels, says what was inferred and which option overrides that, and
    ends with the line of Python that opens the data.

    \b
    Examples:
      pixfeed info ~/data/celeba.zip
      pixfeed info "shards/train-*.tar" --json
      pixfeed info image=photos mask=masks
      pixfeed info vdvae/cifar10 --root ~/data
    """
    splits = open_splits(source)
    failed = {name: its.error for name, its in splits.items() if isinstance(its, Unopened)}
    if len(failed) == len(splits):
        raise next(iter(failed.values()))
    reports = [_report(name, its) for name, its in splits.items() if isinstance(its, Opened)]
    if as_json:
        for report in reports:
            report["format"] = _JSON_FORMATS.get(report["format"], report["format"])
        say_json({"splits": reports})
    else:
        for number, report in enumerate(reports):
            say(*[""] * (number > 0), *_lines(report))
    for name, error in failed.items():
        complain(f"Error in {name}", with_flags(error))
    raise typer.Exit(1 if failed else 0)


def _report(split: str | None, opened: Opened) -> Report:
    from pixfeed._tools.inspect import summary
    from pixfeed._tools.inspect.reading import as_rows

    table, fields, classes = opened.table, {}, None
    for name, (shape, dtype) in table.fields.items():
        column = table.columns[name]
        field: Report = {"kind": column.spec.kind, "dtype": str(dtype), "shape": list(shape)}
        if dtype.hasobject:
            field |= {"dtype": "str", "first": table.read(as_rows(range(1)), [name])[name][0]}
        if levels := column.lower_levels():
            field["lower_levels"] = len(levels)
        if column.spec.varies:
            field["sizes"] = size_report(summary.sampled_sizes(table, name))
        if videos := summary.video_summary(table, name):
            field["videos"] = videos
        fields[name] = field
    if summary.has_classes(table):
        names = dict(enumerate(table.classes or ())) | {summary.UNLABELLED: "(unlabelled)"}
        counts = summary.class_counts(table).items()
        classes = [{"label": n, "name": names.get(n), "rows": rows} for n, rows in counts]
    return {
        "source": table.origin.source,
        "format": table.origin.format,
        "layout": table.origin.layout,
        "decisions": list(map(with_flags, table.origin.decisions)),
        "split": split,
        "rows": len(table),
        "fields": fields,
        "classes": classes,
        "class_names": table.classes,
        "ignored_files": table.origin.ignored,
        "fingerprint": table.fingerprint,
        "license": table.origin.license,
        "citation": table.origin.citation,
        "python": opened.python,
    }


def _lines(report: Report) -> list[str]:
    ignored = report["ignored_files"]
    entries: dict[str, Any] = {
        "source": [report["source"]],
        "format": [report["format"]],
        "layout": [report["layout"], *report["decisions"]],
        "split": [report["split"]],
        "rows": [f"{report['rows']:,}"],
        "fields": aligned(_field_cells(*each) for each in report["fields"].items()),
        "sizes": list(_size_lines(report)),
        "lengths": list(_length_lines(report)),
        "classes": list(_class_lines(report)),
        "ignored": [ignored and counted(ignored, "other file")],
        **{key: [report[key]] for key in ("fingerprint", "license", "citation", "python")},
    }
    return aligned(
        (key * (number == 0), line)
        for key, lines in entries.items()
        for number, line in enumerate(filter(None, lines))
    )


def _field_cells(name: str, field: Report) -> tuple[str, ...]:
    if field["dtype"] == "str":
        text = str(field["first"])
        return name, "str", f'"{text[:_SHOWN_TEXT]}{"..." * (len(text) > _SHOWN_TEXT)}"'
    shape = str(tuple(field["shape"])).replace("None", "varies")
    if "lower_levels" in field:
        shape += f", and {counted(field['lower_levels'], 'lower level')}"
    return name, field["dtype"], shape + f", a {field['kind']}" * (field["kind"] not in _UNMARKED)


def _size_lines(report: Report) -> Iterator[str]:
    sized = {name: its["sizes"] for name, its in report["fields"].items() if its.get("sizes")}
    for name, sizes in sized.items():
        first, *others = size_lines(sizes)
        yield f"{name}: " * (len(sized) > 1) + first + _sampled(sizes, report["rows"])
        yield from others


def _length_lines(report: Report) -> Iterator[str]:
    timed = {name: its["videos"] for name, its in report["fields"].items() if "videos" in its}
    for name, videos in timed.items():
        spans = [
            _span(videos[unit], unit) for unit in ("frames", "seconds", "fps") if unit in videos
        ]
        spans += [f"{videos['unreadable']:,} unreadable"] * bool(videos["unreadable"])
        yield f"{name}: " * (len(timed) > 1) + ", ".join(spans) + _sampled([videos], report["rows"])


def _span(spread: Report, unit: str) -> str:
    low, median, high = (f"{value:,.10g}" for value in spread.values())
    return f"{low} {unit}" if low == high else f"{low} to {high} {unit} (median {median})"


def _class_lines(report: Report) -> Iterator[str]:
    classes = report["classes"]
    if not classes:
        if names := report["class_names"]:  # those of a vector's entries
            yield f"{len(names):,}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}"
        return
    sizes = {each["rows"] for each in classes if each["label"] >= 0} or {0}
    span = f"{min(sizes):,}" + f" to {max(sizes):,}" * (len(sizes) > 1)
    count = sum(each["label"] >= 0 for each in classes)
    yield f"{count:,}, with {span} row{'s' * (span != '1')} each{_sampled(classes, report['rows'])}"
    shown = classes if len(classes) <= _LISTED_CLASSES else classes[: _LISTED_CLASSES // 2]
    named = any(each["name"] not in (None, str(each["label"])) for each in shown)
    cells = [(it["label"], *[it["name"] or ""] * named, f"{it['rows']:,}") for it in shown]
    yield from aligned(cells, "> >" if named else ">>")
    if len(shown) < len(classes):
        yield f"and {len(classes) - len(shown):,} more; --json has all"


def _sampled(counts: list[Report], rows: int) -> str:
    total = sum(each["rows"] for each in counts)
    return f" (in a sample of {total:,} rows)" if total < rows else ""
