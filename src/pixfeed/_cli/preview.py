"""`pixfeed preview`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pixfeed._cli.flags import AsJson, with_flags
from pixfeed._cli.protection import check_apart, expanded_path
from pixfeed._cli.source import Source, takes_source
from pixfeed._cli.terminal import complain, counted, say, say_json
from pixfeed._io.urls import without_credentials
from pixfeed._util.arguments import one_of
from pixfeed._util.progress import progress

if TYPE_CHECKING:
    from pixfeed._dataset.table import Table

_COUNTS = {"samples": 32, "batch": 32, "noise": 4, "levels": 4, "buckets": 6}
_CLIPS_IN_ROWS, _WITH_MASKS = 6, 16


def _option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **limits)


@takes_source
def preview(
    source: Source,
    out: Annotated[
        Path, typer.Option(metavar="FILE", dir_okay=False, help="A .png or .jpg; .gif plays clips.")
    ] = Path("pixfeed-preview.png"),
    show: Annotated[
        str | None, _option("VIEW", "samples, noise, levels, buckets, or a recipe's batch.")
    ] = None,
    count: Annotated[int | None, _option("N", "Rows to show, or rows per bucket.", min=1)] = None,
    rows: Annotated[str | None, _option("A,B", "Show these rows, not random ones.")] = None,
    seed: Annotated[int | None, _option("N", "Chooses other rows and noise.", min=0)] = None,
    schedule: Annotated[
        str | None, _option("NAME", "Of the noise: cosine, linear, scaled-linear, sigmoid or flow.")
    ] = None,
    position: Annotated[int | None, _option("N", "Where a recipe's batch starts.", min=0)] = None,
    columns: Annotated[int | None, _option("N", "Samples side by side.", min=1)] = None,
    size: Annotated[int | None, _option("PIXELS", "A tile's longer side.", min=1, max=4096)] = None,
    shown: Annotated[
        str | None, _option("BLACK,WHITE", "The values of black and white.", "--range")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw what the model will see.

    It writes a labelled contact sheet, a GIF of clips, or a scatter plot of points.

    \b
    Examples:
      pixfeed preview photos/ --resize 64 --out sheet.png
      pixfeed preview cifar10 --show noise --schedule linear
      pixfeed preview ffhq.zip --show levels
      pixfeed preview photos/ --buckets 512
      pixfeed preview flying-shapes --out clips.gif
      pixfeed preview progan/celeba --root data --position 900000
    """
    import numpy as np

    from pixfeed._dataset.sample import random_rows
    from pixfeed._tools.preview import views

    show = _view(show, source, rows, schedule, position)
    if show == "buckets" and out.suffix.lower() == ".gif":
        raise ValueError("Buckets are not animated. Give --out a .png or .jpg.")
    out, ends = expanded_path(out), None if shown is None else _ends(shown)
    views.check_target(out)
    check_apart(source, [out], replaces_within_root=True)
    given = {"batch_size": count, "seed": seed}  # otherwise a recipe keeps its own
    options = {name: value for name, value in given.items() if value is not None}
    opened = source.open(**options, to="numpy", channels_first=False, threads=0)
    table, loader, position = opened.table, opened.loader, position or 0
    if not len(table):
        raise ValueError("The source has no rows to show.")
    title = f"{without_credentials(' '.join(source.words))}, {counted(len(table), 'row')}"
    style = views.Style(title, columns, size, ends, animated=out.suffix.lower() == ".gif")
    count, seed = count or _usual_count(table, show, style.animated), seed or 0
    if rows is None:
        chosen = random_rows(len(table), count, seed)
    else:
        chosen = np.array(_rows(rows, len(table)), np.int64)
    with progress("Drawing"):
        if show == "batch" and loader is not None:
            drawing = views.batch(table, loader.at(position), position, count, style)
        elif show == "noise":
            drawing = views.noise(table, chosen, style, schedule or "cosine", seed)
        elif show == "levels":
            drawing = views.levels(table, chosen, style)
        elif show == "buckets":
            drawing = views.buckets(table, count, style, seed)
        else:
            drawing = views.samples(table, chosen, style)
        views.save(drawing.frames, out)
    for fault in drawing.faults:
        complain("Warning", with_flags(fault))
    if as_json:
        report = {"file": str(out), "view": show, "frames": len(drawing.frames)}
        names = table.names.read(table.selection(np.array(drawing.rows, np.int64))).tolist()
        say_json(report | {"rows": drawing.rows, "names": names, "notes": drawing.notes})
    else:
        say(f"Drew {counted(len(drawing.rows), 'row')} into {out}", *drawing.notes)


def _view(
    show: str | None,
    source: Source,
    rows: str | None,
    schedule: str | None,
    position: int | None,
) -> str:
    """The view that is named or implied. A flag that it would ignore is an error."""
    is_recipe = source.function == "recipe"
    if show is None:
        usual = "buckets" if source.buckets else "batch" if is_recipe else "samples"
        show = "noise" if schedule else "samples" if rows else usual
    if one_of("--show", show, _COUNTS) == "batch" and not is_recipe:
        raise ValueError("Only a recipe makes batches. Give one from `pixfeed list` as SOURCE.")
    for flag, value, views in (
        ("--rows", rows, ("samples", "noise", "levels")),
        ("--schedule", schedule, ("noise",)),
        ("--position", position, ("batch",)),
    ):
        if value is not None and show not in views:
            raise ValueError(f"{flag} does nothing for the view {show!r}. Leave it out.")
    return show


def _usual_count(table: "Table", show: str, animated: bool) -> int:
    from pixfeed._dataset.sample import DEFAULT_POINTS, pixel_fields

    if not (fields := pixel_fields(table)):
        return DEFAULT_POINTS
    if len(table.fields[fields[0]].shape) == 4 and not animated:
        return min(_COUNTS[show], _CLIPS_IN_ROWS)
    return min(_COUNTS[show], _WITH_MASKS) if fields[1:] else _COUNTS[show]


def _rows(text: str, length: int) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) < length for part in parts):
        raise ValueError(f"--rows takes numbers from 0 to {length - 1}, with commas, not {text!r}.")
    return list(map(int, parts))


def _ends(text: str) -> tuple[float, float]:
    try:
        black, white = map(float, text.split(","))
        if black != white and math.isfinite(white - black):
            return black, white
    except ValueError:
        pass
    raise ValueError(f"--range takes two different numbers, as in --range=-1,1, not {text!r}.")
