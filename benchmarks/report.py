"""Medians of the rounds, as tables and a chart."""

import itertools
import math
import re
import statistics
from html import escape

from rich.console import Console
from rich.table import Table

from .contenders import NOTES
from .trial import Trial
from .workloads import CORES, FIRST_EPOCHS, varied

Row = dict[str, object]

# heading: (key, how to show it)
_COLUMNS = {
    "workload": ("workload", str),
    "contender": ("contender", str),
    "variant": ("variant", lambda variant: variant or "plain"),
    "images/s": ("rate", "{:,.0f}".format),
    "spread": ("spread", "{:.0%}".format),
    "vs. best peer": ("of_best_peer", "{:.2f}x".format),
    "of limit": ("of_limit", "{:.0%}".format),
    "CPU µs/image": ("cpu", lambda seconds: f"{seconds * 1e6:,.1f}"),
    "peak MB": ("memory", lambda size: f"{size / 1e6:,.0f}"),
    "first batch, s": ("first_batch", "{:.2f}".format),
    "per byte, of plain": ("of_plain", "{:.0%}".format),
    "GIL held": ("gil", "{:.1%}".format),
    "of CPU time": ("serial", "{:.1%}".format),
    "predicted on 16 cores": ("predicted", "{:,.0f}".format),
    "beside a busy thread": ("busy", "{:.0%}".format),
    "note": ("note", str),
}
_HIDDEN = {
    "peers": {"variant", "of_plain", "gil", "serial", "predicted"},
    "cliffs": {
        "contender",
        "of_best_peer",
        "of_limit",
        "memory",
        "first_batch",
        "gil",
        "serial",
        "predicted",
    },
    "gil": set(),
}


def summarise(rounds: dict[Trial, list[dict[str, float]]]) -> dict[Trial, Row]:
    rows = {}
    for trial, results in rounds.items():
        row = {key: statistics.median(result[key] for result in results) for key in results[0]}
        rates = [result["rate"] for result in results]
        if len(rates) > 1:
            row["spread"] = (max(rates) - min(rates)) / row["rate"]
        if note := NOTES.get((trial.contender, trial.workload)):
            row["note"] = note
        rows[trial] = trial._asdict() | row | {"rounds": results}
    for trial, row in rows.items():
        row |= _comparisons(trial, rows)
    return rows


def _comparisons(trial: Trial, rows: dict[Trial, Row]) -> dict[str, float]:
    rate, found = rows[trial]["rate"], {}
    if trial.variant is None:
        rates = {t.contender: r["rate"] for t, r in rows.items() if t[::2] == trial[::2]}
        if limit := rates.pop("limit", None):
            found["of_limit"] = rate / limit
        if peers := [rates[name] for name in rates if name != "pixfeed"]:
            found["of_best_peer"] = rate / max(peers)
        return found
    plain = trial._replace(variant="first epoch" if trial.variant in FIRST_EPOCHS else None)
    if plain in rows and plain != trial:
        size, plain_size = (math.prod(varied(t.workload, t.variant).shape) for t in (trial, plain))
        found["of_plain"] = rate * size / (rows[plain]["rate"] * plain_size)
    if share := rows[trial].get("gil"):  # the GIL's share can grow to the whole, and no further
        found["serial"] = share / (rate * rows[trial]["cpu"])
        found["predicted"] = rate * min(16 / CORES, 1 / share)
    return found


def _by_workload(rows: list[Row]) -> list[Row]:
    """The three trials of the mode `gil` as one row."""
    merged = {row["workload"]: {"workload": row["workload"]} for row in rows}
    for row in rows:
        own = merged[row["workload"]]
        own |= {key: row[key] for key in ("gil", "serial", "predicted") if key in row}
        if row["variant"] == "busy thread" and "of_plain" in row:
            own["busy"] = row["of_plain"]
    return list(merged.values())


def _cells(mode: str, rows: list[Row]) -> list[list[str]]:
    """The headings, then the rows."""
    rows = _by_workload(rows) if mode == "gil" else rows
    columns = {
        heading: (key, show)
        for heading, (key, show) in _COLUMNS.items()
        if key not in _HIDDEN[mode] and any(key in row for row in rows)
    }
    body = [
        [show(row[key]) if key in row else "" for key, show in columns.values()] for row in rows
    ]
    return [list(columns), *body]


def _is_text(heading: str) -> bool:
    return _COLUMNS[heading][0] in (*Trial._fields, "note")


def print_table(mode: str, rows: list[Row]) -> None:
    headings, *body = _cells(mode, rows)
    table = Table(title=mode)
    for heading in headings:
        table.add_column(heading, justify="left" if _is_text(heading) else "right")
    for _, group in itertools.groupby(body, lambda cells: cells[0]):
        for cells in group:
            table.add_row(*cells)
        table.add_section()
    Console(width=max(Console().width, 150)).print(table)


def markdown(mode: str, rows: list[Row]) -> str:
    headings, *body = _cells(mode, rows)
    rule = ["---" if _is_text(heading) else "--:" for heading in headings]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [headings, rule, *body])


def with_tables(page: str, tables: dict[str, list[Row]]) -> str:
    """The page with each mode's table between `<!-- mode -->` and `<!-- end -->`."""
    for mode, rows in tables.items():
        before, _, after = re.split(f"(?s)(<!-- {mode} -->.*?<!-- end -->)", page)
        page = f"{before}<!-- {mode} -->\n\n{markdown(mode, rows)}\n<!-- end -->{after}"
    return page


def chart(rows: list[Row]) -> str:
    """An SVG with a panel of bars for each workload. Whiskers span the rounds."""
    panels = [
        sorted(group, key=lambda row: -row["rate"])
        for _, group in itertools.groupby(rows, lambda row: row["workload"])
    ]
    shapes, top = [], 10
    for first in range(0, len(panels), 3):
        for column, panel in enumerate(panels[first : first + 3]):
            shapes += [
                f'<g transform="translate({10 + 320 * column} {top})">',
                *_bars(panel),
                "</g>",
            ]
        top += 40 + 18 * max(map(len, panels[first : first + 3]))
    size = f'width="{320 * min(len(panels), 3) + 10}" height="{top}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _bars(panel: list[Row]) -> list[str]:
    scale = 160 / max(result["rate"] for row in panel for result in row["rounds"])
    shapes = [f'<text y="14" font-weight="bold">{panel[0]["workload"]}, images/s</text>']
    for number, row in enumerate(panel):
        y, name = 24 + 18 * number, escape(row["contender"])
        fill = {"pixfeed": "#1f6feb", "limit": "#e3e6ea"}.get(name, "#98a2ad")
        ends = sorted(80 + result["rate"] * scale for result in row["rounds"])
        shapes += [
            f'<text x="74" y="{y + 11}" text-anchor="end">{name}</text>',
            f'<rect x="80" y="{y}" width="{row["rate"] * scale:.1f}" height="14" fill="{fill}"/>',
            f'<path d="M{ends[0]:.1f} {y + 7}H{ends[-1]:.1f}" stroke="black"/>',
            f'<text x="{ends[-1] + 4:.1f}" y="{y + 11}">{row["rate"]:,.0f}</text>',
        ]
    return shapes
